"""Quoting of overrides for Hydra's grammar."""

import pytest

from yolight.cli.arguments import quote_arguments
from yolight.commands.config import compose_from_overrides


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("data.drop=[Größe,猫, dog]", ["Größe", "猫", "dog"]),
        ("data.rename={猫:cat,big dog:großer Hund}", {"猫": "cat", "big dog": "großer Hund"}),
        ("data.parents={Säue:[Tier,'a, b']}", {"Säue": ["Tier", "a, b"]}),
        ("data.root=[sæt,b=1]", ["sæt", "b=1"]),
    ],
)
def test_non_ascii_names_need_no_quotes(argument, expected):
    config = compose_from_overrides("inspect", quote_arguments([argument]))
    assert config.data[argument.partition("=")[0].removeprefix("data.")] == expected
