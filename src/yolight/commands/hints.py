"""Suggestions for unknown config keys: misspellings, and the names that Ultralytics uses."""

import difflib
from collections.abc import Collection

# Another tool's key, and its equivalent, which is suggested if the command has it.
EQUIVALENT_KEYS = {
    "amp": "trainer.precision",
    "batch": "batch_size",
    "conf": "threshold",
    "confidence": "threshold",
    "data": "source",
    "data.root": "source",
    "degrees": "augment.turn",
    "fliplr": "augment.flip",
    "hsv_h": "augment.tint",
    "hsv_s": "augment.saturation",
    "hsv_v": "augment.brightness",
    "img": "image_size",
    "imgsz": "image_size",
    "learning_rate": "lr",
    "lr0": "lr",
    "model": "weights",
    "name": "out",
    "project": "out",
    "save": "draw",
    "save_dir": "out",
    "scale": "augment.zoom",
    "show_conf": "captions",
    "show_labels": "captions",
    "source": "data.root",
}
# By command, the keys whose replacement requires an explanation.
EXPLANATIONS = {
    "train": {
        "device": "Write trainer.accelerator=cpu, cuda or mps, and trainer.devices=2 for a device "
        "count or 'trainer.devices=[0,1]' for GPU indices.",
        "half": "Write trainer.precision=16-mixed. The default is bf16 where the device has it.",
        "lr0": "Did you mean lr? It is the base learning rate, on a different scale from lr0: "
        "omit it to get a value fitted to the dataset.",
        "workers": "Omit it: images are decoded once, and there are no data loader workers.",
    },
    "predict": {
        "save_txt": "Write 'formats=[yolo]'.",
        "save_json": "Write 'formats=[coco]'.",
        "tracker": "Omit it: objects in a video are always tracked.",
    },
    "export": {"format": "Omit it: the output is always ONNX."},
}
PYTORCH_SUFFIXES = (".pt", ".pth")


def suggest_key(key: str, command: str, valid_keys: Collection[str]) -> str:
    """Return a sentence that says what to write in place of an unknown key.

    Args:
        key: The unknown dotted key.
        command: The command that received it.
        valid_keys: The dotted keys of that command.
    """
    if explanation := EXPLANATIONS.get(command, {}).get(key):
        return explanation
    candidates = [name for name in valid_keys if name == EQUIVALENT_KEYS.get(key)]
    leaf_name = key.rpartition(".")[2]
    candidates += [name for name in valid_keys if name.rpartition(".")[2] == leaf_name]
    candidates += difflib.get_close_matches(key, valid_keys, n=1)
    if candidates:
        return f"Did you mean {candidates[0]}?"
    return f"`yolight {command} --cfg job` lists the keys."


def suggest_group_value(group: str, value: str) -> str:
    """Return a sentence for a path given to a config group, or "" if no hint applies."""
    if group == "data":
        return f"For a custom dataset, such as a YOLO data.yaml, write data.root={value}."
    if group != "model":
        return ""
    if value.endswith(PYTORCH_SUFFIXES):
        return (
            "Ultralytics and other .pt files cannot be loaded: model= selects an architecture, "
            "and weights= takes a yolight run."
        )
    return "To start from a trained yolight model, write weights=PATH."
