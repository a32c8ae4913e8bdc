"""CPU training throughput of whole runs, each against a baseline's forward and backward pass.

The YOLO's baseline is its own network alone, and the Faster R-CNN's is torchvision's.
"""

import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from benchmarks.common.console import create_parser, format_table
from benchmarks.common.timing import measure_median_milliseconds
from yolight import Run, cli
from yolight.models.weights import load_network
from yolight.models.yolo import Yolo
from yolight.training.hardware import resolve_trainer_arguments

IMAGE_SIZE = 416
YOLO_BATCH_SIZE, TORCHVISION_BATCH_SIZE = 16, 4


def measure_run(model: str, root: Path, run: Run) -> float:
    """Return the images per second of a two-epoch run of `model` on the dataset `root`."""
    overrides = [f"model={model}", f"data.root={root}", f"out={run.path}", "anchors=face"]
    overrides += [f"image_size={IMAGE_SIZE}", "epochs=2", "validations=1"]
    with redirect_stdout(StringIO()):
        cli.main(["train", *overrides, "trainer.accelerator=cpu"])
    return run.metrics["images_per_second"]


def measure_forward_backward(compute_loss: Callable[[], torch.Tensor], batch_size: int) -> float:
    """Return the images per second of `compute_loss` and its backward pass, in a run's dtype."""
    use_bf16 = resolve_trainer_arguments({"accelerator": "cpu"})["precision"] == "bf16-mixed"

    def run_step() -> None:
        with torch.autocast("cpu", enabled=use_bf16):
            loss = compute_loss()
        loss.backward()

    return 1000 * batch_size / measure_median_milliseconds(run_step, seconds=5, warmup_count=2)


def measure_network(weights: Path) -> float:
    """Return the images per second of a YOLO, without data, targets, loss or optimizer."""
    network = load_network(weights)[1].train().requires_grad_()
    assert isinstance(network, Yolo)
    images = torch.randint(0, 255, (YOLO_BATCH_SIZE, IMAGE_SIZE, IMAGE_SIZE, 3), dtype=torch.uint8)
    return measure_forward_backward(
        lambda: network.run_heads(network.pyramid(images)).values.mean(), YOLO_BATCH_SIZE
    )


def measure_torchvision() -> float:
    """Return the images per second of torchvision's Faster R-CNN on a ResNet-18."""
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, trainable_layers=5)
    model = FasterRCNN(backbone, num_classes=4, min_size=IMAGE_SIZE, max_size=IMAGE_SIZE)
    model = model.to(memory_format=torch.channels_last)
    target = {"boxes": torch.tensor([[50.0, 60, 120, 140]]), "labels": torch.tensor([1])}

    def compute_loss() -> torch.Tensor:
        images = list(torch.rand(TORCHVISION_BATCH_SIZE, 3, IMAGE_SIZE, IMAGE_SIZE))
        return torch.stack(list(model(images, [target] * len(images)).values())).sum()

    return measure_forward_backward(compute_loss, TORCHVISION_BATCH_SIZE)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path)
    root = parser.parse_args().dataset

    with tempfile.TemporaryDirectory() as directory:
        yolo_run, faster_rcnn_run = Run(Path(directory, "yolo")), Run(Path(directory, "rcnn"))
        throughputs = {
            "YOLO": (measure_run("yolo", root, yolo_run), measure_network(yolo_run.weights)),
            "Faster R-CNN": (
                measure_run("faster_rcnn", root, faster_rcnn_run),
                measure_torchvision(),
            ),
        }
    rows = [
        [name, f"{measured:.0f}", f"{baseline:.1f}", f"{measured / baseline:.2f}"]
        for name, (measured, baseline) in throughputs.items()
    ]
    print(format_table(["Training, images/s", "yolight", "Baseline", "Ratio"], rows))


if __name__ == "__main__":
    main()
