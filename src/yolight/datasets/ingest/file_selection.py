"""What trainers and `yolight predict` leave in a data folder. None of it is training data.

Images with no labels, and labels with no image: what they mean, and when they are too many.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from yolight.datasets.formats.file_names import normalize_stem, parse_split_name
from yolight.datasets.formats.records import UNLISTED_SPLIT, DatasetDirectory
from yolight.datasets.ingest.image_matching import ImageMatches, infer_directory_split
from yolight.datasets.sources import DataSource
from yolight.errors import UserError, require
from yolight.system.files import compute_file_digest
from yolight.system.manifests import get_manifest_path, read_manifest

IMAGES_OUTSIDE_DATASET = "pictures outside the set"
# Where YOLO trainers leave their plots, mosaics and predictions.
TRAINER_RUN_PATTERN = re.compile(
    r"[\\/]runs[\\/](detect|segment|pose|obb|track|(train|val|test)[\\/]exp)"
)
# Beside folders that are named for their splits, these hold results too.
RESULT_DIRECTORY_PATTERN = re.compile(
    r"(?i)[\\/](runs|outputs?|results?|pred(s|ict\w*)?|inference)[\\/]"
)
DETECTIONS_FILE = "detections.jsonl"


def exclude_generated_files(
    directory: DatasetDirectory, source: DataSource, files: list[Path]
) -> DatasetDirectory:
    """`folder` without trainers' runs, and without the pictures that `predict` drew on."""
    prediction_outputs = find_prediction_outputs(files, source.images)
    require(
        not prediction_outputs
        or not prediction_outputs.issuperset(directory.images)
        or not directory.images,
        f"The pictures in {source.images} were written by `yolight predict`, so they have boxes "
        "drawn into them. Give data.images=FOLDER with the originals, or use `yolight label`.",
    )
    has_split_directories = any(
        infer_directory_split(image, source.images)
        and not _matches_below_root(RESULT_DIRECTORY_PATTERN, image, source.images)
        for image in directory.images
    )

    def is_generated(file: Path, root: Path) -> bool:
        if _matches_below_root(TRAINER_RUN_PATTERN, file, root):
            return True
        if (
            not has_split_directories
            or source.config
            or not _matches_below_root(RESULT_DIRECTORY_PATTERN, file, root)
        ):
            return False
        return infer_directory_split(file, root) is None

    images = []
    for image in directory.images:
        if image in prediction_outputs or is_generated(image, source.images):
            directory.add_problem(
                image, IMAGES_OUTSIDE_DATASET, "A training or prediction left it here; left out."
            )
        else:
            images.append(image)
    other_files = [file for file in directory.other_files if not is_generated(file, source.labels)]
    return DatasetDirectory(images, other_files, directory.class_names, directory.problems)


def find_prediction_outputs(files: list[Path], root: Path) -> set[Path]:
    """Those of `files`, which lie under `top`, that `predict` wrote and nobody has changed."""
    directories = {file.parent for file in files if file.name == DETECTIONS_FILE}
    if get_manifest_path(root.parent, "predict").exists():  # `top` is its `voc` or `yolo`
        directories.add(root.parent)
    outputs = set()
    for directory in directories:
        contents = [file for file in files if file.is_relative_to(directory)]
        if digests := read_manifest(directory, "predict"):
            manifest = {directory / name: digest for name, digest in digests.items()}
            contents = [
                path
                for path in contents
                if path in manifest and manifest[path] == compute_file_digest(path)
            ]
        outputs.update(contents)  # all of them, if the folder was copied without its hidden ledger
    return outputs


def _matches_below_root(pattern: re.Pattern[str], file: Path, root: Path) -> bool:
    return bool(pattern.search(str(file), len(str(root))))


UNLABELLED_IMAGES = "images with no labels"
IMAGE_DIRECTORY_NAMES = {"images", "image", "imgs", "img", "jpegimages", "image_2"}
BACKGROUND_DIRECTORY_PATTERN = re.compile(r"(background|negative)s?([_ -]?images)?")


def require_matched_images(
    matches: ImageMatches, directory: DatasetDirectory, source: DataSource, is_lenient: bool
) -> None:
    """Notes the labels that have no image, and refuses a set where most have none."""
    unmatched = matches.unmatched or (
        [] if matches.records_by_image else [record for record, _ in matches.rejected]
    )
    record_count = len(unmatched) + sum(map(len, matches.records_by_image.values()))
    if len(unmatched) > record_count / 2 and not is_lenient:
        raise UserError(
            f"{len(unmatched):,} of {record_count:,} labels have no image in {source.images}, such as "
            f"{unmatched[0].image_references[0]} in {unmatched[0].file}. "
            "Give data.images=FOLDER if the images lie elsewhere, or data.partial=true to go on.",
        )
    kind = "labels with no image"
    for record in matches.unmatched:
        directory.add_problem(
            record.file, kind, f"{record.image_references[0]} has no image; left out."
        )
    for record, image in matches.rejected:
        message = f"{record.image_references[0]} has no image, as {image} is another's; left out."
        directory.add_problem(record.file, kind, message)


def select_background_images(
    labelled_images: list[Path],
    directory: DatasetDirectory,
    source: DataSource,
    listed_splits: dict[Path, str],
    get_split: Callable[[Path], str | None],
    *,
    missing_is_background: bool,
    is_lenient: bool,
) -> list[Path]:
    """The images that have no labels because they show nothing. All the others are noted.

    `missing_is_empty` is YOLO's rule, and holds only for images that are plainly part of the set.
    """
    labelled_paths = set(labelled_images)
    other_images = [image for image in directory.images if image not in labelled_paths]
    symlink_targets = set(map(os.path.realpath, labelled_images)) if other_images else set()
    other_images = [
        image for image in other_images if os.path.realpath(image) not in symlink_targets
    ]  # no symlinks
    if not other_images:
        return []
    layout = _DirectoryLayout(labelled_images, source.images)
    labelled_splits = set(map(get_split, labelled_images))
    unlabelled_by_split: dict[str | None, list[Path]] = defaultdict(list)
    for image in other_images:
        if listed_splits.get(image) == UNLISTED_SPLIT or (
            image not in listed_splits and layout.excludes_image(image)
        ):
            directory.add_problem(
                image,
                IMAGES_OUTSIDE_DATASET,
                "It lies outside the set's own folders or lists; left out.",
            )
        elif get_split(image) == "test" and "test" not in labelled_splits:  # a challenge's
            directory.add_problem(image, UNLABELLED_IMAGES, "No test image has labels; left out.")
        else:
            unlabelled_by_split[get_split(image)].append(image)
    unlabelled = [image for images in unlabelled_by_split.values() for image in images]
    unlabelled_splits = [
        split for split in unlabelled_by_split if split and split not in labelled_splits
    ]
    if unlabelled_splits and missing_is_background and any(labelled_splits) and not is_lenient:
        raise UserError(
            f"No image of the {unlabelled_splits[0]} split has a label file, such as {unlabelled_by_split[unlabelled_splits[0]][0]}. "
            "Put them beside those of the other splits, or leave that split out with "
            "data.partial=true.",
        )
    if len(unlabelled) > len(labelled_images) and not is_lenient:
        raise UserError(
            f"{len(unlabelled):,} of the {len(unlabelled) + len(labelled_images):,} images in "
            f"{source.images} have no labels, such as {unlabelled[0]}. "
            "Give data.labels=PATH if they lie elsewhere, or data.partial=true "
            + ("if they show no object at all." if missing_is_background else "to leave them out."),
        )
    background_images = []
    for image in unlabelled:
        is_member = image in listed_splits or layout.includes_image(image)
        if missing_is_background and is_member and get_split(image) not in unlabelled_splits:
            background_images.append(image)
            directory.add_problem(image, UNLABELLED_IMAGES, "No labels; background.")
        else:
            directory.add_problem(image, UNLABELLED_IMAGES, "No labels; left out.")
    return background_images


class _DirectoryLayout:
    """Where the labelled images lie, which tells what the other pictures are."""

    def __init__(self, labelled_images: list[Path], root: Path) -> None:
        self.root = root
        self.directories = {image.parent for image in labelled_images}
        self.stems = {normalize_stem(image.name) for image in labelled_images}
        self.marker_names = {self._find_marker_name(directory) for directory in self.folders}

    def includes_image(self, image: Path) -> bool:
        is_background = BACKGROUND_DIRECTORY_PATTERN.fullmatch(image.parent.name.lower())
        return image.parent in self.folders or bool(is_background)

    def excludes_image(self, image: Path) -> bool:
        if self.includes_image(image):
            return False
        marker_name = self._find_marker_name(image.parent)
        is_other_split = any(map(parse_split_name, image.parts[len(self.top.parts) : -1]))
        # Namesakes in a folder of their own are masks, or copies with boxes drawn in.
        if normalize_stem(image.name) in self.stems and (marker_name is None or not is_other_split):
            return True
        return None not in self.named and marker_name is None

    def _find_marker_name(self, directory: Path) -> str | None:
        """The folder, such as `images` or `train`, that marks `folder` as part of a set."""
        names = (name.lower() for name in directory.parts[len(self.top.parts) :])
        return next(
            (name for name in names if name in IMAGE_DIRECTORY_NAMES or parse_split_name(name)),
            None,
        )
