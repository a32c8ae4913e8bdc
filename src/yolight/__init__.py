"""Train and run object detectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolight.commands.convert import convert
    from yolight.commands.evaluate import evaluate
    from yolight.commands.export import export
    from yolight.commands.inspect import inspect, load_dataset
    from yolight.commands.label import label
    from yolight.commands.predict import predict
    from yolight.commands.prepare import prepare
    from yolight.commands.serve import serve
    from yolight.commands.train import train
    from yolight.detector import Detector
    from yolight.errors import UserError
    from yolight.runs import Run
    from yolight.structures.detections import Detections
    from yolight.video.counters import LineCounter, ZoneCounter
    from yolight.video.tracker import Tracker

__all__ = [
    "Detections",
    "Detector",
    "LineCounter",
    "Run",
    "Tracker",
    "UserError",
    "ZoneCounter",
    "convert",
    "evaluate",
    "export",
    "inspect",
    "label",
    "load_dataset",
    "predict",
    "prepare",
    "serve",
    "train",
]

# Any other public name is defined in `commands.NAME`.
_MODULE_BY_NAME = {
    "Detections": "structures.detections",
    "Detector": "detector",
    "LineCounter": "video.counters",
    "Run": "runs",
    "Tracker": "video.tracker",
    "UserError": "errors",
    "ZoneCounter": "video.counters",
    "load_dataset": "commands.inspect",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `import yolight` and `yolight --help` are fast.
    if name == "__version__":
        return import_module("importlib.metadata").version("yolight")
    if name not in __all__:
        raise AttributeError(f"module 'yolight' has no attribute {name!r}")
    module_name = _MODULE_BY_NAME.get(name, f"commands.{name}")
    return getattr(import_module(f"yolight.{module_name}"), name)


def __dir__() -> list[str]:
    return __all__
