"""How far one result is from another."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtcore.ir import Array, DType, Interface

_FLOAT32_TOLERANCE = 1e-3
_TF32_TOLERANCE = 5e-3
_HALF_TOLERANCES = {DType.FLOAT16: 1e-2, DType.BFLOAT16: 5e-2}
_QUANTISED_TOLERANCES = {"int8": 0.1, "fp8": 0.15, "int4": 0.25}


@dataclass(frozen=True)
class OutputReport:
    """Errors are infinite where the two cannot be compared; `problem` then says why."""

    name: str
    ok: bool
    relative_error: float  # the L2 norm of the difference over that of the source's result
    max_error: float
    problem: str = ""
    note: str = ""  # what it was compared with, if not with the source

    def __str__(self) -> str:
        figures = f"relative L2 error {self.relative_error:.2e}, largest difference {self.max_error:.2e}"
        return (
            f"{self.name}: {'ok' if self.ok else 'DIFFERS'}, {self.problem or figures}{self.note and '; '}{self.note}"
        )


def default_tolerance(interface: Interface, precision: DType | str | None, tf32: bool) -> float:
    dtypes = {precision, *(tensor.dtype for tensor in (*interface.inputs, *interface.outputs))}
    halves = (tolerance for dtype, tolerance in _HALF_TOLERANCES.items() if dtype in dtypes)
    return max(_TF32_TOLERANCE if tf32 else _FLOAT32_TOLERANCE, _QUANTISED_TOLERANCES.get(precision or "", 0), *halves)


def is_all_nan(array: Array) -> bool:
    return array.size > 0 and DType.of(array.dtype).is_float and bool(np.isnan(array).all())


def compare(name: str, actual: Array, expected: Array, tolerance: float) -> OutputReport:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        problem = f"{actual.dtype}{list(actual.shape)}, but the source gives {expected.dtype}{list(expected.shape)}"
        return OutputReport(name, False, math.inf, math.inf, problem)
    got, wanted = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return OutputReport(name, False, math.inf, math.inf, "NaN or infinity in other places than the source's")
    difference = got[finite] - wanted[finite]
    error, norm = float(np.linalg.norm(difference)), float(np.linalg.norm(wanted[finite]))
    relative = error / norm if norm else error
    ok = relative <= tolerance if DType.of(actual.dtype).is_float else np.array_equal(actual, expected)
    return OutputReport(name, ok, relative, float(np.abs(difference).max(initial=0)))
