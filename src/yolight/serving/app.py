"""The FastAPI application: its routes and pages."""

from collections.abc import Sequence
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from yolight.detector import Detector
from yolight.errors import UserError
from yolight.serving import schemas
from yolight.serving.inference_queue import InferenceQueue
from yolight.serving.limits import ServerLimits
from yolight.serving.uploads import UploadReceiver
from yolight.structures.detections import validate_class_names
from yolight.system.drawing import get_class_colour

STATIC_DIRECTORY = Path(__file__).with_name("static")
PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:"}
IMAGE_BODY = {
    "required": True,
    "description": "An image file. Its format is detected from its content.",
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


def create_app(
    detector: Detector,
    *,
    name: str = "model",
    classes: Sequence[str] | None = None,
    limits: ServerLimits | None = None,
) -> FastAPI:
    """Return an ASGI application that serves `detector`.

    Args:
        detector: On a CPU, load it with `threads=1`: each core runs its own request.
        name: The model's name in `GET /model`.
        classes: The class names to keep when a request names none. None keeps all.
        limits: None is the defaults.
    """
    limits = limits or ServerLimits()
    default_classes = None if classes is None else validate_class_names(classes, detector.classes)
    description = _describe_model(detector, name, default_classes, limits)
    receiver, queue = UploadReceiver(limits), InferenceQueue(detector, limits)
    app = FastAPIOffline(
        title="yolight",
        version="1",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # the default is a third-party service
        telemetry={"auto_configure": False},
        exception_handlers={RequestValidationError: _format_validation_error},
    )

    @app.post(
        "/predict",
        response_model=schemas.Prediction,
        responses=schemas.PREDICT_ERRORS,
        openapi_extra={"requestBody": IMAGE_BODY},
    )
    async def predict_image(
        request: Request, query: Annotated[schemas.PredictQuery, Query()]
    ) -> Response:
        """Detect objects in the image that is the request's body."""
        if query.classes is None:
            query.classes = default_classes
        else:
            _validate_classes(query.classes, detector)
        queue.require_capacity()  # before the upload, so that a refusal is immediate
        body = await receiver.receive_body(request)
        return Response(await queue.predict_image(body, query), media_type="application/json")

    @app.get("/health")
    async def get_health() -> schemas.Health:
        """Report that the model is loaded. This answers even while the queue is full."""
        return schemas.Health(status="ok", queue_length=queue.length)

    @app.get("/model")
    async def get_model() -> schemas.ModelDescription:
        """Describe the model and the server's limits."""
        return description

    @app.get("/", include_in_schema=False)
    async def get_front_page() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "index.html", headers=PAGE_HEADERS)

    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    return app


def _describe_model(
    detector: Detector, name: str, default_classes: list[str] | None, limits: ServerLimits
) -> schemas.ModelDescription:
    classes = list(detector.classes)
    return schemas.ModelDescription(
        name=name,
        classes=classes,
        default_classes=classes if default_classes is None else default_classes,
        thresholds=detector.thresholds,
        colours={
            label: f"#{bytes(get_class_colour(index)).hex()}" for index, label in enumerate(classes)
        },
        image_size=detector.image_size,
        tile=detector.tile,
        batch_size=detector.runtime.batch_size,
        limits=asdict(limits),
    )


def _validate_classes(names: list[str], detector: Detector) -> None:
    try:
        validate_class_names(names, detector.classes)
    except UserError as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_CONTENT, str(error)) from None


async def _format_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
    """Make `detail` a string, as it is in every other error."""
    causes = [f"{item['loc'][-1]}={item['input']}: {item['msg']}." for item in error.errors()]
    return JSONResponse({"detail": " ".join(causes)}, HTTPStatus.UNPROCESSABLE_CONTENT)
