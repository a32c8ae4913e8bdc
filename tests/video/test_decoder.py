import socketserver

import av
import numpy as np
import pytest
from clips import (
    decode_frames,
    draw_panning_frames,
    draw_scene,
    read_detection_rows,
    read_summary,
    run_predict,
    write_clip,
)
from media_servers import run_server, serve_callback

from yolight import UserError
from yolight.video.reader import read_frames


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
@pytest.mark.parametrize("has_content_length", [True, False])
def test_recording_url_yields_every_frame_once(tmp_path, name, has_content_length):
    content = write_clip(tmp_path / name, [draw_scene()] * 60).read_bytes()

    def handle_request(handler):
        handler.start_response(content_length=len(content) if has_content_length else None)
        handler.wfile.write(content)

    with serve_callback(handle_request) as url:
        run_predict(f"{url}/{name}")
    assert len(decode_frames("predictions/stream.mp4")) == 60 and read_summary()["total"] == 2


def test_rtsp_tries_tcp_and_then_udp():
    transports = []
    description = (
        "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
        "m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
    )

    class RtspHandler(socketserver.StreamRequestHandler):
        """Describes one stream, and supports no transport for it."""

        def handle(self):
            while request_line := self.rfile.readline().decode():
                header_lines = iter(lambda: self.rfile.readline().decode().strip(), "")
                headers = dict(line.split(": ", 1) for line in header_lines)
                status, body = "200 OK", description * request_line.startswith("DESCRIBE")
                if request_line.startswith("SETUP"):
                    transports.append(headers["Transport"].split(";")[0])
                    status = "461 Unsupported Transport"
                head = f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}\r\n"
                self.wfile.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())

    with (
        run_server(socketserver.ThreadingTCPServer(("127.0.0.1", 0), RtspHandler)) as port,
        pytest.raises(UserError, match="cannot be read"),
    ):
        list(read_frames(f"rtsp://127.0.0.1:{port}/camera"))
    assert transports[:2] == ["RTP/AVP/TCP", "RTP/AVP/UDP"]


def test_out_of_order_timestamps_give_evenly_spaced_frames(tmp_path):
    clip = write_clip(tmp_path / "b.avi", draw_panning_frames(30))
    times = [frame_time for frame_time, _ in read_frames(clip)]
    assert np.diff(times) == pytest.approx([0.04] * 29)


def test_corrupt_packet_loses_one_frame_and_is_reported(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", draw_panning_frames(30))
    with av.open(str(clip)) as container:
        packet = min(list(container.demux())[10:20], key=lambda packet: packet.size)
    content = bytearray(clip.read_bytes())
    content[packet.pos : packet.pos + 4] = b"\x7f\xff\xff\xff"
    clip.write_bytes(content)
    run_predict(clip)
    assert len(decode_frames("predictions/a.mp4")) == 29
    assert read_summary()["notes"] == {str(clip): ["Corrupt packets skipped: 1"]}


def test_invalid_utf8_title_and_odd_dimensions_are_accepted(tmp_path):
    def configure_stream(stream):
        stream.container.metadata["title"] = "cafe"
        stream.codec_context.pix_fmt = "yuv444p"

    clip = write_clip(tmp_path / "a.avi", [draw_scene()[:63, :95]] * 3, configure=configure_stream)
    clip.write_bytes(clip.read_bytes().replace(b"cafe", b"caf\xe9"))
    run_predict(clip)
    assert [(row["width"], row["height"]) for row in read_detection_rows()] == [(95, 63)] * 3
