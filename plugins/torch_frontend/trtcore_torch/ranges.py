"""Ranges for axes that were seen to vary, where the user has given none."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from trtcore.sdk import Dim, InputError
from trtcore_torch.assumptions import AssumptionError, RangeWarning

T = TypeVar("T")

_MOST_TRACES = 4


def with_room(size: int, factor: int) -> int:
    """A power of two."""
    return 1 << (size * factor - 1).bit_length()


def takes(interface: Any, arguments: Sequence[Any]) -> bool:
    """Whether a model with this interface has a range for these tensors."""
    try:
        tensors = interface.signature.flatten(arguments, {})
        interface.bind_dims([each.shape for each in (*tensors, *interface.signature.state)])
    except InputError:
        return False
    return True


def within_assumptions(convert: Callable[[Mapping[str, Dim]], T], dims: Mapping[str, Dim]) -> T:
    """Converts again with narrower dims for as long as the model refuses a part of their range."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RangeWarning)  # the caller has another way for such sizes
        for _ in range(_MOST_TRACES - 1):
            try:
                return convert(dims)
            except AssumptionError as error:
                if not error.narrowed or any(dim.name not in dims for dim in error.narrowed):
                    raise
                dims = {**dims, **{dim.name: dim for dim in error.narrowed}}
        return convert(dims)
