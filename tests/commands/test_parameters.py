"""The signatures of the Python commands agree with `conf/`, and pass on only explicit arguments."""

import inspect
import re
import typing

import pytest
import yaml

import yolight
from yolight.cli.help import COMMANDS
from yolight.commands.config import CONFIG_DIRECTORY

# `prepare` returns no run, so it has no parameters for these keys of `train`.
RUN_ONLY_KEYS = {"out", "resume", "teacher", "classes", "logger", "callbacks"}
# `load_dataset` takes the root as `data`, and neither splits nor pseudo-labels.
OMITTED_DATA_KEYS = {"root", "unlabelled", "val_share", "split_seed"}


class ConfigCapturedError(Exception):
    """Stops `train` once its config is composed."""


def read_config_defaults(name):
    """Return the default choice of each group, and the default override of each other key."""
    text = (CONFIG_DIRECTORY / f"{name}.yaml").read_text(encoding="utf-8")
    values = yaml.safe_load(text)
    values.pop("hydra", None)
    groups = [entry for entry in values.pop("defaults", []) if isinstance(entry, dict)]
    defaults = {key: {} if isinstance(value, dict) else value for key, value in values.items()}
    return defaults | {group: choice for entry in groups for group, choice in entry.items()}


def get_signature_defaults(function):
    return {
        name: parameter.default.value
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }


def get_parameter_types(function):
    parameters = inspect.signature(function).parameters
    return {name: parameter.annotation for name, parameter in parameters.items()}


@pytest.fixture
def capture_training(monkeypatch):
    """Return a function that calls `yolight.train`, and returns its config and override keys."""

    def raise_captured(config, override_keys):
        raise ConfigCapturedError(config, set(override_keys))

    def call_train(**keys):
        with pytest.raises(ConfigCapturedError) as error:
            yolight.train(**keys)
        return error.value.args

    monkeypatch.setattr("yolight.commands.train.parse_run_settings", raise_captured)
    return call_train


@pytest.mark.parametrize("name", COMMANDS)
def test_signature_has_the_keys_and_defaults_of_the_config(name):
    assert get_signature_defaults(getattr(yolight, name)) == read_config_defaults(name)


def test_prepare_has_the_defaults_and_types_of_train():
    defaults = read_config_defaults("train")
    expected = {key: value for key, value in defaults.items() if key not in RUN_ONLY_KEYS}
    assert get_signature_defaults(yolight.prepare) == expected
    train_types = get_parameter_types(yolight.train)
    for name, annotation in get_parameter_types(yolight.prepare).items():
        assert annotation == train_types[name]


def test_load_dataset_has_the_keys_and_defaults_of_the_data_group():
    defaults = read_config_defaults("data/demo")
    expected = {key: value for key, value in defaults.items() if key not in OMITTED_DATA_KEYS}
    assert get_signature_defaults(yolight.load_dataset) == expected


@pytest.mark.parametrize("name", [*COMMANDS, "load_dataset"])
def test_every_parameter_is_typed_and_documented(name):
    function = getattr(yolight, name)
    types = get_parameter_types(function)
    arguments_section = inspect.getdoc(function).partition("Args:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^    \**(\w+): ", arguments_section, re.MULTILINE) == list(types)
    del types["overrides"]
    assert not {inspect.Parameter.empty, typing.Any} & set(types.values())


def test_omitted_arguments_do_not_override_an_experiment(capture_training):
    config, override_keys = capture_training(experiment="face_mask")
    assert (config.batch_size, config.steps, len(config.anchors.aspects)) == (80, 16000, 2)
    assert override_keys == {"experiment"}


def test_explicit_arguments_that_equal_the_defaults_override_an_experiment(capture_training):
    keys = {"experiment": "face_mask", "batch_size": 16, "steps": None, "anchors": "general"}
    config, override_keys = capture_training(**keys)
    assert (config.batch_size, config.steps, len(config.anchors.aspects)) == (16, None, 3)
    assert override_keys == set(keys)


def test_dotted_keys_combine_with_a_group_choice_and_a_dict(capture_training):
    config, override_keys = capture_training(
        model="yolo_small", augment={"flip": 0}, **{"model.mix": [64, 64]}
    )
    assert (config.model.stem, config.model.mix, config.augment.flip) == ([16, 16], [64, 64], 0)
    assert override_keys == {"model", "model.mix", "augment.flip"}


@pytest.mark.parametrize("name", [*COMMANDS, "prepare", "load_dataset"])
def test_unknown_keyword_raises_user_error(name):
    with pytest.raises(yolight.UserError, match=r"there is no key (data\.)?overrides\."):
        getattr(yolight, name)(overrides={"seed": 1})


def test_load_dataset_takes_a_root_a_dict_or_keywords(squares_dataset):
    datasets = [
        yolight.load_dataset(squares_dataset, drop=["red"]),
        yolight.load_dataset({"root": squares_dataset, "drop": ["red"]}),
        yolight.load_dataset(root=squares_dataset, drop=["red"]),
    ]
    assert [dataset.classes for dataset in datasets] == [("blue",)] * 3
