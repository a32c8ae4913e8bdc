"""`yolight serve`: HTTP inference."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from yolight.commands.config import compose_from_keys
from yolight.commands.parameters import ImageSize, StrPath, mark_default, select_explicit_keys
from yolight.commands.settings import parse_dataclass, parse_optional_image_size
from yolight.errors import require, translate_import_errors
from yolight.serving.limits import ServerLimits
from yolight.structures.model_names import is_hugging_face_model
from yolight.system.process import reuse_freed_memory

log = logging.getLogger(__name__)

EXTRA_MODULES = ("fastapi", "fastapi_offline", "httptools", "uvicorn")


@dataclass
class ServeOptions:
    """The type-checked keys of `conf/serve.yaml`, except `image_size`."""

    weights: str | None
    host: str
    port: int
    threshold: float | None
    tile: bool
    classes: list[str] | None
    device: str
    max_body_mb: float
    max_megapixels: float
    queue_size: int
    upload_timeout: float


@translate_import_errors()
def serve(
    *,
    weights: StrPath | None = mark_default(None),
    host: str = mark_default("127.0.0.1"),
    port: int = mark_default(8000),
    threshold: float | None = mark_default(None),
    image_size: ImageSize | None = mark_default(None),
    tile: bool = mark_default(False),
    classes: str | Sequence[str] | None = mark_default(None),
    device: str = mark_default("auto"),
    max_body_mb: float = mark_default(20),
    max_megapixels: float = mark_default(50),
    queue_size: int = mark_default(64),
    upload_timeout: float = mark_default(30),
    **overrides: Any,
) -> None:
    """Serve a model over HTTP until the process is interrupted.

    Args:
        weights: A run, a model file or `hf:NAME`. None loads the packaged face-mask model.
        host: The listening address. `0.0.0.0` accepts other machines, without authentication.
        port: The TCP port. 0 selects a free one.
        threshold: The minimum score. None uses the model's per-class thresholds.
        image_size: The network input size: a side or (width, height). None uses the model's.
        tile: Whether to run tiled inference, for small objects in large images.
        classes: The class names to keep if a request names none. None keeps all.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        max_body_mb: A larger request body gets status 413.
        max_megapixels: A larger image gets status 413, before it is decoded.
        queue_size: The maximum number of waiting or running requests. Further ones get status 503.
        upload_timeout: Seconds allowed for a request's headers, and again for its body.
        **overrides: Other keys of `conf/serve.yaml`. An unknown key raises `UserError`.
    """
    run_command(compose_from_keys("serve", select_explicit_keys(locals())))


@contextmanager
def open_cli_session(arguments: list[str]) -> Iterator[list[str]]:
    """Configure the allocator. Only the command line, which owns the process, calls this."""
    reuse_freed_memory()
    yield arguments


def run_command(config: DictConfig) -> None:
    """Load the model, then answer requests until SIGINT or SIGTERM."""
    if config.classes is not None and not OmegaConf.is_list(config.classes):
        config.classes = [config.classes]
    options = parse_dataclass(ServeOptions, config)
    image_size = parse_optional_image_size(config.image_size)
    limits = ServerLimits(
        options.max_body_mb, options.max_megapixels, options.queue_size, options.upload_timeout
    )
    missing_modules = [name for name in EXTRA_MODULES if not find_spec(name)]
    require(
        not missing_modules,
        f"serve requires the `serve` extra ({', '.join(missing_modules)} not installed): "
        'pip install ".[serve]" in the yolight checkout.',
    )
    from yolight.detector import Detector
    from yolight.serving.app import create_app
    from yolight.serving.server import create_server, get_url, open_listener, run_server

    with open_listener(options.host, options.port) as listener:
        detector = Detector.load(
            options.weights,
            threshold=options.threshold,
            image_size=image_size,
            tile=options.tile,
            device=options.device,
            threads=1,  # each core runs its own request
        )
        name = _get_model_name(options.weights)
        app = create_app(detector, name=name, classes=options.classes, limits=limits)
        server = create_server(app, limits.upload_timeout)
        log.info(f"Serving {name} at {get_url(listener)} (API reference: /docs). Ctrl-C stops it.")
        run_server(server, listener)


def _get_model_name(weights: str | None) -> str:
    """Return the model's name without its parent directories, which clients must not see."""
    if weights is None:
        return "packaged"
    return weights if is_hugging_face_model(weights) else Path(weights).resolve().name
