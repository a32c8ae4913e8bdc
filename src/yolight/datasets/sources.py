"""Resolves a `DataSpec` to local paths: a directory, a zip file, Kaggle or the demo dataset."""

import logging
import lzma
import os
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from yolight.datasets import synthetic as demo
from yolight.datasets.formats.parsing import read_numbered_lines
from yolight.datasets.formats.yolo_config import YAML_SUFFIXES, read_config
from yolight.datasets.spec import DataSpec
from yolight.errors import UserError, require
from yolight.system.cache import compute_fingerprint, get_cache_directory, get_or_build_entry
from yolight.system.image_io import LFS_ERROR, LFS_SIGNATURE

log = logging.getLogger(__name__)

MAX_FREE_DISK_FRACTION = 0.9  # the limit on the extracted size of a zip file
# An encrypted archive raises RuntimeError, and a corrupt central directory ValueError.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError, EOFError, ValueError)


@dataclass(frozen=True)
class DataSource:
    """One entry of `data.root`, resolved to local paths."""

    images: Path
    labels: Path  # a directory or a single file
    config: Path | None = None  # the YAML or Darknet `.data` file, if `data.root` names one


def resolve_sources(spec: DataSpec) -> list[DataSource]:
    """Return the distinct sources of `spec`, after any download, extraction or generation."""
    if spec.is_demo:
        log.info(
            "Using the synthetic demo data. To use your dataset, set data.root=DIRECTORY, or "
            "data=face_mask."
        )
        scene_directory = get_or_build_entry(f"demo-{demo.SCENE_VERSION}", demo.write_scenes)
        return [DataSource(scene_directory, scene_directory)]
    roots = spec.roots or [_download_from_kaggle(str(spec.kaggle))]
    return list(dict.fromkeys(_resolve_source(root, spec) for root in roots))


def _resolve_source(location: str, spec: DataSpec) -> DataSource:
    root, config = _resolve_path(location), None
    if root.is_file() and root.suffix.lower() in (*YAML_SUFFIXES, ".data"):
        root, config = _find_dataset_root(root), root
    directory = root if root.is_dir() else root.parent
    images = _resolve_path(spec.images) if spec.images else directory
    require(images.is_dir(), f"data.images={images} must be a directory or a zip file.")
    labels = _resolve_path(spec.labels) if spec.labels and not config else root
    return DataSource(images, labels, config)


def _find_dataset_root(config_path: Path) -> Path:
    """Return the directory that contains the images that a config lists, and their labels."""
    config = read_config(config_path)
    entries = [entry for split_entries in config.split_entries.values() for entry in split_entries]
    paths = [path for entry in entries if (path := config.resolve_entry(entry))]
    # The images of a list file may be in another directory.
    for list_file in [path for path in paths if path.is_file()]:
        lines = (line for _, line in read_numbered_lines(list_file)[:1])
        images = (Path(os.path.normpath(list_file.parent / line)) for line in lines)
        paths += [image.parent for image in images if image.is_file()]
    if all(path.is_relative_to(config_path.parent) for path in paths):
        return config_path.parent
    roots = [_find_images_parent(path) if path.is_dir() else path.parent for path in paths]
    return Path(os.path.commonpath(roots))


def _find_images_parent(directory: Path) -> Path:
    """Return the parent of an `images` directory up to two levels above, or else `directory`."""
    candidates = (directory, *directory.parents[:2])
    return next((path.parent for path in candidates if path.name == "images"), directory)


def _is_zip(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".zip"


def _resolve_path(location: str) -> Path:
    """Return the absolute path of `location`, or of its extracted copy if it is a zip file."""
    path = Path(location).expanduser().resolve()
    require(
        path.exists(), f"{path} does not exist. Specify a directory or zip file of labelled images."
    )
    if not _is_zip(path):
        return path
    with path.open("rb") as file:
        require(file.read(len(LFS_SIGNATURE)) != LFS_SIGNATURE, f"{path} {LFS_ERROR}")
    try:
        with zipfile.ZipFile(path) as archive:
            return _extract_archive(archive, path)
    except (*ZIP_ERRORS, OSError) as error:
        raise UserError(
            f"{path} cannot be unpacked: it is corrupt, truncated or encrypted ({error}). "
            "Download it again, or extract it manually."
        ) from error


def _extract_archive(archive: zipfile.ZipFile, path: Path) -> Path:
    byte_count = sum(member.file_size for member in archive.infolist())

    def extract_members(directory: Path) -> None:
        require(
            byte_count < MAX_FREE_DISK_FRACTION * shutil.disk_usage(directory).free,
            f"{path} extracts to {byte_count / 1e9:.1f} GB, which exceeds the free space in "
            f"{directory.parent}. Set YOLIGHT_CACHE to a directory on a larger disk.",
        )
        log.info(
            f"Extracting {path.name} ({byte_count / 1e6:,.0f} MB) into "
            f"{get_cache_directory('data')}."
        )
        archive.extractall(directory)  # zipfile strips absolute paths and ".."

    contents = [(member.filename, member.CRC) for member in archive.infolist()]
    return get_or_build_entry(f"zip-{compute_fingerprint(contents)}", extract_members, byte_count)


def _download_from_kaggle(handle: str) -> str:
    """Return the local directory of the Kaggle dataset `handle`.

    A handle that ends in `/versions/N` is served from kagglehub's cache without network access.
    """
    import kagglehub

    try:
        return kagglehub.dataset_download(handle)
    except Exception as error:  # network, account and server errors share no base class
        dataset_url = f"https://www.kaggle.com/datasets/{handle}"
        raise UserError(
            f"data.kaggle={handle} could not be downloaded ({type(error).__name__}). Download it "
            f"from {dataset_url} and set data.root=PATH to the zip file or directory."
        ) from error
