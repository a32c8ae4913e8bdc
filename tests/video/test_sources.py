import traceback
from pathlib import Path

import pytest
from clips import draw_scene, read_detection_rows, run_predict, write_clip
from media_servers import encode_jpeg, serve_callback, serve_directory
from PIL import Image

from yolight import UserError
from yolight.video.sources import find_sources, redact_urls

SECRET = "k7Qx92LmZp41"


def test_image_url_is_read_as_an_image_without_leaking_the_password():
    def handle_request(handler):
        if handler.headers["Authorization"] == "Basic bWU6c2VjcmV0":
            handler.send_content(encode_jpeg(draw_scene()))

    with serve_callback(handle_request) as url:
        result = run_predict(url.replace("//", "//me:secret@") + "/snapshot?token=secret")
    assert result.counts == {"blue": 1, "red": 1}
    assert read_detection_rows()[0]["source"] == f"{url}/..."
    assert Image.open("predictions/picture.jpg").size == (96, 64)
    assert not any(b"secret" in file.read_bytes() for file in Path("predictions").iterdir())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"rtmp://host/live/{SECRET}", "rtmp://host/..."),
        (f"RTSP://me:{SECRET}@host:554/a", "RTSP://host:554/..."),
        (f"rtsp://me:a@ {SECRET}@[::1]:554", "rtsp://[::1]:554/..."),
        (f"rtsp://me:1/{SECRET}@host/a", "rtsp://..."),
        (f"https://host/a@{SECRET}", "https://..."),
        (f"srt://host:9000?passphrase={SECRET}", "srt://host:9000/..."),
        (f"https://host#{SECRET}", "https://host/..."),
        (f"rtmp://host;key={SECRET}", "rtmp://..."),
        (f"cannot read 'source=rtsp:/host/{SECRET}'", "cannot read 'source=rtsp:/host/..."),
        ("C:/videos/a: b.mp4", "C:/videos/a: b.mp4"),
    ],
)
def test_redact_urls_keeps_only_scheme_and_host(text, expected):
    assert redact_urls(text) == expected


def test_url_secret_reaches_no_output_log_or_traceback(tmp_path, caplog):
    write_clip(tmp_path / SECRET / f"{SECRET}.ts", [draw_scene()] * 5)
    with serve_directory(tmp_path) as url:
        directory_url = f"{url.replace('//', f'//me:{SECRET}@')}/{SECRET}"
        result = run_predict(f"{directory_url}/{SECRET}.ts?key={SECRET}", formats=["csv", "coco"])
        texts = [repr(result), repr(find_sources(f"{directory_url}/{SECRET}.ts"))]
        for source in (f"{directory_url}/missing.ts", directory_url.replace("//", "/")):
            with pytest.raises(UserError) as failure:
                run_predict(source, out="failed")
            texts += traceback.format_exception(failure.value)
    for path in Path().rglob("*"):
        texts += [str(path), path.read_text("latin-1") if path.is_file() else ""]
    assert result.counts == {"blue": 1, "red": 1}
    assert not [text for text in (*texts, caplog.text) if SECRET in text]
