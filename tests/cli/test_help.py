"""`--help`, `--version` and `--cfg`."""

import argparse
import inspect
import shlex
import tomllib

import pytest
import yaml
from support import REPOSITORY_ROOT, run_cli

import yolight as package
from yolight.cli.arguments import quote_arguments
from yolight.cli.help import COMMANDS
from yolight.commands.config import compose_from_overrides, list_groups, list_keys


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_one_screen_and_names_only_real_keys(command, capsys):
    run_cli(command, "--help")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 100
    examples = [line for line in lines if line.startswith(f"  yolight {command} ")]
    assert len(examples) == 2

    valid_keys = {*list_keys(compose_from_overrides(command)), *list_groups(command)}
    assert set(COMMANDS[command].keys) <= valid_keys
    for example in examples:
        arguments = quote_arguments(shlex.split(example, comments=True)[2:])
        assert {
            argument.partition("=")[0] for argument in arguments if argument != "-m"
        } <= valid_keys


@pytest.mark.parametrize("arguments", [["--version"], ["train", "--version"]])
def test_version_is_the_one_in_pyproject(arguments, capsys):
    expected = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]["version"]
    run_cli(*arguments)
    assert capsys.readouterr().out == f"yolight {expected}\n"


def test_cfg_job_prints_the_config_and_leaves_argparse_validation_enabled(capsys):
    run_cli("train", "batch_size=3", "--cfg", "job")
    assert yaml.safe_load(capsys.readouterr().out)["batch_size"] == 3
    with pytest.raises(ValueError, match="badly formed help string"):
        argparse.ArgumentParser().add_argument("--fraction", help="100%")


def test_ultralytics_mode_gets_the_equivalent_command():
    with pytest.raises(SystemExit, match=r"no command 'val'\. Did you mean evaluate\?"):
        run_cli("val")


@pytest.mark.parametrize("name", sorted(set(package.__all__) - {"UserError"}))
def test_public_signatures_can_be_inspected(name):
    """An unquoted annotation that is imported only under TYPE_CHECKING raises NameError here."""
    public_object = getattr(package, name)
    members = [
        getattr(public_object, member_name)
        for member_name in vars(public_object)
        if not member_name.startswith("_")
    ]
    for function in [public_object, *filter(inspect.isroutine, members)]:
        assert isinstance(inspect.signature(function), inspect.Signature)
