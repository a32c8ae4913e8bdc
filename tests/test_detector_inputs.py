"""The input types and per-call options of `Detector`."""

import io
import pickle

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from stored_models import FORMAT1_EXPORT, YOLO
from support import draw_squares

from yolight import Detector, UserError
from yolight.inference.runtimes.torch_runtime import TorchRuntime

PIXELS = draw_squares(100)[0]
TENSOR = torch.from_numpy(PIXELS).permute(2, 0, 1)
PNG_BYTES = cv2.imencode(".png", PIXELS[..., ::-1])[1].tobytes()


@pytest.fixture(scope="module", params=["onnx", "torch"])
def detector(request):
    """The ONNX runtime runs images one by one, and the torch runtime in batches."""
    return (
        Detector.load(FORMAT1_EXPORT) if request.param == "onnx" else Detector(TorchRuntime(YOLO))
    )


def assert_equal_detections(actual, expected):
    assert actual.labels.tolist() == expected.labels.tolist() != []
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-3)
    np.testing.assert_allclose(actual.class_scores, expected.class_scores, atol=1e-5)


def test_bytes_and_tensors_match_array(detector):
    images = [PNG_BYTES, bytearray(PNG_BYTES), memoryview(PNG_BYTES)]
    images += [TENSOR, TENSOR.permute(1, 2, 0), (TENSOR / 255).requires_grad_()]
    for image in images:
        assert_equal_detections(detector(image), detector(PIXELS))


def test_batch_axis_gives_one_result_per_image(detector):
    batch = np.stack([draw_squares(seed)[0] for seed in (100, 101, 102)])
    for images in (batch, torch.from_numpy(batch).permute(0, 3, 1, 2) / 255):
        for actual, pixels in zip(detector(images), batch, strict=True):
            assert_equal_detections(actual, detector(pixels))
    assert len(detector(batch[:1])) == 1 and detector(batch[:0]) == []


def test_bgr_order_applies_to_arrays_and_tensors_only(detector, tmp_path):
    path, frame = tmp_path / "image.png", PIXELS[..., ::-1]
    path.write_bytes(PNG_BYTES)
    expected = detector(PIXELS)
    bgr_detector = pickle.loads(pickle.dumps(detector.with_settings(channel_order="bgr")))
    images = [frame, cv2.imread(path), TENSOR.flip(0), path, PNG_BYTES, Image.fromarray(PIXELS)]
    for actual in [*map(bgr_detector, images), *bgr_detector(images, threshold=0.3)]:
        assert_equal_detections(actual, expected)
    assert_equal_detections(detector(frame, channel_order="bgr"), expected)
    assert_equal_detections(bgr_detector.detect_pixels(PIXELS, (96, 64)), expected)
    assert expected.draw(frame, channel_order="bgr") == expected.draw(PIXELS)


def test_encoded_bytes_follow_exif_orientation(detector):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(buffer, "PNG", exif=exif)
    assert_equal_detections(detector(buffer.getvalue()), detector(PIXELS))


def test_call_options_apply_to_that_call_only(detector):
    default, unfiltered = detector(PIXELS), detector(PIXELS, threshold=0.002)
    assert len(unfiltered) > len(default) and unfiltered.scores.min() >= 0.002
    expected = unfiltered[unfiltered.labels == "red"]
    assert_equal_detections(detector(PIXELS, threshold=0.002, classes="red"), expected)
    assert_equal_detections(detector([PIXELS], threshold=0.002, classes=["red"])[0], expected)
    assert len(detector(PIXELS, classes=[])) == 0
    assert_equal_detections(detector(PIXELS), default)


def test_partial_threshold_mapping_keeps_detector_thresholds(detector):
    strict_detector = detector.with_settings(threshold=np.float32(1))
    assert strict_detector(PIXELS, threshold={"red": 0.3}).labels.tolist() == ["red"]


@pytest.mark.parametrize(
    "size", [np.int64(64), np.array(64), np.array([64, 64]), [np.int32(64)] * 2]
)
def test_image_size_accepts_numpy_integers(size):
    image_size = Detector.load(FORMAT1_EXPORT, image_size=size, threads=np.int64(1)).image_size
    assert image_size == (64, 64) and {type(side) for side in image_size} == {int}


def test_invalid_input_names_the_cause(detector):
    cases = [
        (b"not an image", {}, "cannot be read as an image"),
        (TENSOR.float(), {}, "values from 0 to 1"),
        (TENSOR * torch.nan, {}, "values from 0 to 1"),
        (TENSOR[0], {}, r"shape \[3, height, width\]"),
        (TENSOR.long(), {}, "uint8"),
        (None, {}, "uint8"),
        (PIXELS, {"threshold": 50}, "threshold=50"),
        (PIXELS, {"threshold": "0.5"}, "threshold='0.5'"),
        (PIXELS, {"threshold": {"rad": 0.5}}, "Did you mean 'red'"),
        (PIXELS, {"classes": [0]}, "0 is not a class name"),
        ([PIXELS], {"classes": "re"}, "'re' is not a class name"),
        (PIXELS, {"channel_order": "rgba"}, "channel_order='rgba'"),
    ]
    for image, options, message in cases:
        with pytest.raises(UserError, match=message):
            detector(image, **options)
    for size in (0, 31, 64.5, "64", (64, 64, 3)):
        with pytest.raises(UserError, match="image_size="):
            detector.with_settings(image_size=size)
    with pytest.raises(UserError, match="iterable of images"):
        next(detector.stream("image.png"))
