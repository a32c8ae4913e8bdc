"""HTTP servers on loopback that serve images, videos and live streams to the video tests."""

import functools
import io
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

from clips import draw_scene
from PIL import Image


def encode_jpeg(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=95)
    return buffer.getvalue()


@contextmanager
def run_server(server):
    """Run `server` on a thread, and yield its port."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def serve_callback(handle_request):
    """Yield the URL of a server that calls `handle_request(handler)` for each request."""

    class CallbackHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                handle_request(self)

        def log_message(self, *arguments):
            pass

        def start_response(self, content_type="application/octet-stream", content_length=None):
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            if content_length is not None:
                self.send_header("Content-Length", str(content_length))
            self.end_headers()

        def send_content(self, content):
            self.start_response(content_length=len(content))
            self.wfile.write(content)

        def stream_motion_jpeg(self, frame_indices, frame_rate):
            self.start_response("multipart/x-mixed-replace;boundary=frame")
            for index in frame_indices:
                content = encode_jpeg(draw_scene(red=(8 + index % 16, 8)))
                headers = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(content)}"
                self.wfile.write(headers.encode() + b"\r\n\r\n" + content + b"\r\n")
                time.sleep(1 / frame_rate)

    with run_server(ThreadingHTTPServer(("127.0.0.1", 0), CallbackHandler)) as port:
        yield f"http://127.0.0.1:{port}"


class FileHandler(SimpleHTTPRequestHandler):
    """Serves a directory, and redirects `/redirect/PATH` to `/PATH`."""

    def do_GET(self):
        if self.path.startswith("/redirect/"):
            self.send_response(302)
            self.send_header("Location", self.path.removeprefix("/redirect"))
            self.end_headers()
        else:
            with suppress(OSError):
                super().do_GET()

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_directory(directory, certificate_path=None):
    """Yield the URL of `directory`: HTTPS with a `certificate_path`, and otherwise HTTP."""
    handler_class = functools.partial(FileHandler, directory=directory)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler_class)
    if certificate_path:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate_path, certificate_path.with_suffix(".key"))
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with run_server(server) as port:
        yield f"http{'s' if certificate_path else ''}://127.0.0.1:{port}"
