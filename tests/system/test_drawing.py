import shutil
import subprocess

import numpy as np
import pytest

from yolight.system.drawing import (
    WHITE,
    blur_boxes,
    draw_boxes,
    draw_outline,
    get_class_colour,
    render_text,
)


def test_blurring_removes_detail_inside_a_box_only():
    noise = np.random.default_rng(0).integers(0, 255, (100, 100, 3), np.uint8)
    boxes = np.array([[0, 0, 50, 50], [-90, -90, -50, -50], [200, 0, 300, 99]], np.float32)
    blurred = blur_boxes(noise.copy(), boxes)
    assert blurred[:50, :50].std() < 10 and (blurred[70:] == noise[70:]).all()


def test_caption_does_not_cover_another_object():
    boxes = np.array([[20, 50, 50, 80], [20, 25, 50, 48]], np.float32)
    drawn = draw_boxes(np.zeros((120, 200, 3), np.uint8), boxes, [WHITE] * 2, ["a long name"])
    assert not drawn[31:43, 27:43].any() and drawn[83:92, 55:65].any()


def test_drawing_on_a_tiny_image_succeeds():
    pixels = np.zeros((3, 3, 3), np.uint8)
    draw_boxes(
        pixels, np.array([[0, 0, 2, 2]], np.float32), [get_class_colour(40)], ["a long name"]
    )
    assert draw_outline(pixels, np.array([[-50, 1], [900, 1]]), "12 down, 3 up").any()


@pytest.mark.parametrize(
    ("language", "words"), [("ru", "да но"), ("zh-cn", "口罩 人脸"), ("ar", "قناع مقعد")]
)
def test_non_latin_names_render_without_missing_glyphs(language, words):
    if not (shutil.which("fc-list") and subprocess.check_output(["fc-list", f":lang={language}"])):
        pytest.skip(f"no font for {language} is installed")
    first, second = (render_text(f"{word} 90%", WHITE, 16) for word in words.split())
    assert first.shape != second.shape or (first != second).any()
