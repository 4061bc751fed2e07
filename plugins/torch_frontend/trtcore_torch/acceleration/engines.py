"""A compiled model in the place of a method, and that method as a source."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import trtcore
from trtcore_torch.acceleration.calls import Call, Shapes
from trtcore_torch.acceleration.live_weights import reading
from trtcore_torch.acceleration.methods import Method
from trtcore_torch.functions import FunctionModule
from trtcore_torch.ranges import takes

_MOST_SHAPES_REMEMBERED = 4096


class FlatMethod(FunctionModule):
    """The method as a function of its call's tensors, and then of its live weights if it has any."""

    def __init__(self, method: Method, call: Call, live: Sequence[str] = ()) -> None:
        super().__init__(method.original, method.owner)
        self._call, self._count, self._live = dataclasses.replace(call.copy(), tensors=[]), len(call.tensors), live

    def forward(self, *tensors: Any) -> Any:
        args, kwargs = self._call.arguments(tensors)
        with reading(self.module, self._live, tensors[self._count :]) if self._live else contextlib.nullcontext():
            return self.function(*args, **kwargs)


@dataclass
class Engine:
    model: trtcore.CompiledModel
    kind: str
    names: list[str]  # of the call's tensors
    is_reference: bool
    error: float = 0  # the largest relative one on the recorded calls
    gain: float | None = None
    note: str = ""
    _fitting: dict[Shapes, bool] = field(default_factory=dict)

    def __call__(self, call: Call, live: Sequence[torch.Tensor]) -> Any:
        plain = map(torch.Tensor.detach, live)  # a call whose tensors are all of one class takes a quicker route
        return (self.model.reference if self.is_reference else self.model)(*call.tensors, *plain)

    def fits(self, call: Call, live: Sequence[torch.Tensor]) -> bool:
        if call.kind != self.kind:
            return False
        if (fits := self._fitting.get(call.shapes)) is None:
            interface = self.model.interface
            fits = takes(interface, (*call.tensors, *live))
            if not interface.signature.fixed and len(self._fitting) < _MOST_SHAPES_REMEMBERED:  # values count too
                self._fitting[call.shapes] = fits
        return fits

    def __str__(self) -> str:
        interface = self.model.interface
        types = dict(zip((port.name for port in interface.signature.inputs), interface.inputs, strict=True))
        inputs = (f"{name}: {types.get(f'tensors_{index}', 'constant')}" for index, name in enumerate(self.names))
        ranges = "".join(f"; {dim.name} in {dim.describe_range()}" for dim in interface.dim_sources)
        gain = "not timed" if self.gain is None else f"{self.gain:.2f}x as fast"
        return f"{', '.join(inputs)}{ranges}; error {self.error:.1e}; {gain}{self.note and '; '}{self.note}"
