"""Resolves `source=`: an image, a video, a directory tree, a glob, a camera index or a URL."""

import glob
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from PIL import Image

from yolight.errors import UserError, require
from yolight.structures.letterbox import Size
from yolight.system.files import walk_files
from yolight.system.image_io import IMAGE_SUFFIXES, open_image, read_image
from yolight.system.manifests import select_input_files

# The values of `Source.kind`. An animation is a video in an image format.
IMAGE_KIND, VIDEO_KIND, ANIMATION_KIND = "image", "video", "animation"

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".wmv", ".asf"}
    | {".flv", ".ogv", ".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".mxf", ".dv", ".dav"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m"}
)
JPEG_SUFFIXES = (".jpg", ".jpeg")
ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
# The first bytes of MP4, Matroska and AVI files, which identify a video without a known suffix.
VIDEO_SIGNATURE = re.compile(rb"....ftyp(?!M4A)|\x1aE\xdf\xa3|RIFF....AVI ", re.DOTALL)
URL_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
# Up to the end of the line, as a password may contain spaces. One slash is a common typo.
URL_IN_TEXT = re.compile(r"([a-z][a-z0-9+.-]+:/+)(.*)", re.IGNORECASE)
# No "@" may follow: the authority is then ambiguous, and what looks like a host may be a password.
URL_HOST = re.compile(r"(?:[^/?#]*@)?((?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d+)?)([/?#][^@]*)?")


@dataclass(frozen=True, repr=False)
class Source:
    """One image or video to process."""

    location: Path | str | int  # a file, a URL or a camera index
    name: Path  # of its results, relative to the output directory
    kind: str = VIDEO_KIND
    page_count: int = 1  # of an image; only the first page is read
    content: bytes | None = None  # of an image that was downloaded
    protocol: str | None = None  # of a video URL: "hls", or its scheme after redirects
    public_name: str | None = None  # in results, if it differs from the redacted `location`

    @property
    def is_image(self) -> bool:
        """Whether it is a still image."""
        return self.kind == IMAGE_KIND

    @property
    def is_stream(self) -> bool:
        """Whether it can be read only once."""
        return self.content is None and not isinstance(self.location, Path)

    @property
    def path_or_bytes(self) -> Path | bytes:
        """The file or the downloaded content, for `open_image`."""
        return self.content or Path(str(self.location))

    @property
    def display_name(self) -> str:
        """`str(self)`, with control characters and invalid UTF-8 escaped."""
        return escape_unprintable(str(self))

    def read_image(self, long_side: int | None = None) -> tuple[Image.Image, Size]:
        """Return the image, which may be downscaled towards `long_side`, and its full size."""
        return read_image(self.path_or_bytes, long_side, self.display_name)

    def __str__(self) -> str:
        """Return the name in result files. A URL is redacted."""
        if self.public_name is not None:
            return self.public_name
        return redact_urls(self.location) if isinstance(self.location, str) else str(self.location)

    def __repr__(self) -> str:
        return f"Source({self.display_name})"


def redact_urls(text: str) -> str:
    """Return `text` with each URL cut to `scheme://host:port/...`: any other part may be secret."""

    def redact_url(url: re.Match[str]) -> str:
        host = URL_HOST.fullmatch(url[2])
        return f"{url[1]}{host[1]}/..." if host else f"{url[1]}..."

    return URL_IN_TEXT.sub(redact_url, text)


def escape_unprintable(name: str) -> str:
    """Return a file `name` with control characters and invalid UTF-8 as hexadecimal escapes."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return re.sub(r"[\x00-\x1f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def find_sources(source_text: str) -> list[Source]:
    """Return the images and videos that a `source=` value refers to. See `scan_sources`."""
    return scan_sources(source_text)[0]


def scan_sources(source_text: str) -> tuple[list[Source], list[Path]]:
    """Resolve a `source=` value.

    Args:
        source_text: A file, a directory, a glob, a camera index or a URL.

    Returns:
        The images and videos, and the files that were skipped because they are neither.

    Raises:
        UserError: If the path does not exist, or contains no image or video.
    """
    if URL_SCHEME.match(source_text.strip()):
        return [_classify_url(source_text.strip())], []
    path = Path(source_text).expanduser()
    setting = f"source={escape_unprintable(redact_urls(source_text))}"
    if path.is_file():
        return [classify_file(path, Path(path.name)) or Source(path, Path(path.name))], []
    if path.is_dir():
        root, files = path, [Path(entry) for entry in walk_files(path)]
    elif source_text.isdecimal():
        return [Source(int(source_text), Path(f"camera{source_text}.mp4"))], []
    else:
        require(glob.has_magic(source_text), f"{setting} does not exist.")
        root = get_glob_root(path)
        matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 (absolute patterns)
        files = [file for file in map(Path, matches) if file.is_file()]
    files = select_input_files(files, root)

    sources, skipped_files = [], []
    for file in files:
        # A ".." in a glob must not put a result outside the output directory.
        name = Path(*(part for part in file.relative_to(root).parts if part != ".."))
        if source := classify_file(file, name):
            sources.append(source)
        else:
            skipped_files.append(file)
    require(sources, f"{setting} contains no images or videos.")
    return sources, skipped_files


def get_glob_root(pattern: Path) -> Path:
    """Return the part of `pattern` before its first wildcard."""
    return Path(*takewhile(lambda part: not glob.has_magic(part), pattern.parts))


def classify_file(file: Path, name: Path) -> Source | None:
    """Return `file` as a source called `name`, or None if it is neither an image nor a video.

    If the content is not recognised, the suffix decides, so that a corrupt file gets an error.
    """
    suffix = file.suffix.lower()
    image_source, video_source = Source(file, name, IMAGE_KIND), Source(file, name)
    if suffix in JPEG_SUFFIXES:  # the common case in a large directory: avoid opening each twice
        return image_source
    if suffix in (".mjpeg", ".mjpg"):  # these have a JPEG signature
        return video_source
    with suppress(UserError):
        return inspect_image(image_source)
    if suffix in IMAGE_SUFFIXES:
        return image_source
    if suffix in VIDEO_SUFFIXES:
        return video_source
    with suppress(OSError), file.open("rb") as stream:
        if VIDEO_SIGNATURE.match(stream.read(12)):
            return video_source
    return None


def _classify_url(url: str) -> Source:
    from yolight.video.http_client import probe_url  # urllib is slow to import

    require(url.isprintable(), "source= is a URL that contains a control character. Remove it.")
    protocol, content = probe_url(url, redact_urls(url))
    if content is None:
        return Source(url, Path("stream.mp4"), protocol=protocol)
    # The output file's name, `picture.jpg`, is a released name.
    return inspect_image(Source(url, Path("picture"), IMAGE_KIND, content=content))


def inspect_image(source: Source) -> Source:
    """Return `source` with its `page_count`, or as an animation, from the image's header.

    Raises:
        UserError: If it is not an image.
    """
    with open_image(source.path_or_bytes, source.display_name) as image:
        if image.format in ANIMATED_FORMATS and getattr(image, "is_animated", False):
            return replace(source, kind=ANIMATION_KIND)
        # The additional images in a JPEG (MPO) are only its preview or depth map.
        page_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        return replace(source, page_count=page_count)
