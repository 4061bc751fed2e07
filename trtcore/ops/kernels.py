"""Ops that run on the GPU between engines."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import ml_dtypes
import numpy as np

from trtcore.errors import UnsupportedFormError
from trtcore.ir import Array, Cost, DType, Guards, Op, Size, SymbolicSize, TensorType
from trtcore.ir.launches import GpuCall, at_dims, symbols_in
from trtcore.ops.elementwise import Elementwise
from trtcore.ops.quantisation import LEVELS
from trtcore.ops.rules import need, need_floats


@dataclass(frozen=True)
class Kernel(Op):
    """Calls on the GPU, on contiguous operands. Its region, if it has one, is their meaning. Passes leave it whole.

    `temporaries` has the bytes of each buffer that only the calls use, and `reason` says why it was chosen.
    With no region, the evaluator uses `call`, as it does an opaque op's. A `call` that has `at` is told the dims.
    `in_place` pairs each input of the graph that it changes, which nothing else may read, with the result there.
    """

    name = "kernel"
    moves_data = True
    title: str
    calls: tuple[GpuCall, ...]
    takes: tuple[TensorType, ...]
    gives: tuple[TensorType, ...]
    temporaries: tuple[Size, ...] = ()
    reason: str = ""
    oldest_architecture: int = 0
    call: Callable[..., Sequence[Any]] | None = field(default=None, compare=False, metadata={"saved": False})
    in_place: tuple[tuple[int, int], ...] = ()

    def infer(self, *arguments: Any) -> Sequence[TensorType]:
        regions, (guards, *operands) = (
            ((), arguments) if isinstance(arguments[0], Guards) else (arguments[0], arguments[1:])
        )
        sides = [(operands, self.takes, "operands")]
        for meaning in regions:
            is_closed = all(x.producer is not None and not x.producer.reads() for x in meaning.captures())
            need(is_closed, "its meaning may use only its own parameters and constants")
            sides.append(([each.type for each in meaning.parameters], self.takes, "meaning's parameters"))
            sides.append(([each.type for each in meaning.results], self.gives, "meaning's results"))
        for found, wanted, side in sides:
            need(len(found) == len(wanted), f"its {side} must be {len(wanted)}, and are {len(found)}")
            for pair in zip(found, wanted, strict=True):
                guards.same_type(*pair, f"its {side} must have the kernel's types")
        need(bool(self.calls and self.gives), "it needs a call and a result")
        numbers = [*range(len(self.takes) + len(self.gives) + len(self.temporaries)), None]
        need(all(x in numbers for each in self.calls for x in each.buffers), "a call names a buffer that it lacks")
        need(all(x < len(self.takes) and y < len(self.gives) for x, y in self.in_place), "it lacks a buffer to change")
        return self.gives

    def evaluate(self, *arguments: Any) -> list[Array]:
        if arguments and isinstance(arguments[0], list):
            return list(arguments[0][0](*arguments[1:]))
        if self.call is None:
            raise UnsupportedFormError(
                f"the kernel {self.title} has no meaning in the IR, so "
                "the evaluator cannot run it; call the model on a GPU, or give the kernel a meaning"
            )
        return list(self.call(*arguments))

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost()

    @property
    def attributes(self) -> dict[str, Any]:
        return {"title": self.title, "calls": self.calls}

    @property
    def symbolic_sizes(self) -> list[SymbolicSize]:
        return symbols_in((self.calls, self.takes, self.gives, self.temporaries))

    def at(self, dims: Mapping[str, int]) -> Self:
        names = ("calls", "takes", "gives", "temporaries") if self.is_symbolic else ()
        fields = {name: at_dims(getattr(self, name), dims) for name in names}
        if (bind := getattr(self.call, "at", None)) is not None:
            fields["call"] = bind(dims)
        return dataclasses.replace(self, **fields)


@dataclass(frozen=True)
class EncodeFp8(Elementwise):
    """The bits of `x / scale` as float8 E4M3, saturated. It occurs only in the meaning of a kernel."""

    name = "encode_fp8"
    scale: float

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need_floats(x)
        need(0 < self.scale < np.inf, "the scale must be positive and finite")
        return x.with_dtype(DType.UINT8)

    def evaluate(self, x: Array) -> Array:
        levels = np.clip(x.astype(np.float32) / np.float32(self.scale), *LEVELS["fp8"])
        return np.asarray(levels.astype(ml_dtypes.float8_e4m3fn)).view(np.uint8)
