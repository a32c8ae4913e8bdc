"""Loads a `Dataset` from a `DataSpec`. Ingestion decodes every image, so its result is cached."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolight.datasets.sources import DataSource, resolve_sources
from yolight.datasets.spec import DataSpec
from yolight.structures.samples import SPLITS, Dataset, Problem, Sample
from yolight.system.cache import compute_fingerprint, get_or_build_entry
from yolight.system.files import walk_files
from yolight.system.manifests import require_complete

ARRAY_FIELDS = ("boxes", "labels", "ignored")  # each is cached concatenated over all samples


def load_dataset(spec: DataSpec, model_classes: Sequence[str] = ()) -> Dataset:
    """Load the dataset that `spec` describes, from the cache if no file has changed.

    Args:
        spec: The location and reading options.
        model_classes: Additional class names that `data.rename`, `data.drop` and `data.parents` may
            refer to.

    Returns:
        The dataset with its declared splits. `with_validation` adds a missing validation split.
    """
    sources = resolve_sources(spec)
    roots = [root for source in sources for root in (source.images, source.labels, source.config)]
    listings = {root: _list_file_stats(root) for root in dict.fromkeys(roots) if root}
    for root, listing in listings.items():
        require_complete(root, (file for file, _, _ in listing))

    def build_entry(entry: Path) -> None:
        from yolight.datasets.ingest.merge import merge_sources

        files = {root: [Path(file) for file, _, _ in listing] for root, listing in listings.items()}
        _write_cache_entry(merge_sources(sources, files, spec, model_classes), entry)

    key = _compute_cache_key(spec, sources, listings, model_classes)
    return _read_cache_entry(get_or_build_entry(f"labels-{key}", build_entry))


def _compute_cache_key(
    spec: DataSpec, sources: list[DataSource], listings: object, model_classes: Sequence[str]
) -> str:
    # The key covers the package's source files, so that an upgrade invalidates the cache.
    package_stats = _list_file_stats(Path(__file__).parents[1])
    code_stats = [stats for stats in package_stats if stats[0].endswith(".py")]
    mapped_classes = sorted(model_classes) if spec.rename or spec.drop or spec.parents else []
    reader_spec = replace(spec, root=None, unlabelled=None, val_share=0.5, split_seed=0)
    return compute_fingerprint(reader_spec, sources, listings, mapped_classes, code_stats)


def _list_file_stats(root: Path) -> list[tuple[str, int, int]]:
    """Return (path, size, mtime + ctime) per file. A copy can preserve mtime, but not ctime."""
    files: list[Path | os.DirEntry[str]] = [*walk_files(root)] if root.is_dir() else [root]
    stats = ((os.fspath(file), file.stat()) for file in files)
    return [(file, stat.st_size, stat.st_mtime_ns + stat.st_ctime_ns) for file, stat in stats]


def _write_cache_entry(dataset: Dataset, entry: Path) -> None:
    def to_row(sample: Sample) -> tuple[object, ...]:
        fields = sample.file, sample.size, sample.digest, sample.group, sample.is_model_labelled
        return *fields, len(sample.boxes)

    rows = {name: list(map(to_row, samples)) for name, samples in dataset.splits.items()}
    keys = ("format", "classes", "problems", "category_ids")
    attributes = {key: getattr(dataset, key) for key in keys}
    (entry / "index.json").write_text(json.dumps(attributes | rows))
    for key in ARRAY_FIELDS:
        arrays = [getattr(sample, key) for sample in dataset.samples]
        np.save(entry / f"{key}.npy", np.concatenate(arrays or [[]]))


def _read_cache_entry(entry: Path) -> Dataset:
    index = json.loads((entry / "index.json").read_text())
    boxes, labels, ignored = (np.load(entry / f"{key}.npy") for key in ARRAY_FIELDS)
    splits: dict[str, list[Sample]] = {name: [] for name in SPLITS}
    start = 0
    for name, samples in splits.items():
        for file, (width, height), digest, group, is_model_labelled, box_count in index[name]:
            rows = slice(start, start + box_count)
            arrays = boxes[rows], labels[rows], ignored[rows]
            samples.append(Sample(file, (width, height), *arrays, digest, group, is_model_labelled))
            start += box_count
    train, val, test = splits.values()
    problems = [Problem(*problem) for problem in index["problems"]]
    classes = tuple(index["classes"])
    return Dataset(index["format"], classes, train, val, test, problems, index["category_ids"])
