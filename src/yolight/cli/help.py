"""The commands and their help texts. Each text fits one screen; `conf/` documents every key."""

from typing import NamedTuple


class CommandHelp(NamedTuple):
    """What a command does, two example argument lists, and its main keys with descriptions."""

    summary: str
    examples: tuple[str, str]
    keys: dict[str, str]


DATA_KEY = {"data.root": "Dataset directory, zip, annotation file or YOLO data.yaml"}
WEIGHTS_KEY = {"weights": "Run directory, .safetensors, .ckpt or .onnx (default: face-mask model)"}
INFERENCE_KEYS = {
    "image_size": "Network input size: a side or [width,height] (default: the model's)",
    "tile": "true detects small objects in large images, tile by tile",
    "device": "auto, cpu, cuda, cuda:N or mps",
}
OUT_KEY = {"out": "Output directory (default: a new one under outputs/)"}

COMMANDS = {
    "train": CommandHelp(
        "Train a detector",
        ("anchors=auto data.root=my/dataset", "-m lr=1e-3,1e-4 data.root=my/dataset  # a sweep"),
        DATA_KEY
        | {
            "model": "yolo, yolo_small, yolo_large, yolo_dinov2, yolo_resnet18 or faster_rcnn",
            "anchors": "general, face, or auto to fit them to the training boxes",
            "epochs": "Schedule length in epochs (default: fitted to the dataset)",
            "time": "A time budget in place of epochs, such as 10m or 1h30m",
            "batch_size": "Images per step and device",
            "image_size": "A side or [width,height] in pixels (default: fitted to the dataset)",
            "lr": "Base learning rate (default: fitted to the dataset)",
            "weights": "Fine-tune this run directory, .safetensors or .ckpt",
            "resume": "Continue this run from its last checkpoint",
            "trainer.devices": "Device count; add any Lightning argument with +trainer.NAME=VALUE",
        }
        | OUT_KEY,
    ),
    "inspect": CommandHelp(
        "Validate a dataset, and report its classes, box sizes and annotation problems",
        ("data.root=my/dataset", "data.root=my/dataset anchors=face image_size=640"),
        DATA_KEY
        | {
            "data.format": "voc, coco, yolo, cvat and others (default: detected)",
            "data.rename": "Rename or merge classes: '{old:new}'",
            "data.drop": "Classes to omit: '[name,other]'",
            "anchors": "The anchors whose coverage is measured: general, face or auto",
            "image_size": "The input size at which coverage is measured",
        }
        | OUT_KEY,
    ),
    "convert": CommandHelp(
        "Write a dataset in another annotation format",
        (
            "data.root=my/dataset format=coco out=my/coco",
            "data.root=export.zip format=yolo 'data.drop=[other]'",
        ),
        DATA_KEY
        | {
            "format": "coco, yolo, voc, cvat or label_studio",
            "data.rename": "Rename or merge classes: '{old:new}'",
            "data.drop": "Classes to omit: '[name,other]'",
        }
        | OUT_KEY,
    ),
    "label": CommandHelp(
        "Pre-annotate the most informative images, or rank suspected label errors",
        (
            "source=my/images weights=outputs/RUN count=30 out=my/annotations",
            "weights=outputs/RUN data.root=my/dataset  # suspected label errors",
        ),
        {
            "source": "Directory or glob of images to annotate",
            "data.root": "The dataset that is already annotated",
            "count": "Number of images to select (default: all)",
            "format": "coco, yolo, voc, cvat or label_studio",
            "threshold": "Minimum score of a written box (default: the model's, per class)",
        }
        | WEIGHTS_KEY
        | INFERENCE_KEYS
        | OUT_KEY,
    ),
    "evaluate": CommandHelp(
        "Measure a model's mAP50-95 and mAP50 on a dataset, or compare several models",
        (
            "weights=outputs/RUN data.root=my/dataset",
            "'weights=[outputs/A,outputs/B]' data.root=my/dataset",
        ),
        WEIGHTS_KEY | DATA_KEY | {"split": "train, val, test or all"} | INFERENCE_KEYS | OUT_KEY,
    ),
    "predict": CommandHelp(
        "Detect, track, count or blur objects in images, videos and streams",
        (
            "source=my/images weights=outputs/RUN 'formats=[csv]'",
            "source=door.mp4 'line=[0,400,1280,400]'  # count crossings",
        ),
        {"source": "Image, video, directory, glob, camera index or URL"}
        | WEIGHTS_KEY
        | {
            "threshold": "Minimum score (default: the model's, per class)",
            "classes": "Class names to keep: '[name,other]'",
            "draw": "boxes, blur or none",
            "formats": "Formats besides JSON Lines: any of '[csv,coco,voc,yolo]'",
            "line": "Count crossings of '[x1,y1,x2,y2]', in pixels",
            "zone": "Count objects inside '[x1,y1,x2,y2]' or a polygon, in pixels",
            "lines": "Several named lines, and likewise zones: '+lines.door=[x1,y1,x2,y2]'",
        }
        | INFERENCE_KEYS
        | OUT_KEY,
    ),
    "export": CommandHelp(
        "Write a model as one ONNX file",
        ("weights=outputs/RUN out=model.onnx", "weights=outputs/RUN int8=true out=int8.onnx"),
        {
            "weights": "Run directory, .safetensors or .ckpt (default: face-mask model)",
            "int8": "true quantizes, calibrated on the run's training images or on data.root",
            "raw": "true gives fixed shapes and no NMS, for OpenCV, TensorRT and NPUs",
            "image_size": INFERENCE_KEYS["image_size"],
            "out": "The .onnx file (default: in a new directory under outputs/)",
        },
    ),
    "serve": CommandHelp(
        "Serve a model over HTTP: POST /predict takes an image as its body",
        ("weights=outputs/RUN port=8000", "host=0.0.0.0 threshold=0.5"),
        WEIGHTS_KEY
        | {
            "host": "127.0.0.1; 0.0.0.0 accepts other machines, without authentication",
            "port": "8000; 0 selects a free port",
            "threshold": "Minimum score (default: the model's, per class)",
            "max_body_mb": "A larger request body gets status 413",
            "queue_size": "Requests that may be waiting or running; further ones get status 503",
        }
        | INFERENCE_KEYS,
    ),
}
# Ultralytics' modes, and the command that replaces each.
EQUIVALENT_COMMANDS = {"val": "evaluate", "track": "predict"}


def format_usage() -> str:
    """Return the text of `yolight --help`."""
    lines = [
        "Usage: yolight COMMAND [key=value ...]",
        "",
        *(f"  {name:<9} {command.summary}" for name, command in COMMANDS.items()),
        "",
        "`yolight COMMAND --help` gives examples and keys. `yolight --version` gives the version.",
    ]
    return "\n".join(lines)


def format_command_help(name: str) -> str:
    """Return the text of `yolight NAME --help`."""
    command = COMMANDS[name]
    key_width = max(map(len, command.keys))
    lines = [
        f"Usage: yolight {name} [key=value ...]",
        "",
        f"{command.summary}.",
        "",
        "Examples:",
        *(f"  yolight {name} {example}" for example in command.examples),
        "",
        "Main keys:",
        *(f"  {key:<{key_width}}  {description}" for key, description in command.keys.items()),
        "",
        f"`yolight {name} --cfg job` prints every key with its default.",
    ]
    return "\n".join(lines)


def describe_unknown_command(name: str) -> str:
    """Return the error message for a `name` that is not in `COMMANDS`."""
    message = f"there is no command {name!r}."
    if name in EQUIVALENT_COMMANDS:
        message += f" Did you mean {EQUIVALENT_COMMANDS[name]}?"
    return message
