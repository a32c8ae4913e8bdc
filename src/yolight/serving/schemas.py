"""The server's query and response schemas, which also generate its OpenAPI document."""

from http import HTTPStatus
from typing import Any

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field

RETRY_AFTER_SECONDS = 1
MAX_NAME_LENGTH = 1024


class PredictQuery(BaseModel):
    """The query parameters of `POST /predict`."""

    model_config = ConfigDict(extra="forbid")

    threshold: float | None = Field(
        None, ge=0, le=1, description="The minimum score, instead of the server's thresholds."
    )
    classes: list[str] | None = Field(
        None, description="A class name to keep. Repeat the parameter for several."
    )
    name: str = Field(
        "upload", max_length=MAX_NAME_LENGTH, description="Returned unchanged as `source`."
    )


class Detection(BaseModel):
    """One object."""

    box: tuple[float, float, float, float] = Field(description="x1, y1, x2, y2 in pixels.")
    label: str
    score: float
    scores: dict[str, float] = Field(description="Scores by class name.")


class Prediction(BaseModel):
    """One line of `detections.jsonl`. Sizes and boxes refer to the orientation-corrected image."""

    source: str
    width: int
    height: int
    detections: list[Detection] = Field(description="By descending score.")


class Health(BaseModel):
    """The server's state."""

    status: str
    queue_length: int = Field(description="Requests that are waiting or running.")


class ModelDescription(BaseModel):
    """The model, and the settings that it is served with."""

    name: str
    classes: list[str]
    default_classes: list[str] = Field(description="Kept when a request has no `classes`.")
    thresholds: dict[str, float]
    colours: dict[str, str] = Field(description="The colour that each class is drawn in.")
    image_size: tuple[int, int] = Field(description="Width and height.")
    tile: bool
    batch_size: int
    limits: dict[str, int | float]


class Error(BaseModel):
    """The cause of a refusal."""

    detail: str


PREDICT_ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": Error, "description": description}
    for status, description in {
        400: "The body is empty, or the image is corrupt.",
        408: "The body did not arrive within `upload_timeout`.",
        413: "The body exceeds `max_body_mb`, or the image exceeds `max_megapixels`.",
        415: "The body is not an image file of a supported format.",
        422: "A query parameter is unknown or invalid.",
        503: "The server is at capacity. Retry after `Retry-After` seconds.",
    }.items()
}


def create_overload_error(cause: str) -> HTTPException:
    """Return a 503 error with a `Retry-After` header."""
    headers = {"Retry-After": str(RETRY_AFTER_SECONDS)}
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, f"{cause} Retry later.", headers)
