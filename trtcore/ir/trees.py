"""The nesting of one argument or result: containers, tensors and frozen Python values."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from trtcore.errors import ConversionError, GraphError, InputError
from trtcore.ir.pairs import ComplexType, as_complex, as_pairs

Kind = Literal["tensor", "complex", "number", "frozen", "tuple", "list", "dict", "record"]
_PLAIN = (type(None), bool, int, float, str)


@dataclass(frozen=True)
class Tree:
    """A "number" is a 0-d tensor handed back as a Python number. A "record" is a named tuple or a dataclass.

    A "complex" tensor is flattened to its pairs.
    """

    kind: Kind
    keys: tuple[str | int, ...] = ()
    children: tuple[Tree, ...] = ()
    value: Any = None  # a frozen value, a record's `module:class`, or a complex dtype
    record_type: type | None = field(default=None, compare=False, metadata={"saved": False})

    def __post_init__(self) -> None:
        if self.kind == "complex" and self.value not in list(ComplexType):
            raise GraphError(f"a complex tensor cannot have the dtype {self.value!r:.60}")

    @classmethod
    def of(cls, item: object, leaf_kind: Callable[[Any], Kind | None], leaves: list[Any]) -> Tree:
        """Describe `item`, appending to `leaves` all that `leaf_kind` calls a "tensor" or a "number"."""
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
        keys, children = tuple(entries), tuple(cls.of(child, leaf_kind, leaves) for child in entries.values())
        if _is_record(type(item)):
            return cls("record", keys, children, f"{type(item).__module__}:{type(item).__qualname__}", type(item))
        return cls(
            "dict" if isinstance(item, Mapping) else "list" if isinstance(item, list) else "tuple", keys, children
        )

    @property
    def has_numbers(self) -> bool:
        return self.kind == "number" or any(child.has_numbers for child in self.children)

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
            if entries is None or entries.keys() != set(self.keys):
                given = f"a {type(item).__name__}" if entries is None else f"entries {list(entries)}"
                raise InputError(f"{name} must be a {self.kind} with entries {list(self.keys)}, but got {given}")
            for key, child in zip(self.keys, self.children, strict=True):
                child.flatten(entries[key], f"{name}.{key}", leaves)

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.kind == "tensor":
            return next(leaves)
        if self.kind == "complex":
            return as_complex(next(leaves), ComplexType(self.value))
        if self.kind == "number":
            return next(leaves).item()
        if self.kind == "frozen":
            return self.value
        items = [child.build(leaves) for child in self.children]
        if self.kind in ("tuple", "list"):
            return tuple(items) if self.kind == "tuple" else items
        entries = dict(zip(self.keys, items, strict=True))
        record_type = self.record_type or (_loaded_record_type(self.value) if self.kind == "record" else None)
        return entries if record_type is None else record_type(**{str(key): item for key, item in entries.items()})


def entries_of(item: Any) -> Mapping[Any, Any] | None:
    """A container's children by key or position; None for anything else."""
    if isinstance(item, Mapping):
        return item
    if isinstance(item, tuple | list):
        return dict(zip(getattr(item, "_fields", range(len(item))), item, strict=True))
    if _is_record(type(item)):
        return {each.name: getattr(item, each.name) for each in dataclasses.fields(item)}
    return None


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
