"""A command's inputs: the paths that it must not write to, and the identity of its source."""

from pathlib import Path

from yolight.datasets.spec import DataSpec
from yolight.system.manifests import SourceName

DATASET_SUBDIRECTORIES = ("images", "labels", "annotations", "train", "val", "valid", "test")


def list_data_paths(data: DataSpec) -> list[Path]:
    """Return the files and directories of the dataset, including those a label file implies."""
    unlabelled = data.unlabelled if isinstance(data.unlabelled, list) else [data.unlabelled]
    paths = [Path(str(path)).expanduser() for path in (*data.input_paths, *unlabelled) if path]
    roots = (Path(root).expanduser() for root in data.roots)
    if any(root.is_file() and root.suffix.lower() != ".zip" for root in roots):
        from yolight.datasets.sources import resolve_sources

        for source in resolve_sources(data):
            paths += list_implied_directories(source.images)
            paths += list_implied_directories(source.labels)
    return paths


def list_implied_directories(directory: Path) -> list[Path]:
    """Return the data directories for a `directory` that a glob or a label file only implies.

    A directory that contains the working directory is a project root with `outputs/` in it, so
    only its conventional dataset subdirectories count as data.
    """
    if Path.cwd().is_relative_to(directory.resolve()):
        return [directory / name for name in DATASET_SUBDIRECTORIES]
    return [directory]


def list_glob_directories(source: str) -> list[Path]:
    """Return the data directories that `source` implies if it is a glob."""
    path = Path(source).expanduser()
    existing_prefix = next(
        (ancestor for ancestor in (path, *path.parents) if ancestor.exists()), path
    )
    is_glob = (
        existing_prefix != path and "://" not in source and any(char in source for char in "*?[")
    )
    return list_implied_directories(existing_prefix) if is_glob else []


def list_data_sources(data: DataSpec) -> list[SourceName]:
    """Return what identifies the dataset in the source record of an output directory."""
    paths: list[SourceName] = [Path(path).expanduser() for path in data.input_paths]
    return paths or [f"kaggle:{data.kaggle}" if data.kaggle else "demo:"]
