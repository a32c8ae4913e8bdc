"""Comparison of class names that may differ in case or whitespace."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial


def normalise_class_name(name: object) -> str:
    """Return a key that is equal for names that differ only in case or whitespace."""
    return _collapse_whitespace(name).casefold()


def create_class_key_function(class_lists: Sequence[Sequence[str]]) -> Callable[[object], str]:
    """Return a function that maps all spellings of one class name to the same key.

    Args:
        class_lists: Declared class lists. Names in one list stay distinct, even if they differ only
            in case.
    """
    case_sensitive_keys: set[str] = set()
    for names in class_lists:
        key_counts = Counter(map(normalise_class_name, set(map(_collapse_whitespace, names))))
        case_sensitive_keys.update(key for key, count in key_counts.items() if count > 1)
    return partial(_get_class_key, case_sensitive_keys)


def _get_class_key(case_sensitive_keys: set[str], name: object) -> str:
    key = normalise_class_name(name)
    return _collapse_whitespace(name) if key in case_sensitive_keys else key


def _collapse_whitespace(name: object) -> str:
    return " ".join(str(name).split())
