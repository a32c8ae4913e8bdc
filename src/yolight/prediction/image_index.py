"""The images of a bulk job, listed into a temporary database so that memory use is constant."""

import codecs
import glob
import hashlib
import itertools
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from yolight.errors import require
from yolight.prediction.rendering import assign_copy_names
from yolight.system.files import walk_files
from yolight.system.image_io import IMAGE_SUFFIXES
from yolight.system.manifests import select_input_files
from yolight.system.object_storage import Url, is_storage_url, list_objects
from yolight.video.sources import (
    IMAGE_KIND,
    URL_SCHEME,
    Source,
    classify_file,
    escape_unprintable,
    get_glob_root,
    redact_urls,
)

LIST_SUFFIXES = (".txt", ".lst", ".list")
LISTING_CHUNK_SIZE = 1000
MAX_REPORTED_FILES = 1000  # of the skipped files, and of the failed ones, in `summary.json`
MAX_LINE_BYTES = 65_536
KEY_LENGTH = 32


class ImageReference(NamedTuple):
    """One image of a job, as JSON-serialisable values."""

    key: str  # identifies the location and the version of its content
    location: str  # an absolute path, or a URL with its credentials
    public_name: str  # the `source` of its result row
    name: str  # relative: where its label files go
    copy_name: str  # relative: where its annotated copy goes

    @property
    def is_remote(self) -> bool:
        """Whether `location` is a URL."""
        return bool(URL_SCHEME.match(self.location))

    def to_source(self, content: bytes | None = None) -> Source:
        """Return the image as a `Source`; `content` is the downloaded file of a URL."""
        location = self.public_name if self.is_remote else Path(self.location)
        name = Path(self.name)
        return Source(location, name, IMAGE_KIND, content=content, public_name=self.public_name)


def is_list_file(source: str) -> bool:
    """Return whether `source` is a local text file that names one image per line."""
    return source.lower().endswith(LIST_SUFFIXES) and Path(source).expanduser().is_file()


def compute_file_key(path: Path) -> str:
    """Return the `ImageReference.key` of a local file."""
    try:
        status = path.stat()
        version = f"{status.st_size}:{status.st_mtime_ns}"
    except OSError:  # reported when the image is read
        version = ""
    return _compute_key(os.path.realpath(path), version)


def _compute_key(location: str, version: str) -> str:
    return hashlib.sha256(os.fsencode(f"{location}\0{version}")).hexdigest()[:KEY_LENGTH]


class ImageIndex:
    """The distinct images that a list file, storage URL, directory, glob or file names.

    Iteration follows the list file's order, or else that of the names. No credentials are stored.

    Attributes:
        source_name: `source` for messages, with a URL redacted.
        image_count: The number of images.
        skipped_count: The number of other files, of which `skipped_names` has the first.
        first_video: A video among local files, if there is one.
    """

    def __init__(self, source: str) -> None:
        self.source_name = escape_unprintable(redact_urls(source))
        self.image_count = self.skipped_count = 0
        self.skipped_names: list[str] = []
        self.first_video: Source | None = None
        self._url: Url | None = None
        self._list_path: Path | None = None
        # An empty name is a temporary file. Ray and thread pools iterate from one thread at a time.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            "CREATE TABLE images (target BLOB PRIMARY KEY, sort_key BLOB, copy_key BLOB UNIQUE,"
            " is_link INTEGER, list_offset INTEGER, reference TEXT);"
            "CREATE INDEX image_order ON images (sort_key);"
        )
        if is_storage_url(source):
            self._add_objects(Url.from_string(source))
        elif is_list_file(source):
            self._add_list(Path(source).expanduser().absolute())
        else:
            self._add_files(Path(source).expanduser())

    def close(self) -> None:
        """Delete the database."""
        self._database.close()

    def __iter__(self) -> Iterator[ImageReference]:
        rows = self._database.execute("SELECT list_offset, reference FROM images ORDER BY sort_key")
        for list_offset, fields in rows:
            image = ImageReference(*json.loads(fields))
            if self._url:
                image = image._replace(location=self._url.restore_credentials(image.location))
            elif list_offset is not None:
                image = image._replace(location=self._read_listed_url(list_offset, image))
            yield image

    def iterate_targets(self) -> Iterator[str]:
        """Yield each image's resolved path or public URL, sorted."""
        for (target,) in self._database.execute("SELECT target FROM images ORDER BY target"):
            yield os.fsdecode(target)

    def compute_digest(self) -> str:
        """Return a digest of the set of images."""
        digest = hashlib.sha256()
        for target in self.iterate_targets():
            digest.update(os.fsencode(target) + b"\0")
        return digest.hexdigest()

    def _add_objects(self, url: Url) -> None:
        self._url = url
        for stored in list_objects(url):
            if stored.name and PurePosixPath(stored.name).suffix.lower() not in IMAGE_SUFFIXES:
                self._record_skipped_file(stored.url)
                continue
            name = _make_relative(stored.name or PurePosixPath(url.path).name)
            key = _compute_key(stored.url, stored.version)
            self._insert_image(key, stored.url, stored.url, name, _get_sort_key(name))

    def _add_files(self, path: Path) -> None:
        files: Iterable[Path]
        if path.is_file():
            root, files = path.parent, [path]
        elif path.is_dir():
            root, files = path, map(Path, walk_files(path, is_sorted=False))
        else:
            matches = glob.iglob(str(path), recursive=True)  # noqa: PTH207 (absolute patterns)
            root, files = get_glob_root(path), filter(Path.is_file, map(Path, matches))
        for chunk in itertools.batched(files, LISTING_CHUNK_SIZE, strict=False):
            for file in chunk if path.is_file() else select_input_files(chunk, root):
                name = _make_relative(file.relative_to(root).as_posix())
                source = classify_file(file, name)
                if source is None:
                    self._record_skipped_file(str(file))
                elif source.is_image:
                    self._add_file(file, name, _get_sort_key(name))
                else:
                    self.first_video = self.first_video or source

    def _add_list(self, list_path: Path) -> None:
        self._list_path = list_path
        with list_path.open("rb") as lines:
            if lines.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                lines.seek(0)
            while line := lines.readline(MAX_LINE_BYTES):
                offset = lines.tell() - len(line)
                require(
                    b"\0" not in line and len(line) < MAX_LINE_BYTES,
                    f"source={list_path} is not a UTF-8 list with one path or URL per line.",
                )
                entry, sort_key = os.fsdecode(line.strip()), offset.to_bytes(8)
                if URL_SCHEME.match(entry):
                    url = Url.from_string(entry)
                    name, public_name = _make_relative(f"{url.host}/{url.path}"), url.public_name
                    key = _compute_key(public_name, "")
                    self._insert_image(
                        key, public_name, public_name, name, sort_key, list_offset=offset
                    )
                elif entry:
                    file = list_path.parent / os.path.expanduser(entry)  # noqa: PTH111 (no error)
                    self._add_file(file, _make_relative(entry), sort_key, public_name=entry)

    def _read_listed_url(self, offset: int, image: ImageReference) -> str:
        assert self._list_path is not None
        with self._list_path.open("rb") as lines:
            lines.seek(offset)
            entry = os.fsdecode(lines.readline().strip())
        require(
            URL_SCHEME.match(entry) and Url.from_string(entry).public_name == image.public_name,
            f"source={self._list_path} changed during the job. Run it again with resume=true.",
        )
        return entry

    def _add_file(self, file: Path, name: Path, sort_key: bytes, public_name: str = "") -> None:
        key, target = compute_file_key(file), os.path.realpath(file)
        is_link = target != str(file.absolute()) and not self._list_path
        self._insert_image(key, target, public_name or str(file), name, sort_key, is_link)

    def _insert_image(
        self,
        key: str,
        target: str,
        public_name: str,
        name: Path,
        sort_key: bytes,
        is_link: bool = False,
        list_offset: int | None = None,
    ) -> None:
        """Insert an image. Of two names for one `target`, the file wins over a symlink."""
        execute, target_bytes = self._database.execute, os.fsencode(target)
        query = "SELECT is_link, sort_key FROM images WHERE target = ?"
        if duplicate := execute(query, [target_bytes]).fetchone():
            if duplicate <= (is_link, sort_key):
                return
            execute("DELETE FROM images WHERE target = ?", [target_bytes])
        else:
            self.image_count += 1
        numbered_names = (name.with_stem(f"{name.stem}_{number}") for number in itertools.count(2))
        for unique_name in itertools.chain([name], numbered_names):
            [copy_name] = assign_copy_names([Source(unique_name, unique_name, IMAGE_KIND)]).values()
            copy_key = os.fsencode(copy_name.as_posix().casefold())
            fields = [key, target, public_name, unique_name.as_posix(), copy_name.as_posix()]
            row = [target_bytes, sort_key, copy_key, is_link, list_offset, json.dumps(fields)]
            if execute("INSERT OR IGNORE INTO images VALUES (?, ?, ?, ?, ?, ?)", row).rowcount:
                return

    def _record_skipped_file(self, name: str) -> None:
        self.skipped_count += 1
        if len(self.skipped_names) < MAX_REPORTED_FILES:
            self.skipped_names.append(escape_unprintable(name))


def _make_relative(name: str) -> Path:
    """Return `name` without the parts that would lead out of an output directory."""
    path = Path(name)
    return Path(*[part for part in path.parts if part not in ("..", path.anchor)] or ["image"])


def _get_sort_key(name: Path) -> bytes:
    return os.fsencode("\0".join(name.parts))
