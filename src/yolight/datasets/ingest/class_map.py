"""Class name mapping: canonical spelling, renaming, dropping and parent classes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from yolight.datasets.spec import DataSpec
from yolight.errors import require
from yolight.structures.class_names import create_class_key_function, normalise_class_name
from yolight.structures.samples import complete_category_ids


class ClassMap:
    """Applies `data.rename`, `data.drop` and `data.parents` to class names."""

    def __init__(
        self,
        spec: DataSpec,
        observed_names: Iterable[str] = (),
        class_lists: Sequence[Sequence[str]] = (),
    ) -> None:
        """Choose the most frequent spelling of each class as its canonical name.

        Args:
            spec: Provides `rename`, `drop` and `parents`.
            observed_names: The class name of every box.
            class_lists: The declared class lists, each in id order. Names in one list stay
                distinct, even if they differ only in case.
        """
        self.class_lists = [[" ".join(name.split()) for name in names] for names in class_lists]
        self.get_key = get_key = create_class_key_function(class_lists)
        self.rename = {get_key(old): str(new) for old, new in (spec.rename or {}).items()}
        self.drop = set(map(get_key, spec.drop or []))
        self.parents = {
            get_key(name): _to_string_list(value) for name, value in (spec.parents or {}).items()
        }
        counts = Counter[str]()
        for name, count in Counter(observed_names).items():
            counts[" ".join(name.split())] += count
        preferred_names = [
            *self.rename.values(),
            *sorted(counts, key=lambda name: (-counts[name], name)),
        ]
        preferred_names += [parent for parents in self.parents.values() for parent in parents]
        self.canonical_names = {get_key(name): name for name in reversed(preferred_names)}
        self.observed_keys = set(map(get_key, counts))

    def map_name(self, name: str) -> str | None:
        """Return the canonical name of `name` after renaming, or None if it is dropped."""
        key = self.get_key(self.rename.get(self.get_key(name), name))
        return (
            None if {key, self.get_key(name)} & self.drop else self.canonical_names.get(key, name)
        )

    def sort_classes(self, classes: set[str]) -> tuple[str, ...]:
        """Return `classes` in declared order, followed by the undeclared ones sorted by name."""
        sorted_by_name = sorted(
            classes, key=lambda name: normalise_class_name(name).zfill(20 * name.isdecimal())
        )
        ordered = dict.fromkeys([*map(self.map_name, chain(*self.class_lists)), *sorted_by_name])
        return tuple(name for name in ordered if name in classes)

    def assign_category_ids(
        self, classes: Sequence[str], coco_ids: dict[str, int]
    ) -> dict[str, int]:
        """Return `Dataset.category_ids`: the first class list in use, then the other `classes`.

        Args:
            classes: The classes that have boxes.
            coco_ids: The ids that COCO files declare. Other classes get the next unused ids.
        """
        declared: list[str] = []
        for names in self.class_lists:  # a later list may extend the first
            if names[: len(declared)] == declared and set(map(self.map_name, names)) & set(classes):
                declared = names
        # The target of a merge keeps its id. The ids of merged classes, and gaps, stay reserved.
        by_priority = sorted(declared, key=lambda name: self.map_name(name) != name)
        id_owners = {self.map_name(name): name for name in reversed(by_priority)}
        original_names: dict[str, str] = {}
        for class_id, name in enumerate(declared):
            mapped_name = self.map_name(name)
            new_name = mapped_name if mapped_name and id_owners[mapped_name] == name else name
            is_used = new_name in original_names or (
                new_name != mapped_name and new_name in classes
            )
            original_names[f"unused_{class_id}" if is_used or not name else new_name] = name
        original_names |= {name: name for name in classes if name not in original_names}

        ids_by_key = {self.get_key(name): value for name, value in reversed(coco_ids.items())}
        names_by_id: dict[int, str] = {}
        for name, original in original_names.items():
            if (key := self.get_key(original)) in ids_by_key:
                names_by_id.setdefault(ids_by_key[key], name)
        ids = complete_category_ids(
            {name: id_ for id_, name in names_by_id.items()}, original_names
        )
        return {name: ids[name] for name in original_names}

    def map_with_parents(self, name: str) -> list[str]:
        """Return the mapped `name` followed by its ancestors; empty if it is dropped."""
        names = [mapped_name] if (mapped_name := self.map_name(name)) else []
        for child in names:  # breadth-first: the list grows during iteration
            parents = map(self.map_name, self.parents.get(self.get_key(child), []))
            names += [parent for parent in parents if parent and parent not in names]
        return names

    def require_known_names(self, extra_names: Iterable[str] = ()) -> None:
        """Raise `UserError` if the map names a class that is not observed or in `extra_names`.

        A mistyped name would otherwise be ignored silently.
        """
        known_keys = self.canonical_names.keys() | set(map(self.get_key, extra_names))
        observed = ", ".join(sorted(self.observed_keys))
        for key, names in (("rename", self.rename), ("drop", self.drop), ("parents", self.parents)):
            for name in names:
                require(
                    name in known_keys,
                    f"data.{key} names {name!r}, but the classes are: {observed}.",
                )


def require_shared_class(names_by_source: Mapping[Any, Sequence[str]]) -> None:
    """Raise `UserError` if a source has no class in common with the other sources.

    That usually means that the sources use different names for one class.
    """
    non_empty = {source: names for source, names in names_by_source.items() if names}
    for source, names in non_empty.items() if len(non_empty) > 1 else ():
        other_names = sorted(
            {
                name
                for other_source, source_names in non_empty.items()
                if other_source != source
                for name in source_names
            }
        )
        require(
            set(names) & set(other_names),
            f"{source} ({', '.join(names)}) shares no class with the other sources "
            f"({', '.join(other_names)}). If two names mean the same class, set "
            "'data.rename={old:new}'. If the classes are distinct, and no source has unlabelled "
            "objects of another source's classes, set data.partial=true.",
        )


def _to_string_list(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else [str(value)]
