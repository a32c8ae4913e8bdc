"""Receives request bodies within limits. An incomplete body holds no slot in the queue."""

import asyncio
from dataclasses import dataclass, field
from http import HTTPStatus

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from yolight.serving.limits import ServerLimits
from yolight.serving.schemas import create_overload_error

RAW_BODY_HINT = "Send the image file itself as the body: curl --data-binary @image.jpg URL"


@dataclass(eq=False)
class _Upload:
    timeout: asyncio.Timeout
    body: bytearray = field(default_factory=bytearray)
    is_evicted: bool = False


class UploadReceiver:
    """Buffers incomplete bodies, in at most `queue_size` times `max_body_mb` of memory.

    At that limit the largest upload is evicted, so stalled uploads cannot block new ones.
    """

    def __init__(self, limits: ServerLimits) -> None:
        self._limits = limits
        self._uploads: set[_Upload] = set()
        self._buffered_byte_count = 0

    async def receive_body(self, request: Request) -> bytes:
        """Return the request's non-empty body, or raise `HTTPException`."""
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            message = f"Multipart forms are not supported. {RAW_BODY_HINT}"
            raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
        self._validate_length(int(request.headers.get("content-length", 0)))
        upload = _Upload(asyncio.timeout(self._limits.upload_timeout))
        try:
            async with upload.timeout:
                self._uploads.add(upload)
                async for chunk in request.stream():
                    self._append_chunk(upload, chunk)
        except TimeoutError:
            raise self._create_timeout_error(upload) from None
        except ClientDisconnect:
            raise HTTPException(HTTPStatus.BAD_REQUEST, "The body is incomplete.") from None
        finally:
            self._release_upload(upload)
        if not upload.body:
            raise HTTPException(HTTPStatus.BAD_REQUEST, f"The body is empty. {RAW_BODY_HINT}")
        return bytes(upload.body)

    def _validate_length(self, byte_count: int) -> None:
        if byte_count > self._limits.max_body_bytes:
            raise HTTPException(
                HTTPStatus.CONTENT_TOO_LARGE,
                f"The body exceeds max_body_mb={self._limits.max_body_mb:g}. "
                "Send a smaller file, or start the server with a higher limit.",
            )

    def _append_chunk(self, upload: _Upload, chunk: bytes) -> None:
        self._validate_length(len(upload.body) + len(chunk))
        upload.body += chunk
        if upload.is_evicted:  # its timeout fires in the next iteration of the event loop
            return
        self._buffered_byte_count += len(chunk)
        while self._buffered_byte_count > self._limits.queue_size * self._limits.max_body_bytes:
            self._evict_upload(max(self._uploads, key=lambda other: len(other.body)))

    def _evict_upload(self, upload: _Upload) -> None:
        self._release_upload(upload)
        upload.is_evicted = True
        if not upload.timeout.expired():
            upload.timeout.reschedule(asyncio.get_running_loop().time())

    def _release_upload(self, upload: _Upload) -> None:
        if upload in self._uploads:
            self._uploads.remove(upload)
            self._buffered_byte_count -= len(upload.body)

    def _create_timeout_error(self, upload: _Upload) -> HTTPException:
        if upload.is_evicted:
            return create_overload_error("Too many uploads are in progress.")
        return HTTPException(
            HTTPStatus.REQUEST_TIMEOUT,
            f"The body did not arrive within upload_timeout={self._limits.upload_timeout:g} "
            "seconds.",
            {"Connection": "close"},
        )
