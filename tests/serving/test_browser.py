"""The front page and the OpenAPI page, in headless Chromium."""

import base64
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image
from selenium import webdriver
from selenium.webdriver.common.by import By
from servers import HOST, GatedRuntime, encode_image, encode_squares, serve_detector, wait_until
from stored_models import assert_same_boxes
from support import draw_squares

from yolight import Detector

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
DRIVER = shutil.which("chromedriver")
BROWSER_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
    "--window-size=1200,900",
]
CLASSES = ("<img src=x onerror=document.title='parsed'>", "<b>red</b> &amp; 猫")
DROP_SCRIPT = """
const dataTransfer = new DataTransfer();
const bytes = Uint8Array.from(atob(arguments[0]), (character) => character.charCodeAt(0));
dataTransfer.items.add(new File([bytes], arguments[1]));
document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""

pytestmark = pytest.mark.skipif(
    not (BROWSER and DRIVER), reason="chromium and chromedriver are not on PATH"
)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in BROWSER_FLAGS + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


@pytest.fixture(scope="module")
def base_url(detector):
    runtime = GatedRuntime(detector.runtime)
    runtime.gate.set()
    thresholds = dict(zip(CLASSES, detector.thresholds.values(), strict=True))
    runtime.metadata = replace(runtime.metadata, classes=CLASSES, thresholds=thresholds)
    with serve_detector(Detector(runtime)) as client:
        yield f"http://{HOST}:{client.port}/"


def find_all(browser, selector):
    return browser.find_elements(By.CSS_SELECTOR, selector)


def wait_for_status(browser, text):
    wait_until(lambda: text in browser.find_element(By.ID, "status").text)


def drop_file(browser, body, name):
    browser.execute_script(DROP_SCRIPT, base64.b64encode(body).decode(), name)


def test_front_page_draws_boxes_on_a_dropped_image(browser, base_url, tmp_path):
    pixels, objects = draw_squares(500)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    body = encode_image(Image.fromarray(np.rot90(pixels)), "JPEG", exif=exif, quality=95)
    browser.get(base_url)
    drop_file(browser, body, "<i>a&b.jpg")
    wait_for_status(browser, "2 objects in <i>a&b.jpg (96 × 64).")  # noqa: RUF001

    image = browser.find_element(By.ID, "image")
    assert (image.get_property("naturalWidth"), image.get_property("naturalHeight")) == (96, 64)
    origin, scale = np.array([image.rect["x"], image.rect["y"]] * 2), 96 / image.rect["width"]
    rects = [box.rect for box in find_all(browser, ".box")]
    corners = [[r["x"], r["y"], r["x"] + r["width"], r["y"] + r["height"]] for r in rects]
    assert_same_boxes(
        (corners - origin) * scale, np.array([box for _, *box in objects]), tolerance=6
    )
    assert {cell.text for cell in find_all(browser, "td:first-child")} == set(CLASSES)
    assert {span.text.rpartition(" ")[0] for span in find_all(browser, ".box span")} == set(CLASSES)
    assert not find_all(browser, "#boxes img, #rows img, b, i")

    browser.find_element(By.ID, "threshold").send_keys("1\t")
    wait_for_status(browser, "0 objects")
    browser.find_element(By.ID, "threshold").clear()
    (tmp_path / "scan.tif").write_bytes(encode_squares(500, "TIFF"))
    browser.find_element(By.ID, "file").send_keys(str(tmp_path / "scan.tif"))
    wait_for_status(browser, "cannot display")
    assert [box.is_displayed() for box in find_all(browser, ".box")] == [True, True]

    drop_file(browser, b"not an image", "notes.txt")
    wait_for_status(browser, "format is unknown")
    assert not browser.find_element(By.ID, "result").is_displayed()


def test_openapi_page_loads_only_from_the_server(browser, base_url):
    browser.get(f"{base_url}docs")
    wait_until(lambda: find_all(browser, ".opblock-summary-path"))
    paths = [item.get_attribute("data-path") for item in find_all(browser, ".opblock-summary-path")]
    assert paths == ["/predict", "/health", "/model"]
    urls = browser.execute_script(
        "return performance.getEntriesByType('resource').map((entry) => entry.name)"
    )
    assert urls and all(url.startswith(base_url) for url in urls)
