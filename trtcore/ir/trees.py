"""The nesting of one argument or result: containers, tensors and frozen Python values."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from trtcore.errors import ConversionError, GraphError, InputError
from trtcore.ir.containers import ContainerAdapter, put_together, taken_apart
from trtcore.ir.pairs import ComplexType, as_complex, as_pairs
from trtcore.ir.records import record_of

Kind = Literal["tensor", "complex", "number", "frozen", "tuple", "list", "dict", "record", "object", "argument"]
_PLAIN = (type(None), bool, int, float, str)


@dataclass(frozen=True)
class Tree:
    """A "number" is a 0-d tensor handed back as a Python number. A "record" is a named tuple or a dataclass.

    A "complex" tensor is flattened to its pairs. An "object" is one that a plugin's `ContainerAdapter` takes apart.
    An "argument" is such an object that a call is given and returns; it has only the entries that the call changes.
    """

    kind: Kind
    keys: tuple[str | int, ...] = ()
    children: tuple[Tree, ...] = ()
    value: Any = None  # a frozen value, a record's `module:class`, a complex dtype, an adapter's name, or a path
    record_type: type | None = field(default=None, compare=False, metadata={"saved": False})

    def __post_init__(self) -> None:
        if self.kind == "complex" and self.value not in list(ComplexType):
            raise GraphError(f"a complex tensor cannot have the dtype {self.value!r:.60}")

    @classmethod
    def of(
        cls, item: object, leaf_kind: Callable[[Any], Kind | None], leaves: list[Any], given: Given | None = None
    ) -> Tree:
        """Describe `item`, appending to `leaves` all that `leaf_kind` calls a "tensor" or a "number".

        For a result, `given` is `objects_in` of the arguments, from before the call.
        """
        if kind := leaf_kind(item):
            leaves.append(item)
            return cls(kind)
        if isinstance(item, _PLAIN):
            return cls("frozen", value=item)
        entries = entries_of(item)
        if entries is None or not all(isinstance(key, str | int) for key in entries):
            raise ConversionError(
                f"a {type(item).__name__} cannot be an argument or a result; use tensors, numbers, strings and None "
                "in tuples, lists, dataclasses, or dicts with string or integer keys"
            )
        if given and id(item) in given:
            entries = changed_entries(item, given[id(item)].entries)
        keys, children = tuple(entries), tuple(cls.of(child, leaf_kind, leaves, given) for child in entries.values())
        if given and id(item) in given:
            return cls("argument", keys, children, given[id(item)].path)
        if (parts := _as_object(item)) is not None:
            return cls("object", keys, children, parts[0].name)
        if _is_record(type(item)):
            return cls("record", keys, children, f"{type(item).__module__}:{type(item).__qualname__}", type(item))
        return cls(
            "dict" if isinstance(item, Mapping) else "list" if isinstance(item, list) else "tuple", keys, children
        )

    @property
    def has_numbers(self) -> bool:
        return self.kind == "number" or any(child.has_numbers for child in self.children)

    @functools.cached_property
    def returned_arguments(self) -> tuple[str, ...]:
        own = (self.value,) if self.kind == "argument" else ()
        return (*own, *(path for child in self.children for path in child.returned_arguments))

    def leaf_paths(self) -> Iterator[tuple[str | int, ...]]:
        if self.kind in ("tensor", "complex", "number"):
            yield ()
        for key, child in zip(self.keys, self.children, strict=True):
            yield from ((key, *path) for path in child.leaf_paths())

    def with_complex(self, dtypes: Iterator[ComplexType | None]) -> Tree:
        """This tree, with each leaf that has a dtype made complex."""
        if self.kind in ("tensor", "number"):
            return Tree("complex", value=dtype.value) if (dtype := next(dtypes)) else self
        return dataclasses.replace(self, children=tuple(child.with_complex(dtypes) for child in self.children))

    def flatten(self, item: Any, name: str, leaves: list[Any]) -> None:
        """Append the leaves of `item`, which must be nested like this tree."""
        if self.kind in ("tensor", "number"):
            leaves.append(item)
        elif self.kind == "complex":
            leaves.append(as_pairs(item, ComplexType(self.value), name))
        elif self.kind == "frozen":
            if not isinstance(item, _PLAIN) or repr(item) != repr(self.value):
                given = repr(item) if isinstance(item, _PLAIN) else f"a {type(item).__name__}"
                raise InputError(
                    f"{name} was {self.value!r} at conversion and is fixed in the model, but is {given} now; "
                    "convert again, or make it a tensor"
                )
        else:
            entries = entries_of(item)
            if entries is not None and self.kind == "argument":
                entries = {key: entries[key] for key in self.keys if key in entries}
            if entries is None or entries.keys() != set(self.keys):
                given = f"a {type(item).__name__}" if entries is None else f"entries {list(entries)}"
                kind = self.value if self.kind == "object" else self.kind
                raise InputError(f"{name} must be a {kind} with entries {list(self.keys)}, but got {given}")
            for key, child in zip(self.keys, self.children, strict=True):
                child.flatten(entries[key], f"{name}.{key}", leaves)

    def build(self, leaves: Iterator[Any], arguments: Mapping[str, Any] | None = None) -> Any:
        """With a call's `arguments` by name, those that it returns are changed. Without, the changes are a dict."""
        if self.kind == "tensor":
            return next(leaves)
        if self.kind == "complex":
            return as_complex(next(leaves), ComplexType(self.value))
        if self.kind == "number":
            return next(leaves).item()
        if self.kind == "frozen":
            return self.value
        items = [child.build(leaves, arguments) for child in self.children]
        if self.kind in ("tuple", "list"):
            return tuple(items) if self.kind == "tuple" else items
        entries = dict(zip(self.keys, items, strict=True))
        if self.kind == "object":
            return put_together(self.value, {str(key): item for key, item in entries.items()})
        if self.kind == "argument" and arguments is not None:
            return _updated(arguments, self.value, entries)
        record_type = self.record_type or (_loaded_record_type(self.value) if self.kind == "record" else None)
        return entries if record_type is None else record_of(record_type, entries)


def entries_of(item: Any) -> Mapping[Any, Any] | None:
    """A container's children by key or position; None for anything else."""
    if isinstance(item, Mapping):
        return item
    if isinstance(item, tuple | list):
        return dict(zip(getattr(item, "_fields", range(len(item))), item, strict=True))
    if _is_record(type(item)):
        return {each.name: getattr(item, each.name) for each in dataclasses.fields(item)}
    return None if (parts := _as_object(item)) is None else parts[1]


class GivenObject(NamedTuple):
    path: str
    item: Any
    entries: Mapping[str, Any]


Given = Mapping[int, GivenObject]


def objects_in(item: Any, path: str = "") -> Given:
    """The objects among a call's named arguments, by identity, as they are now."""
    if (parts := _as_object(item)) is not None:
        return {id(item): GivenObject(path, item, parts[1])}
    inner = (objects_in(child, f"{path}.{key}".lstrip(".")) for key, child in (entries_of(item) or {}).items())
    return {identity: found for each in inner for identity, found in each.items()}


def changed_entries(item: Any, before: Mapping[str, Any]) -> Mapping[str, Any]:
    def is_same(new: Any, old: Any) -> bool:
        return new is old or (isinstance(new, _PLAIN) and type(new) is type(old) and new == old)

    return {key: x for key, x in (entries_of(item) or {}).items() if key not in before or not is_same(x, before[key])}


def _as_object(item: Any) -> tuple[ContainerAdapter, Mapping[str, Any]] | None:
    is_known = isinstance(item, (*_PLAIN, Mapping, tuple, list)) or _is_record(type(item))
    return None if is_known else taken_apart(item)


def _updated(arguments: Mapping[str, Any], path: str, changes: Mapping[Any, Any]) -> Any:
    target: Any = arguments
    while path:
        entries = {str(key): child for key, child in (entries_of(target) or {}).items()}
        key = max((each for each in entries if f"{path}.".startswith(f"{each}.")), key=len)
        target, path = entries[key], path[len(key) + 1 :]
    if (parts := _as_object(target)) is None:
        target.update(changes)  # a dict stands for it
    else:
        parts[0].update(target, {**parts[1], **changes})
    return target


def _is_record(cls: object) -> bool:
    return isinstance(cls, type) and (
        dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


def _loaded_record_type(name: str) -> type | None:
    # A name from a file must never cause an import.
    module, _, qualified_name = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if _is_record(found) else None
