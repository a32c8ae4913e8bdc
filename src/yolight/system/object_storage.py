"""Listing and reading of `s3://` and other fsspec URLs, with credentials kept out of messages."""

import glob
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import takewhile
from typing import Any, NamedTuple

from yolight.errors import UserError, require
from yolight.system.extras import require_extra

S3_SCHEMES = ("s3", "s3a")
HTTP_SCHEMES = ("http", "https")
URL_PATTERN = re.compile(r"([a-z][a-z0-9+.-]*)://(?:([^/]*)@)?([^/?]*)(.*)", re.I | re.DOTALL)
HOST_PATTERN = re.compile(r"(?:[^:]*|\[[\da-fA-F:]+\])(?::\d+)?")
QUERY_START = re.compile(r"\?(?=[\w.-]+=)")  # in a storage URL, any other "?" is a wildcard
QUERY_DIGEST_LENGTH = 12
VERSION_FIELDS = ("ETag", "etag", "mtime", "LastModified")


class StoredObject(NamedTuple):
    """One object of a listing."""

    url: str  # without credentials
    name: str  # relative to the listed prefix
    version: str  # changes when the content does


class Url(NamedTuple):
    """A URL, split so that its secret parts, `userinfo` and `query`, can be left out."""

    scheme: str
    userinfo: str
    host: str
    path: str
    query: str

    @classmethod
    def from_string(cls, text: str) -> Url:
        """Split `text`, or raise a `UserError` that does not repeat it."""
        match = URL_PATTERN.fullmatch(text)
        if not match or not HOST_PATTERN.fullmatch(match[3]) or re.search(r"::\w+://", text):
            raise UserError(
                "source= has a malformed or chained (::) URL. Percent-encode any / in a password."
            )
        scheme, userinfo, host, path = match[1].lower(), match[2] or "", match[3], match[4]
        require(
            not (userinfo and scheme in S3_SCHEMES),
            "source= has an S3 URL with credentials. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, instead.",
        )
        query = re.search(r"[?#]", path) if scheme in HTTP_SCHEMES else QUERY_START.search(path)
        path_end = query.start() if query else len(path)
        return cls(scheme, userinfo, host, path[:path_end], path[path_end:])

    @property
    def public_name(self) -> str:
        """The URL without credentials. A digest replaces the query, which may select the image."""
        digest = hashlib.sha256(self.query.encode(errors="replace")).hexdigest()
        fragment = f"#{digest[:QUERY_DIGEST_LENGTH]}" if self.query else ""
        return f"{self.scheme}://{self.host}{self.path}{fragment}"

    def restore_credentials(self, public_url: str) -> str:
        """Return the URL of a listed object with the credentials of this URL."""
        userinfo = f"{self.userinfo}@" if self.userinfo else ""
        return public_url.replace("://", f"://{userinfo}", 1) + self.query


def is_storage_url(text: str) -> bool:
    """Return whether `text` is a URL of an fsspec file system other than HTTP."""
    match = URL_PATTERN.match(text)
    if not match or match[1].lower() in HTTP_SCHEMES:
        return False
    if not find_spec("fsspec"):
        return match[1].lower() in S3_SCHEMES
    import fsspec

    return match[1].lower() in fsspec.available_protocols()


def read_object(url_text: str) -> bytes:
    """Return the content of one object. Wildcards in `url_text` are literal characters."""
    url = Url.from_string(url_text)
    with _open_file_system(url) as (file_system, path):
        return file_system.cat_file(path)


def list_objects(url: Url) -> Iterator[StoredObject]:
    """Yield the object that `url` names, or those under its prefix or matching its glob.

    A single object has an empty `name`. Hidden names are left out, as in a local directory.
    """
    with _open_file_system(url) as (file_system, path):
        from fsspec.utils import glob_translate

        if not url.path.endswith("/") and file_system.isfile(path):
            public_url = url._replace(query="").public_name
            yield StoredObject(public_url, "", _get_version(file_system.info(path)))
            return
        parts = path.rstrip("/").split("/")
        root_parts = list(takewhile(lambda part: not glob.has_magic(part), parts))
        root, pattern = "/".join(root_parts), "/".join(parts[len(root_parts) :])
        matcher = re.compile(glob_translate(pattern)) if pattern else None
        location = f"{url.host}{url.path}".rstrip("/").removesuffix(pattern).rstrip("/")
        list_files = _list_s3_files if url.scheme in S3_SCHEMES else _list_files
        for details in list_files(file_system, root):
            name = details["name"].removeprefix(root).lstrip("/")
            is_hidden = any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))
            if not is_hidden and (matcher is None or matcher.match(name)):
                yield StoredObject(f"{url.scheme}://{location}/{name}", name, _get_version(details))


def _list_files(file_system: Any, root: str) -> Iterator[dict[str, Any]]:
    for _, _, files in file_system.walk(root, detail=True, on_error="raise"):
        yield from files.values()


def _list_s3_files(file_system: Any, root: str) -> Iterator[dict[str, Any]]:
    """Request one page at a time: `find` and `walk` hold a whole prefix in memory."""
    bucket, _, prefix = root.partition("/")
    request = {"Bucket": bucket, "Prefix": f"{prefix}/" if prefix else ""}
    while True:
        page = file_system.call_s3("list_objects_v2", **request)
        for entry in page.get("Contents", ()):
            if not entry["Key"].endswith("/"):  # a directory marker
                yield {**entry, "name": f"{bucket}/{entry['Key']}", "size": entry["Size"]}
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def _get_version(details: dict[str, Any]) -> str:
    revision = next((details[field] for field in VERSION_FIELDS if field in details), "")
    return f"{details.get('size')}:{revision}"


@contextmanager
def _open_file_system(url: Url) -> Iterator[tuple[Any, str]]:
    """Yield the file system and the path in it, and convert its errors to `UserError`."""
    modules = ("fsspec", "s3fs") if url.scheme in S3_SCHEMES else ("fsspec",)
    require_extra("s3", f"A {url.scheme}:// URL", *modules)
    import fsspec

    full_url = url.restore_credentials(url._replace(query="").public_name)
    try:
        yield fsspec.url_to_fs(full_url, use_listings_cache=False)
    except Exception as error:  # the backends' errors share no base class
        may_leak = (url.userinfo or url.query) and not isinstance(error, ImportError)
        cause = type(error).__name__ if may_leak else f"{type(error).__name__}: {error}"
        raise UserError(f"{url.public_name} cannot be read ({cause}).") from None
