"""Downloads the playlists, keys and segments of an HLS stream for FFmpeg's demuxer.

The demuxer does not pass `ca_file` on to its own requests, so with PyAV's build of FFmpeg they fail
wherever the system's CA bundle is not at the path that was compiled in.
"""

import io
import re
from collections.abc import Mapping
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, build_opener

import av

from yolight.errors import UserError, require
from yolight.video.http_client import (
    HLS_SIGNATURE,
    MAX_DOWNLOAD_BYTES,
    TIMEOUT_SECONDS,
    create_request,
    describe_http_error,
)

ENCRYPTED_PREFIX = "crypto+"  # FFmpeg adds it to the URL of an AES-128 segment
# A line that is not a tag, or the value of a tag's URI attribute.
PLAYLIST_URI = re.compile(r'^[^#\s]\S*|(?<=URI=")[^"]+', re.MULTILINE)


class HlsDownloader:
    """Provides the `io_open` callback of `av.open`. Errors name `source_name` and no URL."""

    def __init__(self, source_name: str) -> None:
        self._source_name = source_name
        self._opener = build_opener(HTTPCookieProcessor())

    def open_url(self, url: str, flags: int, options: Mapping[str, str]) -> io.BytesIO:
        """Return the content of `url`. `options` may hold a byte range, and a key and IV."""
        plain_url = url.removeprefix(ENCRYPTED_PREFIX)
        require(
            plain_url.lower().startswith(("http://", "https://", "data:")),
            f"{self._source_name} is a playlist with an entry that is not an HTTP URL.",
        )
        try:
            content = self._download_content(plain_url, options)
        except (OSError, ValueError, HTTPException) as error:
            reason = describe_http_error(error)
            raise UserError(f"{self._source_name} cannot be read: {reason}.") from None
        return io.BytesIO(content if plain_url == url else _decrypt_segment(content, options))

    def _download_content(self, url: str, options: Mapping[str, str]) -> bytes:
        request = create_request(url)
        start, end = int(options.get("offset", 0)), int(options.get("end_offset", 0))
        if end:
            request.add_header("Range", f"bytes={start}-{end - 1}")
        with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            content: bytes = response.read(MAX_DOWNLOAD_BYTES)
            require(
                not response.read(1),
                f"{self._source_name} has a segment of more than {MAX_DOWNLOAD_BYTES:,} bytes.",
            )
            if getattr(response, "length", 0):  # bytes of Content-Length that never arrived
                raise HTTPException
        if content.startswith(HLS_SIGNATURE) and response.url != request.full_url:
            # Relative entries refer to the redirect's target, which FFmpeg does not know.
            playlist = PLAYLIST_URI.sub(lambda uri: urljoin(response.url, uri[0]), content.decode())
            return playlist.encode()
        is_range_ignored = end and response.status != HTTPStatus.PARTIAL_CONTENT
        return content[start:end] if is_range_ignored else content


def _decrypt_segment(content: bytes, options: Mapping[str, str]) -> bytes:
    """Decrypt an AES-128 segment with FFmpeg's `crypto` protocol, which reads only from a URL."""
    cipher_options = {name: options[name] for name in ("key", "iv")}
    with TemporaryDirectory() as directory:
        path = Path(directory, "segment")
        path.write_bytes(content)
        with av.open(f"crypto:{path}", "r", "data", container_options=cipher_options) as container:
            return b"".join(bytes(packet) for packet in container.demux())
