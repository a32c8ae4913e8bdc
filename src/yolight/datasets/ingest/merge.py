"""Merges the images of all entries of `data.root` into one dataset with one class list."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np

from yolight.datasets.formats.provenance import PROVENANCE_FILE, Provenance
from yolight.datasets.formats.records import IGNORED_CLASS, AnnotationSource
from yolight.datasets.ingest.class_map import ClassMap, require_shared_class
from yolight.datasets.ingest.conflicts import AnnotatedImage, resolve_conflicts_across_sources
from yolight.datasets.ingest.duplicates import group_duplicates
from yolight.datasets.ingest.reader import SourceReader
from yolight.datasets.sources import DataSource
from yolight.datasets.spec import DataSpec
from yolight.errors import UserError
from yolight.structures.samples import SPLITS, UNREADABLE_FILES, Dataset, Problem, Sample

UNCORRECTED_MODEL_LABELS = "uncorrected model labels"


def merge_sources(
    sources: Sequence[DataSource],
    files: Mapping[Path, list[Path]],
    spec: DataSpec,
    model_classes: Sequence[str],
) -> Dataset:
    """Read all `sources` and merge them.

    Args:
        sources: The entries of `data.root`. A later one takes precedence for an image that they
            share.
        files: The files under each `images`, `labels` and `config` path of `sources`.
        spec: The reading options.
        model_classes: Additional class names that the class map may refer to.

    Returns:
        The dataset with its declared splits. Unreadable files are listed in its `problems`.
    """
    problems: list[Problem] = []
    provenance = Provenance()
    all_files = (file for root_files in files.values() for file in root_files)
    for file in {file for file in all_files if file.name == PROVENANCE_FILE}:
        provenance.load_file(file)
    reader = SourceReader(files, spec, provenance.checksums, problems)
    formats, items = [], []
    for source in sources:
        other_sources = [other for other in sources if other != source]
        format_name, source_items = reader.read_source(source, other_sources)
        formats.append(format_name)
        items += source_items
    if len(sources) > 1:
        items = resolve_conflicts_across_sources(items, provenance.original_digests, problems)
    items = _restrict_model_labels_to_training(items, problems)
    if not any(problem.kind == UNREADABLE_FILES for problem in problems):
        _require_objects(items, sources)

    class_map, classes = _resolve_classes(items, spec, model_classes, reader.class_lists)
    splits = _build_samples(items, class_map, classes, problems)
    problems += _find_split_leaks(splits)
    train, val, test = splits.values()
    category_ids = class_map.assign_category_ids(classes, reader.category_ids)
    return Dataset(
        "+".join(dict.fromkeys(formats)), classes, train, val, test, problems, category_ids
    )


def _restrict_model_labels_to_training(
    items: list[AnnotatedImage], problems: list[Problem]
) -> list[AnnotatedImage]:
    """Drop model-labelled images that are outside the training split or have no boxes.

    Model labels are not ground truth, and the absence of detections does not prove background.
    """
    if not any(item.boxes and not item.is_model_labelled for item in items):
        # If the dataset has no other boxes, those with scores are the intended ground truth.
        for item in (item for item in items if item.annotation_source is AnnotationSource.SCORED):
            item.annotation_source = AnnotationSource.UNKNOWN
            message = f"{item.path.name}: the dataset has no other labels; used as ground truth."
            problems.append(Problem(str(item.label_file), "labels with scores", message))
    kept = []
    for item in items:
        if item.is_model_labelled and not item.boxes:
            message = "Model-labelled with no boxes, and not reviewed; skipped."
            problems.append(Problem(str(item.path), UNCORRECTED_MODEL_LABELS, message))
        elif item.is_model_labelled and item.split != "train":
            message = f"Model labels cannot be used in the {item.split} split; skipped."
            problems.append(Problem(str(item.path), UNCORRECTED_MODEL_LABELS, message))
        else:
            kept.append(item)
    return kept


def _require_objects(items: list[AnnotatedImage], sources: Sequence[DataSource]) -> None:
    if not items or any(not box.ignored for item in items for box in item.boxes):
        return
    example_file = next((item for item in items if item.boxes), items[0]).label_file
    if any(item.boxes for item in items):
        raise UserError(
            f"Every box in {example_file} and the rest of the dataset is an ignored region "
            "(iscrowd=1, or difficult), so there are no objects to train or evaluate on. Some "
            "tools set iscrowd=1 on brush masks: set it to 0 for masks of a single object."
        )
    raise UserError(
        f"The labels in {', '.join(str(source.labels) for source in sources)} are all empty, such "
        f"as {example_file}: no box, polygon or other region is inside an image. Export them "
        "again."
    )


def _resolve_classes(
    items: list[AnnotatedImage],
    spec: DataSpec,
    model_classes: Sequence[str],
    class_lists: list[list[str]],
) -> tuple[ClassMap, tuple[str, ...]]:
    names_by_source: dict[Path, list[str]] = {}
    for item in items:
        source_names = names_by_source.setdefault(item.data_source.labels, [])
        source_names += [box.class_name for box in item.boxes if box.class_name != IGNORED_CLASS]
    class_map = ClassMap(spec, chain.from_iterable(names_by_source.values()), class_lists)
    class_map.require_known_names(model_classes)
    classes_by_source = {
        root: sorted({mapped for name in set(names) for mapped in class_map.map_with_parents(name)})
        for root, names in names_by_source.items()
    }
    if not spec.partial:
        require_shared_class(classes_by_source)
    classes = {name for source_names in classes_by_source.values() for name in source_names}
    return class_map, class_map.sort_classes(classes)


def _build_samples(
    items: list[AnnotatedImage],
    class_map: ClassMap,
    classes: tuple[str, ...],
    problems: list[Problem],
) -> dict[str, list[Sample]]:
    @cache
    def get_label_row(name: str) -> list[bool]:
        box_classes = classes if name == IGNORED_CLASS else class_map.map_with_parents(name)
        return [candidate in box_classes for candidate in classes]

    thumbnails = [item.image_info.thumbnail for item in items]
    keys = [get_duplicate_keys(item.path, item.image_info.digest) for item in items]
    groups = group_duplicates(thumbnails, keys)
    splits: dict[str, list[Sample]] = {name: [] for name in SPLITS}
    for item, group in zip(items, groups, strict=True):
        label_rows = [get_label_row(box.class_name) for box in item.boxes]
        arrays = _build_box_arrays(item, label_rows, len(classes), problems)
        size, digest = item.image_info.size, item.image_info.digest
        sample = Sample(str(item.path), size, *arrays, digest, group, item.is_model_labelled)
        splits[item.split].append(sample)
    return splits


def get_duplicate_keys(path: Path, digest: str) -> list[str]:
    """Return the keys that copies of the image share, for `group_duplicates`.

    These are the file `digest` and, for Roboflow's augmented copies, the name before `.rf.`.
    """
    original, marker, _ = path.name.partition(".rf.")
    return [digest, original + marker] if marker else [digest]


def _build_box_arrays(
    item: AnnotatedImage, label_rows: list[list[bool]], class_count: int, problems: list[Problem]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return boxes [N, 4], labels [N, class_count] and ignored [N].

    A box that is listed under several class names becomes one multi-label box.
    """
    labels = np.array(label_rows, bool).reshape(len(label_rows), class_count)
    first_index_by_box: dict[tuple[float, ...], int] = {}
    for box_index, (box, corners) in enumerate(zip(item.boxes, item.corners.tolist(), strict=True)):
        if not any(label_rows[box_index]):  # its class is dropped
            continue
        first_index = first_index_by_box.setdefault((*corners, box.ignored), box_index)
        if first_index != box_index:
            if (labels[first_index] >= labels[box_index]).all():
                message = f"A {box.class_name} box is repeated; duplicate removed."
                problems.append(Problem(str(item.path), "boxes listed twice", message))
            labels[first_index] |= labels[box_index]
    kept_indices = list(first_index_by_box.values())
    ignored = np.array([item.boxes[box_index].ignored for box_index in kept_indices], bool)
    return item.corners[kept_indices], labels[kept_indices], ignored


def _find_split_leaks(splits: Mapping[str, list[Sample]]) -> list[Problem]:
    first_by_group: dict[int, tuple[str, Sample]] = {}
    leaks = []
    for split, samples in splits.items():
        for sample in samples:
            first_split, duplicate = first_by_group.setdefault(sample.group, (split, sample))
            if first_split != split:
                message = (
                    f"This {split} image is a near-duplicate of the {first_split} image "
                    f"{duplicate.file}, which makes the metrics optimistic."
                )
                leaks.append(Problem(sample.file, "near-duplicates across splits", message))
    return leaks
