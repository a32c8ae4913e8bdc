"""HLS and HTTPS, against loopback servers that the tests start."""

import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from clips import create_texture, decode_frames, draw_scene, run_predict, write_clip
from media_servers import serve_callback, serve_directory

from yolight import UserError
from yolight.video.reader import read_frames
from yolight.video.sources import Source, find_sources

FRAME_COUNT = 30


@pytest.fixture(scope="module")
def certificate_directory(tmp_path_factory):
    """`ca.pem`, `server.pem` that it signed for 127.0.0.1, and the unrelated `other.pem`."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is needed to create certificates")
    directory = tmp_path_factory.mktemp("certificates")
    ca_options = "-addext keyUsage=keyCertSign"
    server_options = (
        "-CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    for name, options in (("ca", ca_options), ("other", ca_options), ("server", server_options)):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
            f"-subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        )
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory


def write_video(path, **hls_options):
    def set_gop_size(stream):
        stream.codec_context.gop_size = 10

    frames = [np.roll(create_texture(cell_size=4), index, axis=1) for index in range(FRAME_COUNT)]
    options = {"hls_time": "0.4", **hls_options} if path.suffix == ".m3u8" else {}
    return write_clip(path, frames, configure=set_gop_size, options=options)


@pytest.mark.parametrize(
    ("url_path", "hls_options"),
    [
        ("a.mp4", {}),
        ("a.m3u8", {}),
        ("redirect/a.m3u8", {"hls_segment_type": "fmp4"}),
        ("a.m3u8", {"hls_flags": "single_file"}),
        ("a.m3u8", {"hls_key_info_file": "key_info"}),
    ],
    ids=["file", "hls", "redirected-fmp4", "byte-ranges", "aes-128"],
)
def test_https_video_equals_the_local_file(
    tmp_path, monkeypatch, certificate_directory, url_path, hls_options
):
    (tmp_path / "key").write_bytes(bytes(range(16)))
    Path("key_info").write_text(f"key\n{tmp_path / 'key'}\n")
    write_video(tmp_path / Path(url_path).name, **hls_options)
    expected = [pixels for _, pixels in read_frames(write_video(tmp_path / "reference.mp4"))]
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_directory / "ca.pem"))
    with serve_directory(tmp_path, certificate_directory / "server.pem") as url:
        frames = [pixels for _, pixels in read_frames(f"{url}/{url_path}")]
    np.testing.assert_array_equal(frames, expected)


@pytest.mark.parametrize(("name", "protocol"), [("a.mp4", "https"), ("a.m3u8", "hls")])
def test_untrusted_certificate_is_rejected(
    tmp_path, monkeypatch, certificate_directory, name, protocol
):
    write_video(tmp_path / name)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_directory / "other.pem"))
    with serve_directory(tmp_path, certificate_directory / "server.pem") as url:
        with pytest.raises(UserError, match=r"certificate is not trusted.*SSL_CERT_FILE"):
            find_sources(f"{url}/{name}")
        # The decoder's own connections are verified too.
        source = Source(f"{url}/{name}", Path("stream.mp4"), protocol=protocol)
        monkeypatch.setattr("yolight.video.reader.find_single_video", lambda _: source)
        with pytest.raises(UserError, match="cannot be read"):
            list(read_frames(url))


def test_remote_playlist_cannot_name_a_local_file(tmp_path):
    playlist_path = write_video(tmp_path / "a.m3u8")
    local_url = (tmp_path / "a0.ts").as_uri()
    playlist_path.write_text(playlist_path.read_text().replace("a0.ts", local_url))
    with serve_directory(tmp_path) as url, pytest.raises(UserError, match="not an HTTP URL"):
        list(read_frames(f"{url}/a.m3u8"))


def test_missing_hls_segment_is_an_error(tmp_path):
    write_video(tmp_path / "a.m3u8")
    (tmp_path / "a2.ts").unlink()
    with serve_directory(tmp_path) as url, pytest.raises(UserError, match="HTTP status 404"):
        list(read_frames(f"{url}/a.m3u8"))


def test_bursty_live_hls_loses_no_frames(tmp_path):
    def set_gop_size(stream):
        stream.codec_context.gop_size = 25

    options = {"hls_time": "1", "hls_list_size": "0"}
    write_clip(tmp_path / "a.m3u8", [draw_scene()] * 100, configure=set_gop_size, options=options)
    playlist = (tmp_path / "a.m3u8").read_text()
    segment_request_times = []

    def handle_request(handler):
        if handler.path.endswith(".ts"):
            segment_request_times.append(time.monotonic())
            handler.send_content((tmp_path / Path(handler.path).name).read_bytes())
        elif segment_request_times and time.monotonic() - segment_request_times[0] > 1:
            handler.send_content(playlist.encode())
        else:
            handler.send_content("#EXTINF".join(playlist.split("#EXTINF")[:3]).encode())

    with serve_callback(handle_request) as url:
        run_predict(f"{url}/a.m3u8")
    times = [frame.time for frame in decode_frames("predictions/stream.mp4")]
    assert np.diff(times) == pytest.approx([0.04] * 99)
