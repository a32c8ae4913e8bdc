"""What the endpoints answer to valid and invalid requests."""

import io
import json
import random
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image
from servers import MODEL, encode_image, encode_squares, serve_detector
from stored_models import assert_same_boxes
from support import draw_squares

import yolight
from yolight.serving.schemas import Prediction


def get_labels(reply):
    return {detection["label"] for detection in reply.json["detections"]}


def create_png_header(width, height):
    """Return a PNG that declares this size, with the pixel data of a 1x1 image."""
    png = encode_image(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def encode_tiff(shape):
    pixels, buffer = np.zeros(shape, np.float32), io.BytesIO()
    options = {"photometric": "minisblack", "planarconfig": "contig", "compression": "zlib"}
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


def test_response_equals_the_row_of_detections_jsonl(client, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = Image.fromarray(draw_squares(500)[0])
    bodies = {
        "plain.png": encode_image(image),
        "large.jpg": encode_image(image.resize((960, 640)), "JPEG"),
        "rotated.jpg": encode_image(image.rotate(90, expand=True), "JPEG", exif=exif),
    }
    (tmp_path / "images").mkdir()
    for name, body in bodies.items():
        (tmp_path / "images" / name).write_bytes(body)
    yolight.predict(source=tmp_path / "images", weights=MODEL, draw="none", out=tmp_path / "out")

    rows = list(map(json.loads, (tmp_path / "out/detections.jsonl").read_text().splitlines()))
    assert len(rows) == len(bodies)
    for row in rows:
        name = next(name for name in bodies if row["source"].endswith(name))
        reply = client.post_image(bodies[name], f"name={name}")
        assert row["detections"] and reply.json == row | {"source": name}
        assert Prediction(**reply.json).model_dump(mode="json") == reply.json


@pytest.mark.parametrize("image_format", ["JPEG", "WEBP", "TIFF", "BMP"])
def test_boxes_match_the_ground_truth_whatever_the_content_type(client, image_format):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}  # curl's default
    reply = client.post_image(encode_squares(500, image_format), headers=headers)
    boxes = [detection["box"] for detection in reply.json["detections"]]
    assert_same_boxes(boxes, np.array([box for _, *box in draw_squares(500)[1]]), tolerance=6)


def test_threshold_and_classes_apply_to_one_request_only(client):
    body = encode_squares(500)
    default_reply = client.post_image(body)
    assert get_labels(client.post_image(body, "classes=red")) == {"red"}
    assert get_labels(client.post_image(body, "classes=red&classes=blue")) == {"red", "blue"}
    assert get_labels(client.post_image(body, "threshold=1")) == set()
    assert len(client.post_image(body, "threshold=0").json["detections"]) > 2
    assert client.post_image(body).json == default_reply.json


def test_request_classes_override_the_server_classes(detector):
    with serve_detector(detector, classes=["blue"]) as client:
        assert get_labels(client.post_image(encode_squares(500))) == {"blue"}
        assert get_labels(client.post_image(encode_squares(500), "classes=red")) == {"red"}
        assert client.get_json("/model")["default_classes"] == ["blue"]


def test_concurrent_clients_get_the_result_of_their_image(client, detector):
    bodies = [encode_squares(seed) for seed in range(64)]
    with ThreadPoolExecutor(32) as executor:
        replies = list(executor.map(client.post_image, bodies))
    expected = [detector(body).to_list() for body in bodies]
    assert [reply.json["detections"] for reply in replies] == expected


def test_health_model_and_openapi_describe_the_server(client):
    assert client.get_json("/health") == {"status": "ok", "queue_length": 0}
    model = client.get_json("/model")
    assert model["classes"] == ["blue", "red"] == list(model["thresholds"])
    assert model["limits"]["max_megapixels"] == 1
    paths = client.get_json("/openapi.json")["paths"]
    assert set(paths) == {"/predict", "/health", "/model"}
    assert {"200", "400", "413", "415", "503"} <= set(paths["/predict"]["post"]["responses"])


@pytest.mark.parametrize(
    ("query", "expected_text"),
    [
        ("threshold=30", "threshold=30"),
        ("threshold=nan", "threshold=nan"),
        ("treshold=0.5", "treshold"),
        ("classes=rde", "Did you mean 'red'"),
    ],
)
def test_invalid_query_gets_422(client, query, expected_text):
    reply = client.post_image(encode_squares(500), query)
    assert reply.status == 422 and expected_text in reply.json["detail"]


INVALID_BODIES = {
    "empty": (b"", 400, "is empty"),
    "truncated": (encode_squares(500)[:2000], 400, "cannot be read"),
    "corrupt TIFF": (b"II*\0" + bytes(20), 400, "corrupt"),
    "text": (b"not an image", 415, "format is unknown"),
    "file path": (bytes(MODEL.parent / "image.png"), 415, "format is unknown"),
    "large body": (bytes(5_000_000), 413, "max_body_mb=0.1"),
    "large PNG": (create_png_header(1001, 1000), 413, "max_megapixels=1"),
    "PNG over Pillow's limit": (create_png_header(60_000, 60_000), 413, "max_megapixels=1"),
    "large JPEG": (encode_image(Image.new("L", (1001, 1000)), "JPEG")[:-2], 413, "max_megapixels"),
    "TIFF with many bands": (encode_tiff((300, 300, 50)), 413, "max_megapixels=1"),
}


@pytest.mark.parametrize("case", INVALID_BODIES)
def test_invalid_body_is_refused_and_the_server_continues(client, case):
    body, expected_status, expected_text = INVALID_BODIES[case]
    reply = client.post_image(body)
    assert reply.status == expected_status and expected_text in reply.json["detail"]
    assert client.post_image(encode_squares(500)).status == 200


def test_input_exactly_at_the_limits_is_accepted(client):
    body = encode_image(Image.new("L", (1000, 1000)))
    assert client.post_image(body.ljust(100_000, b"\0")).status == 200
    assert client.post_image(body.ljust(100_001, b"\0")).status == 413


def test_multipart_form_gets_the_command_to_use(client):
    reply = client.post_image(b"--x", headers={"Content-Type": "multipart/form-data; boundary=x"})
    assert reply.status == 415 and "--data-binary" in reply.json["detail"]


@pytest.mark.filterwarnings("ignore")  # the decoders warn about corrupt metadata
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP"])
def test_randomly_corrupted_header_never_causes_a_server_error(client, image_format):
    generator, original = random.Random(0), encode_squares(500, image_format)
    for _ in range(30):
        body = bytearray(original)
        for index in generator.sample(range(200), 3):
            body[index] = generator.randrange(256)
        assert client.post_image(bytes(body)).status in (200, 400, 413, 415)
