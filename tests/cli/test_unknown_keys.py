"""Unknown config keys are rejected with a hint, on the command line and in Python."""

import re
from pathlib import Path

import pytest
import yaml
from support import run_cli

from yolight import UserError
from yolight.commands.config import compose_from_keys


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("train +learning_rate=0.1", "no key learning_rate. Did you mean lr?"),
        ("train ++epoch=3", "Did you mean epochs?"),
        ("train -m +epoch=3,4", "Did you mean epochs?"),
        ("train +augment.mosiac=0", "Did you mean augment.mosaic?"),
        ("train +augment={mosiac:0}", "Did you mean augment.mosaic?"),
        ("train +model.optimizer.momentum=0.9", "no key model.optimizer.momentum"),
        ("train +lr.start=1", "no key lr.start"),
        ("train anchors=auto +anchors.spans=[8]", "no key anchors.spans in the selected anchors="),
        ("train data.rename.a=b", "write +data.rename.a="),
        ("train trainer.benchmark=true", "write +trainer.benchmark="),
        ("predict +treshold=0.5", "Did you mean threshold?"),
        ("predict +model=yolo", "Did you mean weights?"),
        ("predict +trainer.devices=2", "no key trainer.devices"),
        ("train imgsz=640", "Did you mean image_size?"),
        ("train batch=8", "Did you mean batch_size?"),
        ("train lr0=0.01", "Did you mean lr?"),
        ("train mosaic=0", "Did you mean augment.mosaic?"),
        ("train weight_decay=0", "Did you mean model.optimizer.weight_decay?"),
        ("train device=0", "trainer.accelerator=cpu"),
        ("train project=runs", "Did you mean out?"),
        ("train data=data.yaml", "write data.root=data.yaml"),
        ("train data=/my/sets/data.yaml", "write data.root=/my/sets/data.yaml"),
        ("train data=../sets/data.yaml", "write data.root=../sets/data.yaml"),
        ("train model=yolo11n.pt", ".pt files cannot be loaded"),
        ("predict model=yolo11n.pt", "Did you mean weights?"),
        ("predict conf=0.25", "Did you mean threshold?"),
        ("predict save_txt=true", "formats=[yolo]"),
        ("export format=onnx", "always ONNX"),
    ],
)
def test_unknown_key_on_the_command_line_is_refused_with_a_hint(arguments, expected):
    with pytest.raises(SystemExit, match=re.escape(expected)):
        run_cli(*arguments.split())
    assert not list(Path().glob("outputs/*"))


@pytest.mark.parametrize(
    ("command", "keys", "expected"),
    [
        ("train", {"learning_rate": 0.1}, "Did you mean lr?"),
        ("train", {"+epochs": 1}, "Did you mean epochs?"),
        ("train", {"imgsz": 640}, "Did you mean image_size?"),
        ("train", {"model": "yolo11n.pt"}, ".pt files cannot be loaded"),
        ("predict", {"model": "yolo11n.pt"}, "Did you mean weights?"),
        ("predict", {"data": "images"}, "Did you mean source?"),
    ],
)
def test_unknown_key_in_python_is_refused_with_a_hint(command, keys, expected):
    with pytest.raises(UserError, match=re.escape(expected)):
        compose_from_keys(command, keys)


def test_valid_additions_reach_the_config(capsys):
    additions = [
        "+data.rename.a=b",
        "+data.parents={sow:pig}",
        "+trainer.limit_train_batches=3",
        "++seed=5",
        "experiment=classic_yolov3",
        "+hydra.job.env_set.NAME=value",
    ]
    run_cli("train", *additions, "--cfg", "job")
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["data"]["rename"], config["data"]["parents"]) == ({"a": "b"}, {"sow": "pig"})
    assert config["trainer"]["limit_train_batches"] == 3
    assert (config["seed"], config["image_size"]) == (5, 256)
    assert compose_from_keys("train", {"data.rename.a": "b"}).data.rename == {"a": "b"}


def test_named_lines_are_accepted_on_the_command_line_and_in_python(capsys):
    expected = {"door": [0, 4, 12, 4]}
    run_cli("predict", "+lines.door=[0,4,12,4]", "--cfg", "job")
    assert yaml.safe_load(capsys.readouterr().out)["lines"] == expected
    assert compose_from_keys("predict", {"lines": expected}).lines == expected
    assert compose_from_keys("predict", {"lines.door": expected["door"]}).lines == expected


@pytest.mark.parametrize(
    "argument",
    ["rtsp://user:hunter2@camera.invalid/live", "url=rtsp://user:hunter2@camera.invalid/a?b=c"],
)
def test_rejected_override_does_not_print_a_url_password(argument):
    with pytest.raises(SystemExit) as error:
        run_cli("predict", argument)
    assert "camera.invalid" in str(error.value) and "hunter2" not in str(error.value)
