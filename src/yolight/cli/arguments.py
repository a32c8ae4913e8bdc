"""Quoting of command line arguments for Hydra's override grammar.

That grammar rejects brackets, `=`, `~` and non-ASCII letters unless they are quoted.
"""

import json
import os
import re
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

LIST_KEYS = {"data.root", "data.unlabelled", "weights"}
PATH_KEYS = LIST_KEYS | {"source", "out", "resume", "teacher", "data.images", "data.labels"}
PATH_KEYS |= {"hydra.run.dir", "hydra.sweep.dir"}
# A quoted string, or an unquoted token between list and dict delimiters.
TOKEN_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|[^\[\]{},:'"]+""")


def quote_arguments(arguments: list[str]) -> list[str]:
    """Return `arguments` quoted, with the overrides first: argparse needs them contiguous."""
    is_multirun = is_sweep(arguments)
    ordered_arguments = sorted(
        arguments, key=lambda token: "=" not in token or token.startswith("-")
    )
    return [_quote_argument(argument, is_multirun) for argument in ordered_arguments]


def is_sweep(arguments: list[str]) -> bool:
    """Return whether `arguments` request a Hydra multirun."""
    return bool({"-m", "--multirun"} & set(arguments))


def parse_paths(key: str, value: str, is_multirun: bool) -> list[str]:
    """Return the paths in the override `key=value`: one, a list, or the choices of a sweep."""
    if _is_list(key, value):
        items = [item.strip(" '\"") for item in value[1:-1].split(",")]
    else:
        items = value.split(",") if is_multirun and not Path(value).exists() else [value]
    return [os.path.expanduser(item) for item in items]  # noqa: PTH111 (keeps URLs)


def _quote_argument(argument: str, is_multirun: bool) -> str:
    key, _, value = argument.partition("=")
    if value in ("", "null") or value[0] in "'\"" or "${" in value:
        return argument
    if key not in PATH_KEYS:
        return argument if value.isascii() else f"{key}={_quote_tokens(value)}"
    paths = ",".join(map(_add_single_quotes, parse_paths(key, value, is_multirun)))
    return f"{key}=[{paths}]" if _is_list(key, value) else f"{key}={paths}"


def _quote_tokens(value: str) -> str:
    """Quote each token. Hydra rejects quoted dict keys, so `oc.create` parses a dict as JSON."""
    quoted_value = TOKEN_PATTERN.sub(lambda token: _add_double_quotes(token[0].strip()), value)
    if not value.startswith("{"):
        return quoted_value
    return _add_single_quotes(f"${{oc.create:{_add_double_quotes(quoted_value)}}}")


def _add_double_quotes(token: str) -> str:
    return json.dumps(token.strip("'\""), ensure_ascii=False) if token else ""


def _add_single_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _is_list(key: str, value: str) -> bool:
    is_bracketed = value.startswith("[") and value.endswith("]")
    return key in LIST_KEYS and is_bracketed and not Path(value).exists()
