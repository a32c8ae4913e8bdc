"""`yolight serve` as a process, and its errors at startup."""

import re
import signal
import socket
import subprocess
import sys

import pytest
from servers import HOST, MODEL, TIMEOUT_SECONDS, Client, encode_squares, read_reply, wait_until
from support import needs_signals

from yolight import UserError
from yolight.commands.serve import serve

MAIN_WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = None; from yolight.cli import main; main(sys.argv[1:])"
)


def is_refusing_connections(client):
    try:
        client.open_connection().close()
    except ConnectionError:
        return True
    return False


@needs_signals
def test_onnx_model_is_served_without_torch_and_sigterm_completes_requests():
    arguments = ["serve", f"weights={MODEL}", "port=0", "classes=red"]
    command = [sys.executable, "-c", MAIN_WITHOUT_TORCH, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:(\d+)", process.stdout.readline())
            client, body = Client(int(address[1])), encode_squares(500)
            with client.start_upload(f"Content-Length: {len(body)}", body[:10]) as connection:
                assert client.get_json("/model")["name"] == MODEL.name
                process.terminate()
                wait_until(lambda: is_refusing_connections(client))
                connection.sendall(body[10:])
                detections = read_reply(connection).json["detections"]
            assert [detection["label"] for detection in detections] == ["red"]
            assert process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGTERM
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("keys", "expected_text"),
    [
        ({"port": 70_000}, "port=70000"),
        ({"host": ""}, "host is empty"),
        ({"queue_size": 0}, "queue_size=0"),
        ({"max_megapixels": 500}, "max_megapixels=500"),
        ({"classes": ["rde"]}, "Did you mean 'red'"),
    ],
)
def test_invalid_key_is_named(keys, expected_text):
    with pytest.raises(UserError, match=expected_text):
        serve(**{"weights": MODEL, "port": 0} | keys)


def test_port_in_use_is_named():
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(UserError, match=f"port={port}"):
            serve(weights=MODEL, port=port)


def test_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(UserError, match=r"\.\[serve\]"):
        serve(weights=MODEL, port=0)
