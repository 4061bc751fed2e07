"""Arguments that are no inputs of the graph, and that a call may pass or leave out: defaults and constant tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore.errors import ConversionError, InputError
from trtcore.ir.dtypes import Array
from trtcore.ir.trees import Tree

_PLAIN = (type(None), bool, int, float, str)


class Constant:
    """Marks a tensor argument whose values are built into the model, so that its code may branch or loop on them."""

    def __init__(self, tensor: Any) -> None:
        if not all(hasattr(tensor, name) for name in ("shape", "dtype", "tolist")):
            raise ConversionError(f"a Constant holds a tensor, not a {type(tensor).__name__}")
        self.tensor = tensor


@dataclass(frozen=True)
class FixedArguments:
    """`defaults` has those of the source's parameters that the conversion left at their defaults."""

    defaults: tuple[tuple[str, Any], ...] = ()
    constants: tuple[tuple[str, Array], ...] = ()

    @classmethod
    def of(cls, function: Callable[..., Any], given: Tree, constants: Mapping[str, Array]) -> FixedArguments | None:
        """For a function that was converted on these arguments. None if there is nothing to keep."""
        trees = dict(zip(given.keys, given.children, strict=True))
        defaults = tuple(
            (name, each.default)
            for name, each in inspect.signature(function).parameters.items()
            if type(each.default) in _PLAIN and name not in constants
            if name not in trees or (trees[name].kind == "frozen" and _is_same(trees[name].value, each.default))
        )
        return cls(defaults, tuple(constants.items())) if defaults or constants else None

    def settled(self, given: dict[str, Any], expected: tuple[str | int, ...]) -> dict[str, Any]:
        """The arguments as the conversion had them: with no constants, and with just the defaults that it named."""
        named = dict(given)
        for name, array in self.constants:
            if name not in named:
                raise InputError(f"the constant {name!r} is missing")
            item = named.pop(name)
            tensor = item.tensor if isinstance(item, Constant) else item
            if not hasattr(tensor, "tolist") or not np.array_equal(tensor.tolist(), array.tolist(), equal_nan=True):
                shown = np.array2string(array, threshold=16, separator=", ").replace("\n", "")
                raise InputError(f"{name} is the constant {shown} in the model, but differs now; convert again")
        for name, default in self.defaults:
            if name in expected:
                named.setdefault(name, default)
            elif name in named and _is_same(named[name], default):
                del named[name]
        return named


def _is_same(item: object, default: object) -> bool:
    return type(item) is type(default) and repr(item) == repr(default)
