"""Runs an application under uvicorn."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from yolight.errors import UserError, require

MAX_PORT = 65_535
MAX_HEADER_BYTES = 65_536
SHUTDOWN_TIMEOUT_SECONDS = 8  # `docker stop` sends SIGKILL after 10
SIGNAL_POLL_SECONDS = 0.2  # on Windows, Ctrl-C does not interrupt a wait without a timeout


class HeaderLimitProtocol(HttpToolsProtocol):
    """Adds what uvicorn lacks: a timeout and a size limit for a request's headers.

    The timeout also ends the upload of a body that has already been refused.
    """

    header_timeout: float  # seconds; `create_server` sets it in a subclass
    _header_timer: asyncio.TimerHandle
    _header_byte_count: int | None = None  # None outside a request's headers

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_header_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._header_byte_count is not None:
            self._header_byte_count += len(data)
        super().data_received(data)
        if (self._header_byte_count or 0) > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request headers exceed {MAX_HEADER_BYTES} bytes.")

    def on_message_begin(self) -> None:
        self._header_byte_count = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_byte_count = None
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._header_timer.cancel()
        if not self.transport.is_closing():
            self._start_header_timer()

    def _start_header_timer(self) -> None:
        self._header_timer = self.loop.call_later(self.header_timeout, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.abort()


def open_listener(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket. Port 0 selects a free port."""
    require(host, "host is empty. Use host=127.0.0.1, or host=0.0.0.0 for every interface.")
    require(0 <= port <= MAX_PORT, f"port={port} must be between 0 and {MAX_PORT}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(
            f"Cannot listen on host={host} port={port}: {error.strerror}. "
            "Choose another host or port."
        ) from error
    # Connections inherit it. Without it, a response's body waits for the ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def get_url(listener: socket.socket) -> str:
    """Return the base URL of a listening socket."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: FastAPI, header_timeout: float) -> uvicorn.Server:
    """Return a server for `app`. `run_server` starts it.

    Args:
        app: The application.
        header_timeout: The seconds after which a connection with no complete headers is closed.
    """
    protocol = type("Protocol", (HeaderLimitProtocol,), {"header_timeout": header_timeout})
    config = uvicorn.Config(
        app,
        http=protocol,
        ws="none",
        log_config=None,  # leaves the process's logging as it is; errors go to stderr
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)


def run_server(server: uvicorn.Server, listener: socket.socket) -> None:
    """Serve until this thread is interrupted, then finish the requests in progress.

    The event loop has its own thread, because the caller's may already run one, as in a notebook.
    """
    with ThreadPoolExecutor(1, "yolight-server") as executor:
        future = executor.submit(server.run, [listener])
        try:
            while not wait([future], SIGNAL_POLL_SECONDS).done:
                pass
        finally:
            server.should_exit = True
    future.result()
