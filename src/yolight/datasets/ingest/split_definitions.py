"""Reads which images belong to each split from YAML files, Darknet configs and image lists."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from yolight.datasets.formats.file_names import normalize_path_parts, parse_split_name
from yolight.datasets.formats.parsing import read_numbered_lines
from yolight.datasets.formats.records import UNLISTED_SPLIT, DatasetDirectory
from yolight.datasets.formats.yolo_config import (
    YAML_SUFFIXES,
    YoloConfig,
    find_configs,
    read_config,
)
from yolight.datasets.ingest.image_matching import ImageIndex, infer_directory_split
from yolight.datasets.sources import DataSource
from yolight.errors import require
from yolight.structures.samples import SPLITS

DEFAULT_CONFIG_STEMS = ("data", "dataset")

ImagesBySplit = dict[str, set[Path]]


@dataclass
class SplitDefinitions:
    """The splits that a dataset declares, and the configs that declare them. Both may be empty."""

    splits: dict[Path, str] = field(default_factory=dict)  # by image; UNLISTED_SPLIT if excluded
    configs: list[YoloConfig] = field(default_factory=list)


def find_split_definitions(
    directory: DatasetDirectory, index: ImageIndex, source: DataSource
) -> SplitDefinitions:
    """Return the split definitions of `source`.

    They come from `source.config` if it is set; otherwise from the shallowest configs that match
    any images; otherwise from image lists such as `train.txt`.

    Args:
        directory: The files of `source`.
        index: Its images, for resolving the lines of image lists.
        source: The entry of `data.root`.
    """
    if source.config:
        configs = [read_config(source.config)]
    else:
        configs = find_configs(directory.get_files_with_suffix(*YAML_SUFFIXES, ".data"))
    resolved = [
        (config, images_by_split)
        for config in configs
        if (images_by_split := _resolve_config_entries(config, directory, index))
    ]
    named_configs = [(config, ImagesBySplit()) for config in configs if config.class_names]
    if not resolved:
        image_lists = _find_image_lists(directory)
        images_by_split = _resolve_config_entries(
            YoloConfig(source.labels / "lists", {}, image_lists), directory, index
        )
        list_directories = [Path(file).parent for file in image_lists.get("train", [])]
        return SplitDefinitions(
            _assign_splits(images_by_split, list_directories, directory, source),
            _select_config_per_directory(named_configs),
        )
    # Deeper configs belong to a trainer's source code or to a subset of the dataset.
    min_depth = min(len(config.file.parts) for config, _ in resolved)
    resolved = [
        (config, images_by_split)
        for config, images_by_split in resolved
        if len(config.file.parts) == min_depth
    ]
    definitions = SplitDefinitions(configs=_select_config_per_directory(resolved))
    for config, images_by_split in resolved:
        if config in definitions.configs:
            splits = _assign_splits(images_by_split, [config.file.parent], directory, source)
            for image, split in splits.items():
                if definitions.splits.get(image, UNLISTED_SPLIT) == UNLISTED_SPLIT:
                    definitions.splits[image] = split
    if not any(config.class_names for config in definitions.configs):
        definitions.configs += _select_config_per_directory(named_configs)
    return definitions


def _select_config_per_directory(
    resolved: list[tuple[YoloConfig, ImagesBySplit]],
) -> list[YoloConfig]:
    """Return the preferred config of each directory, or raise `UserError` if that is ambiguous."""
    selected: dict[Path, tuple[YoloConfig, ImagesBySplit]] = {}
    ranked = sorted(resolved, key=lambda pair: _rank_config_file(pair[0].file))
    for config, images_by_split in ranked:
        first, first_splits = selected.setdefault(config.file.parent, (config, images_by_split))
        both_have_names = config.class_names and first.class_names
        same_names = config.class_names == first.class_names or not both_have_names
        same_splits = all(
            images_by_split.get(split, images) == images for split, images in first_splits.items()
        )
        has_lower_rank = _rank_config_file(first.file) < _rank_config_file(config.file)
        is_preferred = images_by_split and has_lower_rank
        require(
            (same_names and same_splits) or is_preferred,
            f"{first.file} and {config.file} describe the dataset differently. Select one, for "
            f"example with data.root={first.file}.",
        )
    return [config for config, _ in selected.values()]


def _rank_config_file(file: Path) -> tuple[bool, bool]:
    return file.suffix.lower() not in YAML_SUFFIXES, file.stem.lower() not in DEFAULT_CONFIG_STEMS


def _find_image_lists(directory: DatasetDirectory) -> dict[str, list[str]]:
    """Return the paths of image lists such as `train.txt`, by split."""
    entries: dict[str, list[str]] = {}
    for file in directory.get_files_with_suffix(".txt"):
        if file.name[0].isalpha() and (split := parse_split_name(file.stem, exact=True)):
            entries.setdefault(split, []).append(str(file))
    return entries


def _assign_splits(
    images_by_split: ImagesBySplit,
    config_directories: list[Path],
    directory: DatasetDirectory,
    source: DataSource,
) -> dict[Path, str]:
    """Return the split of each image in the scope of a definition in `config_directories`."""
    splits: dict[Path, str] = {}
    for split in SPLITS:
        images = images_by_split.get(split, set())
        # `val: images/train` and `test: images/val` are placeholders for a missing split.
        preceding_splits = (
            images_by_split[other]
            for other in SPLITS[: SPLITS.index(split)]
            if other in images_by_split
        )
        if not any(images >= other_images for other_images in preceding_splits):
            splits |= dict.fromkeys(images, split)
    if "train" not in images_by_split:
        return splits
    # If it is one of several datasets, its scope is only its directory.
    scope = _find_images_under(config_directories, directory)
    scope = scope if images_by_split["train"].issubset(scope) else directory.images
    missing_splits = {"val", "test"} - set(splits.values())
    for image in scope:
        if image not in splits:
            # Roboflow's YAML often omits an existing `test` directory.
            split = infer_directory_split(image, source.images) or UNLISTED_SPLIT
            has_split_prefix = any(part.lower().startswith(split) for part in image.parts[-4:-1])
            splits[image] = (
                split if split in missing_splits and has_split_prefix else UNLISTED_SPLIT
            )
    return splits


def _find_images_under(roots: list[Path], directory: DatasetDirectory) -> list[Path]:
    prefixes = tuple(f"{root}{os.sep}" for root in roots)
    return [image for image in directory.images if str(image).startswith(prefixes)]


def _resolve_config_entries(
    config: YoloConfig, directory: DatasetDirectory, index: ImageIndex
) -> ImagesBySplit:
    """Return the images that the entries of `config` refer to. Its paths are often stale."""

    def find_images(entry: str, split: str) -> list[Path]:
        path = config.resolve_entry(entry)
        if entry.lower().endswith(".txt"):
            list_files = (
                [path] if path else _match_path_suffix(config, entry, directory.other_files, split)
            )
            return [image for file in list_files for image in _read_image_list(file, split, index)]
        if path and (images := _find_images_under([path], directory)):
            return images
        parents = {image.parent for image in directory.images}
        directories = {ancestor for parent in parents for ancestor in (parent, *parent.parents)}
        return _find_images_under(_match_path_suffix(config, entry, directories, split), directory)

    images_by_split = {
        split: {image for entry in entries for image in find_images(entry, split)}
        for split, entries in config.split_entries.items()
    }
    return {split: images for split, images in images_by_split.items() if images}


def _read_image_list(file: Path, split: str, index: ImageIndex) -> list[Path]:
    # A line may have the name of the label file after that of the image.
    references = (re.sub(r"\s+\S+\.xml$", "", line) for _, line in read_numbered_lines(file))
    return [image for name in references if (image := index.find_image([name], file, split))]


def _match_path_suffix(
    config: YoloConfig, entry: str, paths: Iterable[Path], split: str
) -> list[Path]:
    """Return the `paths` that share the longest suffix with `entry` and are nearest to `config`.

    The suffix must include the path component that names `split`.
    """
    entry_parts = normalize_path_parts(f"{config.base_path}/{entry}")
    parts_by_path = {path: normalize_path_parts(str(path)) for path in paths}
    entry_start = len(entry_parts) - len(normalize_path_parts(entry))
    for start in range(len(entry_parts)):
        suffix = entry_parts[start:]
        matches = [path for path, parts in parts_by_path.items() if parts[-len(suffix) :] == suffix]
        if matches:
            local_matches = [path for path in matches if path.is_relative_to(config.file.parent)]
            matches = local_matches or matches
            min_depth = min(len(path.parts) for path in matches)
            return [path for path in matches if len(path.parts) == min_depth]
        if start >= entry_start and parse_split_name(entry_parts[start]) == split:
            break
    return []
