import pytest
from servers import MODEL, serve_detector

from yolight import Detector


@pytest.fixture(scope="session")
def detector():
    return Detector.load(MODEL, threads=1)


@pytest.fixture(scope="module")
def client(detector):
    with serve_detector(detector, max_body_mb=0.1, max_megapixels=1) as client:
        yield client
