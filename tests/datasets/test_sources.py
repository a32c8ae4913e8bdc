import json
from pathlib import Path

import pytest
from dataset_files import BOX, write_voc_dataset
from support import create_voc_xml, run_cli, write_file, write_image

from yolight import inspect


def test_kaggle_call_matches_the_client_signature_and_offline_error_names_the_fix(
    tmp_path, monkeypatch
):
    from unittest.mock import create_autospec

    import kagglehub

    write_image(tmp_path / "images" / "m0.png")
    write_file(tmp_path / "annotations" / "m0.xml", create_voc_xml(("with_mask", *BOX)))
    download_mock = create_autospec(kagglehub.dataset_download, return_value=str(tmp_path))
    monkeypatch.setattr(kagglehub, "dataset_download", download_mock)
    run_cli("inspect", "data=face_mask", "out=inspection")
    download_mock.assert_called_once_with("andrewmvd/face-mask-detection/versions/1")
    assert json.loads(Path("inspection/inspect.json").read_text())["boxes"] == {"with_mask": 1}
    download_mock.side_effect = ConnectionError
    with pytest.raises(
        SystemExit, match=r"kaggle.com/datasets/andrewmvd/face-mask-detection.*data.root="
    ):
        run_cli("train", "data=face_mask")


def test_cached_kaggle_dataset_needs_no_network(tmp_path, monkeypatch):
    from kagglehub.cache import Cache
    from kagglehub.handle import parse_dataset_handle

    monkeypatch.setenv("KAGGLEHUB_CACHE", str(tmp_path))
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("used the network"))
    handle = parse_dataset_handle("andrewmvd/face-mask-detection/versions/1")
    write_voc_dataset(Path(Cache().get_path(handle)), "with_mask")
    Cache().mark_as_complete(handle)
    assert inspect(data="face_mask")["boxes"] == {"with_mask": 1}
