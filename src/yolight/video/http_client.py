"""HTTP requests for a source URL. An image is downloaded here, and a video is left to FFmpeg."""

import base64
import ssl
from http.client import HTTPException
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, build_opener

from PIL import Image

from yolight.errors import UserError
from yolight.system.image_io import IMAGE_FORMATS

TIMEOUT_SECONDS = 10
SIGNATURE_BYTES = 16  # the prefix length from which Pillow identifies a format
MAX_DOWNLOAD_BYTES = 256 * 2**20  # of an image or an HLS segment
HLS_SIGNATURE = b"#EXTM3U"


class ProbeResult(NamedTuple):
    """What a URL serves: an image if `image_content` is set, and otherwise a video."""

    protocol: str  # "hls", or the URL's scheme after redirects
    image_content: bytes | None = None


def probe_url(url: str, source_name: str) -> ProbeResult:
    """Return what `url` serves. After most failures, opening it as a video reports the cause.

    Raises:
        UserError: If the server's certificate is not trusted. The message has `source_name`.
    """
    scheme = url.partition(":")[0].lower()
    if scheme not in ("http", "https"):
        return ProbeResult(scheme)
    try:
        with build_opener().open(create_request(url), timeout=TIMEOUT_SECONDS) as response:
            scheme = urlsplit(response.url).scheme
            if response.headers.get_content_maintype() == "multipart":
                return ProbeResult(scheme)
            signature = response.read(SIGNATURE_BYTES)
            if signature.startswith(HLS_SIGNATURE):
                return ProbeResult("hls")
            if response.headers.get_content_maintype() != "video" and _is_image(signature):
                return ProbeResult(scheme, signature + response.read(MAX_DOWNLOAD_BYTES))
    except (OSError, ValueError, HTTPException) as error:
        if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
            reason = describe_http_error(error)
            raise UserError(f"{source_name} cannot be read: {reason}.") from None
    return ProbeResult(scheme)


def describe_http_error(error: Exception) -> str:
    """Return the cause of a failed request without the URL, which `str(error)` may contain."""
    if isinstance(error, HTTPError):
        return f"HTTP status {error.code}"
    cause = getattr(error, "reason", error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return (
            f"its TLS certificate is not trusted ({cause.verify_message}). "
            "For a private CA, set SSL_CERT_FILE to its PEM file"
        )
    return getattr(cause, "strerror", None) or f"the request failed ({type(error).__name__})"


def create_request(url: str) -> Request:
    """Return a GET request for `url`, with its user and password as Basic authentication."""
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    address = parts._replace(netloc=host, path=quote(parts.path, safe="/%:@!$&'()*+,;=")).geturl()
    request = Request(address, headers={"User-Agent": "yolight"})
    if credentials:
        token = base64.b64encode(unquote(credentials).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    return request


def _is_image(signature: bytes) -> bool:
    Image.init()
    format_checks = [Image.OPEN[name][1] for name in IMAGE_FORMATS if name in Image.OPEN]
    return any(accepts(signature) is True for accepts in format_checks if accepts)
