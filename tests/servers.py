"""A real server on a loopback port, in a thread of the test process, and clients for it."""

import io
import json
import socket
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from threading import Event, Thread
from typing import Any, NamedTuple

from PIL import Image
from stored_models import STORED_DIRECTORY
from support import draw_squares

from yolight.serving.app import create_app
from yolight.serving.limits import ServerLimits
from yolight.serving.server import create_server, open_listener

MODEL = STORED_DIRECTORY / "format2.onnx"
HOST = "127.0.0.1"
TIMEOUT_SECONDS = 60


class Reply(NamedTuple):
    status: int
    json: Any
    headers: Any


class Client(NamedTuple):
    port: int

    def send_request(self, method, path, body=None, headers=None):
        with closing(HTTPConnection(HOST, self.port, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(method, path, body, headers or {})
            return parse_response(connection.getresponse())

    def get_json(self, path):
        return self.send_request("GET", path).json

    def post_image(self, body, query="", headers=None):
        return self.send_request("POST", f"/predict?{query}", body, headers)

    def open_connection(self):
        return socket.create_connection((HOST, self.port), TIMEOUT_SECONDS)

    def start_upload(self, header, partial_body=b""):
        """Return a socket that has sent a request's headers and part of its body."""
        connection = self.open_connection()
        head = f"POST /predict HTTP/1.1\r\nHost: {HOST}\r\n{header}\r\n\r\n"
        connection.sendall(head.encode() + partial_body)
        return connection


class GatedRuntime:
    """Wraps a runtime. Calls block until `gate` is set, and `batch_shapes` records them."""

    def __init__(self, runtime, batch_size=1):
        self.runtime, self.metadata, self.batch_size = runtime, runtime.metadata, batch_size
        self.gate, self.batch_shapes = Event(), []

    def __call__(self, images, score_threshold):
        self.batch_shapes.append(images.shape)
        assert self.gate.wait(TIMEOUT_SECONDS)
        return self.runtime(images, score_threshold)


def parse_response(response):
    return Reply(response.status, json.loads(response.read()), response.headers)


def read_reply(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return parse_response(response)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def encode_image(image, image_format="PNG", **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def encode_squares(seed, image_format="PNG", size=(96, 64)):
    return encode_image(Image.fromarray(draw_squares(seed, size)[0]), image_format)


@contextmanager
def serve_detector(detector, classes=None, **limit_values):
    limits = ServerLimits(**limit_values)
    app = create_app(detector, name="squares", classes=classes, limits=limits)
    server = create_server(app, limits.upload_timeout)
    with open_listener(HOST, 0) as listener:
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield Client(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()
