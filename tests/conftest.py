import os

# Tests run in parallel, and their networks are too small to gain from threads.
os.environ["OMP_NUM_THREADS"] = "1"

import pytest
from support import run_cli, write_squares


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    os.environ["YOLIGHT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def isolated_working_directory(tmp_path_factory, monkeypatch):
    """Commands write `outputs/` in the working directory."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(autouse=True)
def no_export_after_training(monkeypatch):
    """Skip the cached ONNX export, which few tests use. `trained_run` is created with it."""
    monkeypatch.setattr("yolight.commands.train.prepare_for_cpu", lambda weights: None)


@pytest.fixture(scope="session")
def squares_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("squares")
    write_squares(root / "train", range(32))
    write_squares(root / "val", range(100, 124))
    return root


@pytest.fixture(scope="session")
def train_overrides(squares_dataset):
    """Command line overrides for a run of about one second."""
    return [
        f"data.root={squares_dataset}",
        "image_size=96",
        "batch_size=8",
        "model=yolo_small",
        "trainer.accelerator=cpu",
    ]


@pytest.fixture(scope="session")
def trained_run(train_overrides, tmp_path_factory, isolated_cache):
    """A run that is trained to detect the squares."""
    run = tmp_path_factory.mktemp("trained") / "run"
    run_cli("train", *train_overrides, "epochs=40", "validations=2", f"hydra.run.dir={run}")
    return run


@pytest.fixture
def train_keys(squares_dataset):
    """`train_overrides` as keyword arguments."""
    return {
        "data": squares_dataset,
        "image_size": 96,
        "batch_size": 8,
        "model": "yolo_small",
        "trainer": {"accelerator": "cpu"},
    }


@pytest.fixture
def shallow_dinov2(monkeypatch):
    """DINOv2 with one block and random weights: fast, and requires no download."""
    import timm

    original_create_model = timm.create_model

    def create_model(name, pretrained=False, **options):
        if "dinov2" in name:
            return original_create_model(
                name, False, depth=1, embed_dim=48, init_values=1.0, **options
            )
        return original_create_model(name, pretrained, **options)

    monkeypatch.setattr(timm, "create_model", create_model)
