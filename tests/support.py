"""Input builders and command runners that the tests share."""

import json
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch
from PIL import Image

from yolight.cli import main
from yolight.commands.config import CONFIG_DIRECTORY
from yolight.commands.settings import parse_run_settings
from yolight.datasets.loading import load_dataset
from yolight.datasets.spec import DataSpec
from yolight.geometry.targets import GroundTruth
from yolight.structures.detections import Detections
from yolight.structures.model_metadata import ModelMetadata
from yolight.structures.samples import Sample
from yolight.training.module import DetectorModule

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
REAL_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(
    not REAL_DATA_DIRECTORY.is_dir(), reason=f"the real datasets are not in {REAL_DATA_DIRECTORY}"
)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX signals")
SQUARE_COLOURS = {"blue": (30, 60, 230), "red": (230, 40, 30)}


def run_cli(*arguments):
    """Run a command in this process. Invalid input raises SystemExit with its message."""
    main([str(argument) for argument in arguments])


def build_cli_command(*arguments):
    return [sys.executable, "-m", "yolight", *map(str, arguments)]


def run_cli_subprocess(*arguments, **options):
    return subprocess.run(
        build_cli_command(*arguments), capture_output=True, text=True, timeout=300, **options
    )


def inject_training_fault(monkeypatch, step, fault):
    """Call `fault(module)` before the training step whose global step is `step`."""
    original_training_step = DetectorModule.training_step

    def training_step(self, batch, index):
        if self.global_step == step:
            fault(self)
        return original_training_step(self, batch, index)

    monkeypatch.setattr(DetectorModule, "training_step", training_step)


def raise_keyboard_interrupt(module):
    raise KeyboardInterrupt


def read_run_metrics(run):
    return json.loads(Path(run, "metrics.json").read_bytes())


def restore_sigint_handler():
    """Restore SIGINT in a child process: a shell's background jobs inherit it as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def compose_run_settings(*overrides):
    with hydra.initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        return parse_run_settings(hydra.compose("train", list(overrides)))


def create_metadata(settings, classes=("blue", "red")):
    return ModelMetadata(
        tuple(classes),
        settings.image_size or (416, 416),
        asdict(settings.anchors),
        asdict(settings.network),
    )


def load_readable_dataset(root, **options):
    dataset = load_dataset(
        DataSpec(root=[*map(str, root)] if isinstance(root, list) else str(root), **options)
    )
    dataset.require_readable()
    return dataset


def get_boxes_by_image(dataset):
    """Return {image name: [(class, x1, y1, x2, y2), ...]}, rounded to whole pixels."""
    return {
        sample.path.name: sorted(
            ("+".join(np.array(dataset.classes)[labels]), *box.round().astype(int).tolist())
            for box, labels in zip(sample.boxes, sample.labels, strict=True)
        )
        for sample in dataset.samples
    }


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def create_texture_image(seed, size=(100, 80)):
    """Return a smooth random image that is not a near-duplicate of another seed's."""
    coarse_pixels = np.random.default_rng(seed).integers(0, 255, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse_pixels).resize(size, Image.Resampling.BICUBIC)


def write_image(path, size=(100, 80), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    create_texture_image(list(str(path).encode()), size).save(path, **options)
    return path


def create_voc_xml(*objects, size=(100, 80), head=""):
    """Return a VOC annotation. Each object is (name, x1, y1, x2, y2, *extra_xml)."""
    body = "".join(
        f"<object><name>{name}</name>{''.join(extra_xml)}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, x1, y1, x2, y2, *extra_xml in objects
    )
    size_xml = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{head}{size_xml}{body}</annotation>"


def draw_squares(seed, size=(96, 64)):
    """Return the pixels and objects of a blue and a red square on a grey texture."""
    rng = np.random.default_rng(seed)
    pixels = np.array(create_texture_image(seed, size)) // 4 + 90
    objects = []
    for half_index, name in enumerate(rng.permutation(list(SQUARE_COLOURS))):
        side = int(rng.integers(size[1] // 4, size[1] // 2))
        x = half_index * size[0] // 2 + int(rng.integers(size[0] // 2 - side))
        y = int(rng.integers(size[1] - side))
        pixels[y : y + side, x : x + side] = SQUARE_COLOURS[name]
        objects.append((name, x, y, x + side, y + side))
    return pixels, objects


def write_squares(directory, seeds):
    for seed in seeds:
        pixels, objects = draw_squares(seed)
        write_file(directory / f"{seed:03}.xml", create_voc_xml(*objects, size=(96, 64)))
        Image.fromarray(pixels).save(directory / f"{seed:03}.png")
    return directory


def create_ground_truth(*images, class_count=2):
    """Each image is a list of (class, x1, y1, x2, y2); a class of None is an ignored region."""
    max_box_count = max(1, *map(len, images))
    labels = torch.zeros(len(images), max_box_count, class_count, dtype=torch.bool)
    is_valid, is_ignored = torch.zeros(2, len(images), max_box_count, dtype=torch.bool)
    ground_truth = GroundTruth(
        torch.zeros(len(images), max_box_count, 4), labels, is_valid, is_ignored
    )
    for image_index, objects in enumerate(images):
        for box_index, (class_id, *box) in enumerate(objects):
            ground_truth.boxes[image_index, box_index] = torch.tensor(box)
            (ground_truth.is_ignored if class_id is None else ground_truth.is_valid)[
                image_index, box_index
            ] = True
            ground_truth.labels[image_index, box_index, class_id or 0] = True
    return ground_truth


def create_sample(boxes, class_ids, class_count=2, ignored=None, file="a.jpg", group=0):
    ignored = np.zeros(len(class_ids), bool) if ignored is None else np.array(ignored, bool)
    labels = np.eye(class_count, dtype=bool)[np.array(class_ids, int)]
    return Sample(
        str(file),
        (640, 480),
        np.array(boxes, np.float32).reshape(-1, 4),
        labels,
        ignored,
        str(file),
        group,
    )


def create_detections(boxes, scores, classes=("a", "b")):
    scores = np.array(scores, np.float32).reshape(-1, len(classes))
    order = np.argsort(-scores.max(1), kind="stable")
    return Detections(np.array(boxes, np.float32).reshape(-1, 4), scores, classes)[order]
