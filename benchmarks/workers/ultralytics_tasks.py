"""Run one Ultralytics task, as the baseline of a benchmark.

`YOLO_CONFIG_DIR` must be set. Arguments that a task does not name are passed to Ultralytics.
"""

import argparse
import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common.timing import measure_median_milliseconds

START_TIME = time.time()
CPU_COUNT = os.process_cpu_count() or 1
BATCH_NORM_STEP_COUNT = 100


def load_model(weights: str | Path) -> Any:
    """Return an `ultralytics.YOLO`, with Ultralytics offline and allowed to use every core."""
    config_directory = Path(os.environ["YOLO_CONFIG_DIR"]) / "Ultralytics"
    config_directory.mkdir(parents=True, exist_ok=True)
    (config_directory / "Arial.ttf").touch()  # prevents the font's download
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", OMP_NUM_THREADS=str(CPU_COUNT))
    os.environ.update(ORT_DISABLE_TELEMETRY="1")
    import ultralytics

    ultralytics.settings.update(sync=False, tensorboard=False)
    ultralytics.utils.torch_utils.NUM_THREADS = CPU_COUNT
    return ultralytics.YOLO(weights, task="detect")


def build_resnet18_model(imagenet_weights: str, output_directory: Path) -> Any:
    """Return YOLO11n with its first nine layers replaced by a `TorchVision` ResNet-18 layer."""
    import torch
    import torchvision

    def load_resnet(name: str, weights: str) -> Any:  # replaces a download
        resnet = torchvision.models.resnet18()
        resnet.load_state_dict(torch.load(imagenet_weights, weights_only=True))
        return resnet

    torchvision.models.get_model = load_resnet
    config = load_model("yolo11n.yaml").model.yaml
    # Each is [channels, ResNet output index]. The neck reads layers 4, 6 and 8; the others only
    # preserve that numbering.
    outputs = [[128, 6]] * 4 + [[256, 7]] * 2 + [[512, 8]] * 2
    resnet_layer = [-1, 1, "TorchVision", [512, "resnet18", "DEFAULT", True, 2, True]]
    config["backbone"][:9] = [resnet_layer, *([0, 1, "Index", output] for output in outputs)]
    config_file = output_directory / "yolo11n-resnet18.yaml"
    config_file.write_text(json.dumps(config))
    return load_model(config_file)


def enable_cpu_bf16() -> None:
    """Run all layers but the head in bf16 and channels-last, as Ultralytics does only on a GPU."""
    import torch
    from ultralytics.nn.modules import Detect
    from ultralytics.nn.tasks import DetectionModel

    run_network, run_head = DetectionModel._predict_once, Detect.forward

    @torch.autocast("cpu")
    def run_network_in_bf16(model: Any, images: torch.Tensor, *arguments: Any) -> Any:
        return run_network(model, images.contiguous(memory_format=torch.channels_last), *arguments)

    @torch.autocast("cpu", enabled=False)
    def run_head_in_fp32(head: Any, feature_maps: list[torch.Tensor]) -> Any:
        return run_head(head, [features.float() for features in feature_maps])

    DetectionModel._predict_once, Detect.forward = run_network_in_bf16, run_head_in_fp32


def force_openvino_fp32() -> None:
    """Stop OpenVINO from selecting bf16 on a CPU that has it, so that precisions are equal."""
    import openvino

    compile_model = openvino.Core.compile_model

    def compile_in_fp32(core: Any, model: Any, device_name: str, config: Any = None) -> Any:
        config = (config or {}) | {"INFERENCE_PRECISION_HINT": "f32"}
        return compile_model(core, model, device_name, config)

    openvino.Core.compile_model = compile_in_fp32


def train_model(
    weights: str,
    output_directory: str,
    imagenet_weights: str | None = None,
    use_cpu_bf16: bool = False,
    **settings: Any,
) -> None:
    """Train, saving each epoch's weights, and its time since process start in `epochs.json`."""
    directory = Path(output_directory)
    epochs: list[dict[str, Any]] = []

    def save_epoch(trainer: Any) -> None:
        name, seconds = f"epoch{len(epochs) + 1}.pt", time.time() - START_TIME
        epochs.append({"seconds": seconds, "weights": name, "fitness": float(trainer.fitness)})
        shutil.copy(trainer.last, directory / name)

    if imagenet_weights:
        model = build_resnet18_model(imagenet_weights, directory)
    else:
        model = load_model(weights)
    if use_cpu_bf16:
        enable_cpu_bf16()
    model.add_callback("on_model_save", save_epoch)
    model.train(
        project=output_directory, name="run", exist_ok=True, cache="ram", plots=False, **settings
    )
    (directory / "epochs.json").write_text(json.dumps(epochs))


def validate_models(weights: list[str], output_path: str, **settings: Any) -> None:
    """Write each model's COCO results. Like yolight's, they rank every class of a box."""
    results: list[Any] = []
    project = str(Path(output_path).parent)
    for path in weights:
        model = load_model(path)
        model.add_callback("on_val_end", lambda validator: results.append(validator.jdict))
        model.val(
            save_json=True, plots=False, workers=0, project=project, exist_ok=True, **settings
        )
    Path(output_path).write_text(json.dumps(results))


def save_untrained_model(config_name: str, dataset_file: str, output_path: Path) -> None:
    """Save random weights with the dataset's classes. The default 80 classes would be slower."""
    import torch

    model = load_model(config_name)
    names = dict(enumerate(json.loads(Path(dataset_file).read_bytes())["names"]))
    model.model = type(model.model)(config_name, nc=len(names), verbose=False)
    model.model.names, model.model.args = names, {"task": "detect"}
    # With the initial batch norm statistics, activations vanish and int8 cannot be calibrated.
    with torch.no_grad():
        for _ in range(BATCH_NORM_STEP_COUNT):
            model.model.train()(torch.rand(2, 3, 64, 64))
    model.save(output_path)


def export_model(weights: str, output_path: str, data: str, **settings: Any) -> None:
    """Export a `.pt` file, or random weights for a `.yaml` name, to `output_path`."""
    if weights.endswith(".yaml"):
        untrained_path = Path(output_path).with_name("untrained.pt")
        save_untrained_model(weights, data, untrained_path)
        weights = str(untrained_path)
    calibration = {"data": data} if "quantize" in settings else {}
    shutil.move(load_model(weights).export(**settings, **calibration), output_path)


def export_for_tracking(weights: str | None, output_path: str, imgsz: list[int]) -> None:
    """Export to ONNX. Without `weights`, export a YOLO11n that reports boxes in every frame."""
    model = load_model(weights or "yolo11n.yaml")
    if not weights:
        from ultralytics.nn.tasks import DetectionModel

        model.model = DetectionModel("yolo11n.yaml", nc=3, verbose=False)
        model.model.args, model.model.task = {"imgsz": imgsz[1], "data": None}, "detect"
        # On the coarsest feature map, one class scores 0.88 everywhere and boxes are 64 px wide,
        # so NMS has little work.
        head = model.model.model[-1]
        head.cv3[-1][-1].bias.data[0] = 2
        head.cv2[-1][-1].bias.data[1::16] = 20
    shutil.move(model.export(format="onnx", imgsz=imgsz, simplify=False), output_path)


def measure_latency(image_path: str, batch_size: int, weights: str, **settings: Any) -> float:
    """Return the median milliseconds from BGR arrays to boxes in host memory."""
    model = load_model(weights)
    import cv2

    images = [cv2.imread(image_path)] * batch_size

    def detect_boxes() -> list[Any]:
        results = model.predict(images, verbose=False, **settings)
        return [result.boxes.data.cpu() for result in results]

    return measure_median_milliseconds(detect_boxes)


def print_latencies(models: dict[str, dict[str, Any]], image_path: str, batch_size: int) -> None:
    """Print a JSON object with the latency of each of `models`: settings by name."""
    if any("openvino" in name for name in models):
        force_openvino_fp32()
    latencies = {
        name: measure_latency(image_path, batch_size, **settings)
        for name, settings in models.items()
    }
    print(json.dumps(latencies))


def predict_source(weights: str, source: str, output_directory: str, **settings: Any) -> None:
    """Draw and save each image or frame, as `yolo predict` does."""
    settings |= {"stream": True, "save": True, "verbose": False, "project": output_directory}
    for _ in load_model(weights).predict(source, **settings):
        pass


def track_video(weights: str, source: str, tracker: str, **settings: Any) -> None:
    """Track, draw and save each frame. Fail unless most frames have tracks."""
    settings |= {"stream": True, "save": True, "verbose": False, "device": "cpu"}
    if tracker != "default":
        settings["tracker"] = f"{tracker}.yaml"
    results = load_model(weights).track(source, project=Path("baseline").resolve(), **settings)
    has_tracks = [result.boxes.is_track for result in results]
    if sum(has_tracks) <= len(has_tracks) / 2:
        sys.exit(f"Only {sum(has_tracks)} of {len(has_tracks)} frames have tracks.")


TASKS: dict[str, Callable[..., None]] = {
    "train": train_model,
    "validate": validate_models,
    "export": export_model,
    "export_for_tracking": export_for_tracking,
    "latency": print_latencies,
    "predict": predict_source,
    "track": track_video,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", type=json.loads, help="the task's, as a JSON object")
    options = parser.parse_args()
    TASKS[options.task](**options.arguments)


if __name__ == "__main__":
    main()
