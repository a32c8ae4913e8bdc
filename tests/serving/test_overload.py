"""A full queue, slow clients and failures leave the server available."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from select import select

from servers import (
    TIMEOUT_SECONDS,
    GatedRuntime,
    encode_squares,
    read_reply,
    serve_detector,
    wait_until,
)

from yolight import Detector
from yolight.serving.server import MAX_HEADER_BYTES, open_listener

BODY = encode_squares(500, "JPEG")


def test_full_queue_gets_503_and_accepted_requests_finish(detector):
    runtime = GatedRuntime(detector.runtime)
    with serve_detector(Detector(runtime), queue_size=3) as client, ThreadPoolExecutor(3) as pool:
        late_upload = client.start_upload(f"Content-Length: {len(BODY)}", BODY[:10])
        accepted = [pool.submit(client.post_image, BODY) for _ in range(3)]
        wait_until(lambda: client.get_json("/health")["queue_length"] == 3)

        refused = client.post_image(BODY)
        with late_upload:
            late_upload.sendall(BODY[10:])
            late_status = read_reply(late_upload).status
        runtime.gate.set()

        assert (refused.status, refused.headers["Retry-After"], late_status) == (503, "1", 503)
        assert [future.result().status for future in accepted] == [200] * 3
        assert client.post_image(BODY).status == 200


def test_oversized_body_is_refused_before_it_ends(client):
    with client.start_upload("Content-Length: 100001") as connection:
        assert read_reply(connection).status == 413
    chunk = b"%x\r\n%s\r\n" % (60_000, bytes(60_000))
    with client.start_upload("Transfer-Encoding: chunked", 2 * chunk) as connection:
        assert read_reply(connection).status == 413


def test_chunked_body_within_the_limit_is_accepted(client):
    assert client.post_image(iter([BODY[:100], BODY[100:]])).json == client.post_image(BODY).json


def test_stalled_and_abandoned_uploads_hold_no_queue_slot(detector, caplog):
    with serve_detector(detector, queue_size=1) as client:
        with ExitStack() as connections:
            for _ in range(20):
                connections.enter_context(client.start_upload("Content-Length: 1000", b"x"))
            assert client.post_image(BODY).status == 200
        assert client.post_image(BODY).status == 200
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_largest_upload_is_evicted_when_the_upload_buffer_is_full(detector):
    with (
        serve_detector(detector, queue_size=1, max_body_mb=0.05) as client,
        client.start_upload("Content-Length: 50000", bytes(49_999)) as stalled,
    ):
        assert client.get_json("/health")["queue_length"] == 0
        assert client.post_image(BODY).status == 200
        assert read_reply(stalled).status == 503


def test_stalled_connections_time_out(detector):
    with (
        serve_detector(detector, upload_timeout=1) as client,
        client.start_upload("Content-Length: 1000", b"x") as stalled_body,
        client.open_connection() as stalled_headers,
        client.open_connection() as idle,
    ):
        stalled_headers.sendall(b"POST /predict HTTP/1.1\r\n")
        assert read_reply(stalled_body).status == 408
        assert stalled_headers.recv(1) == idle.recv(1) == b""


def test_slow_inference_does_not_count_towards_the_upload_timeout(detector):
    runtime = GatedRuntime(detector.runtime)
    with (
        serve_detector(Detector(runtime), upload_timeout=1) as client,
        client.start_upload(f"Content-Length: {len(BODY)}", BODY) as connection,
        client.open_connection() as idle,
    ):
        assert idle.recv(1) == b""  # the timeout has passed
        runtime.gate.set()
        assert read_reply(connection).status == 200


def test_oversized_headers_are_refused(client):
    with client.open_connection() as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nX-Padding: ")
        with suppress(ConnectionError):
            for _ in range(16):
                connection.sendall(b"x" * MAX_HEADER_BYTES)
        assert select([connection], [], [], TIMEOUT_SECONDS / 4)[0]
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_runtime_failure_gets_500_and_releases_the_queue_slot(detector):
    runtime = GatedRuntime(detector.runtime, batch_size=4)
    runtime.runtime = lambda *_: 1 / 0
    runtime.gate.set()
    with serve_detector(Detector(runtime), queue_size=1) as client:
        with (
            client.start_upload(f"Content-Length: {len(BODY)}", BODY) as connection,
            HTTPResponse(connection) as response,
        ):
            response.begin()
            assert response.status == 500
        runtime.runtime = detector.runtime
        assert client.post_image(BODY).status == 200


def test_connections_have_nagles_algorithm_disabled():
    with (
        open_listener("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
