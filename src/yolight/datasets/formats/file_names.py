"""Normalisation of file names and paths for matching, and the split that a name denotes."""

import re
import unicodedata
from functools import cache
from urllib.parse import parse_qs, unquote

from yolight.system.image_io import IMAGE_SUFFIXES

STRIPPED_SUFFIXES = IMAGE_SUFFIXES | {".xml", ".json", ".txt"}
UPLOAD_PREFIX_PATTERN = re.compile(r"[0-9a-f]{8}(-|__)(?=.)")  # the hash that Label Studio adds

SPLIT_NAME_PATTERNS = {
    "train": "train|training",
    "test": "test|testing|test[_ -]?(?:dev|challenge)|(?:hold|held)[_ -]?out",
    "val": "val|valid|validation|dev|eval|evaluation",
}
SPLIT_SUFFIX_PATTERN = r"[_ -]?(?:\d+|set|data|images|labels|annotations(?:-bbox)?)?"


def normalize_path_parts(reference: str) -> tuple[str, ...]:
    """Return the case-folded NFC components of a POSIX or Windows path, without `.` and `..`."""
    path = unicodedata.normalize("NFC", reference.strip()).casefold().replace("\\", "/")
    return tuple(part for part in path.split("/") if part not in ("", ".", ".."))


def normalize_stem(name: str) -> str:
    """Return `name` case-folded, in NFC, without image and label suffixes: `A.jpg.xml` is `a`."""
    name = unicodedata.normalize("NFC", name).casefold()
    while True:
        stem, dot, extension = name.rpartition(".")
        if not stem or dot + extension not in STRIPPED_SUFFIXES:
            return name.strip()
        name = stem


def decode_url(url: str) -> str:
    """Return the percent-decoded path of `url`, or the local file that Label Studio serves."""
    path, _, query = url.partition("?")
    return parse_qs(query).get("d", [unquote(path)])[0]


def strip_upload_prefix(stem: str) -> str | None:
    """Return `stem` without Label Studio's upload hash, or None if it has none."""
    prefix = UPLOAD_PREFIX_PATTERN.match(stem)
    return stem[prefix.end() :] if prefix else None


def sanitize_upload_name(stem: str) -> str:
    """Return `stem` as Label Studio sanitises it on upload."""
    return re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))


@cache
def parse_split_name(name: str, exact: bool = False) -> str | None:
    """Return the split that `name` denotes: "train", "val", "test" or None.

    Args:
        name: A name such as `valid`, `train2017`, `WIDER_val` or `test_labels`.
        exact: Accept only a split name without a prefix or suffix.
    """
    name = name.strip().lower()
    if re.search(r"train[_ +-]?val", name):
        return None
    for split, aliases in SPLIT_NAME_PATTERNS.items():
        pattern = aliases if exact else rf"(?:.*[_. -])?(?:{aliases}){SPLIT_SUFFIX_PATTERN}"
        if re.fullmatch(pattern, name):
            return split
    return None
