"""`yolight inspect` and `yolight.load_dataset`: dataset validation and statistics."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from yolight.commands.config import compose_from_keys
from yolight.commands.inputs import list_data_paths, list_data_sources
from yolight.commands.parameters import (
    ConfigGroup,
    Data,
    ImageSize,
    StrPath,
    mark_default,
    select_explicit_keys,
)
from yolight.commands.settings import parse_anchors, parse_dataclass, parse_image_size
from yolight.datasets.spec import DataSpec
from yolight.errors import require
from yolight.structures.samples import Dataset
from yolight.system.output_directory import OutputDirectory

if TYPE_CHECKING:
    from yolight.reports.dataset_report import InspectionResults

log = logging.getLogger(__name__)


def inspect(
    *,
    data: Data | None = mark_default("demo"),
    anchors: ConfigGroup = mark_default("general"),
    image_size: ImageSize = mark_default(416),
    out: StrPath | None = mark_default(None),
    **overrides: Any,
) -> "InspectionResults":
    """Validate a dataset, and report its classes, box sizes and annotation problems.

    Args:
        data: A dataset root, a list of roots, a name in `conf/data/`, or a dict of `data.*` keys.
        anchors: The anchors whose coverage is measured: a name in `conf/anchors/`, or a dict of
            `anchors.*` keys.
        image_size: The input size at which coverage is measured: a side or (width, height).
        out: The output directory. None creates one under `outputs/`.
        **overrides: Dotted keys, as on the command line: `**{"data.format": "voc"}`.

    Returns:
        The content of `inspect.json`. A notebook displays the report.
    """
    return run_command(compose_from_keys("inspect", select_explicit_keys(locals())))


def load_dataset(
    data: Data | None = None,
    *,
    kaggle: str | None = mark_default(None),
    format: str | None = mark_default(None),
    images: StrPath | None = mark_default(None),
    labels: StrPath | None = mark_default(None),
    names: Sequence[str] | None = mark_default(None),
    box_format: str | None = mark_default(None),
    partial: bool = mark_default(False),
    rename: Mapping[Any, Any] | None = mark_default(None),
    drop: Sequence[str] | None = mark_default(None),
    parents: Mapping[Any, Any] | None = mark_default(None),
    **overrides: Any,
) -> Dataset:
    """Load a dataset. The keyword parameters are the `data.*` keys.

    Args:
        data: A dataset root, a list of roots to merge, or a dict of `data.*` keys.
        kaggle: The Kaggle dataset to download if there is no root.
        format: The annotation format, such as `voc`, `coco` or `yolo`. None detects it.
        images: The image directory, if it is not under the root.
        labels: The label directory or file, if it is not under the root.
        names: The class names in id order, for labels that have only ids.
        box_format: `xyxy`, `xywh` or `cxcywh`, if it differs from the annotation format's.
        partial: Whether to accept a dataset in which most images or most labels are unmatched.
        rename: New class names by old name. Classes with the same new name are merged.
        drop: The classes to omit.
        parents: By class name, the class or classes that it implies.
        **overrides: Other `data.*` keys, without that prefix.

    Raises:
        UserError: The dataset has an error that would stop training.
    """
    keys = select_explicit_keys(locals())
    from yolight.datasets import loading

    del keys["data"]
    data_keys = dict(data) if isinstance(data, Mapping) else {"root": data}
    config = compose_from_keys("inspect", {"data": data_keys | keys})
    dataset = loading.load_dataset(parse_dataclass(DataSpec, config.data, "data."))
    dataset.require_readable()
    return dataset


def run_command(config: DictConfig) -> "InspectionResults":
    """Run `inspect` with a composed config."""
    data = parse_dataclass(DataSpec, config.data, "data.")
    anchors = parse_anchors(config.anchors)
    image_size = parse_image_size(config.image_size)
    from yolight.datasets import loading
    from yolight.reports.dataset_report import write_dataset_report

    title = ", ".join(data.roots) or data.kaggle or "Demo dataset"
    inputs, sources = list_data_paths(data), list_data_sources(data)
    with OutputDirectory(config.out, "inspect", inputs, sources) as output_directory:
        dataset = loading.load_dataset(data)
        if not dataset.samples:
            dataset.require_readable()
        require(
            dataset.samples,
            f"The dataset has no labelled images. Check data.root.\n{dataset.format_summary()}",
        )
        results = write_dataset_report(output_directory, title, dataset, anchors, image_size)
    log.info(results)
    dataset.require_readable()  # after the report, which lists every unreadable file
    return results
