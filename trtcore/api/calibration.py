"""Reads the user's calibration data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from trtcore.errors import ConversionError, InputError
from trtcore.ir import Array, Interface
from trtcore.runtime.tensors import CallTensors, find_adapter


def flat_batches(interface: Interface, calibration: Any) -> Iterator[list[Array]]:
    """Each item is a tuple of arguments, a dict of keywords, or one tensor."""
    if not isinstance(calibration, Iterable) or isinstance(calibration, str | Mapping) or find_adapter(calibration):
        raise ConversionError(
            f"calibration must be a list or other iterable of calls, not a {type(calibration).__name__}"
        )
    signature, number = interface.signature, -1
    for number, call in enumerate(calibration):
        args, kwargs = (
            ((), call) if isinstance(call, Mapping) else (call if isinstance(call, tuple | list) else [call], {})
        )
        try:
            given = CallTensors(interface, [*signature.flatten(args, kwargs), *signature.state])
            interface.bind_dims(given.shapes)
        except InputError as error:
            raise ConversionError(f"calibration batch {number} does not fit: {error}") from None
        arrays = given.to_numpy()
        for port, array in zip(signature.inputs, arrays, strict=True):
            if port.dtype.is_float and np.isnan(array).any():
                raise ConversionError(f"calibration batch {number} has NaN in input {port.name!r}")
        yield arrays
    if number < 0:
        raise ConversionError("the calibration data is empty; if it is an iterator, it may be used up")
