"""A compiled model in the place of a method, and that method as a source."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import trtcore
from trtcore_torch.acceleration.calls import Call, Shapes
from trtcore_torch.acceleration.filling import as_an_engine
from trtcore_torch.acceleration.held_layers import Group, HeldLayers, reading_buffers
from trtcore_torch.acceleration.live_weights import reading
from trtcore_torch.functions import FunctionModule
from trtcore_torch.isolation import Private
from trtcore_torch.ranges import takes

_MOST_SHAPES_REMEMBERED = 4096


class FlatMethod(FunctionModule, Private):
    """A `Method.stand_in` as a function of its call's tensors, then of live weights, then of held layers' buffers."""

    def __init__(
        self, method: FunctionModule, call: Call, live: Sequence[str] = (), groups: Sequence[Group] = ()
    ) -> None:
        super().__init__(method.function, method.module)
        self._call, self._count = dataclasses.replace(call.copy(), tensors=[]), len(call.tensors)
        self._live, self._groups = live, groups

    def forward(self, *tensors: Any) -> Any:
        args, kwargs = self._call.arguments(tensors)
        end = len(tensors) - 2 * len(self._groups)
        with (
            reading(self.module, self._live, tensors[self._count : end]),
            reading_buffers(self.module, self._groups, tensors[end:]),
        ):
            return as_an_engine(self.function, self._call, args, kwargs)


@dataclass
class Engine:
    model: trtcore.CompiledModel
    layers: HeldLayers | None
    runner: trtcore.CompiledModel  # the model, holding their buffers
    kind: str
    names: list[str]  # of the call's tensors
    is_reference: bool
    error: float = 0  # the largest relative one on the recorded calls
    gain: float | None = None
    note: str = ""
    # After a change outside its layers, which may bear on other shapes than the outline's: those that were checked.
    trusted: set[Shapes] | None = None
    _fitting: dict[Shapes, bool] = field(default_factory=dict)

    @classmethod
    def of(cls, model: trtcore.CompiledModel, layers: HeldLayers | None, *fields: Any) -> Engine:
        return cls(model, layers, trtcore.holding(model, *layers.buffers) if layers else model, *fields)

    def __call__(self, call: Call, live: Sequence[torch.Tensor]) -> Any:
        plain = map(torch.Tensor.detach, live)  # a call whose tensors are all of one class takes a quicker route
        return (self.runner.reference if self.is_reference else self.runner)(*call.tensors, *plain)

    def fits(self, call: Call, live: Sequence[torch.Tensor]) -> bool:
        if call.kind != self.kind:
            return False
        if (fits := self._fitting.get(call.shapes)) is None:
            interface = self.runner.interface
            fits = takes(interface, (*call.tensors, *live))
            if not interface.signature.fixed and len(self._fitting) < _MOST_SHAPES_REMEMBERED:  # values count too
                self._fitting[call.shapes] = fits
        return fits

    def __str__(self) -> str:
        interface = self.runner.interface
        types = dict(zip((port.name for port in interface.signature.inputs), interface.inputs, strict=True))
        inputs = (f"{name}: {types.get(f'tensors_{index}', 'constant')}" for index, name in enumerate(self.names))
        ranges = "".join(f"; {dim.name} in {dim.describe_range()}" for dim in interface.dim_sources)
        gain = "not timed" if self.gain is None else f"{self.gain:.2f}x as fast"
        count = len(self.layers.paths) if self.layers else 0
        held = f"{count} {'layer takes' if count == 1 else 'layers take'} new weights with no build" if count else ""
        return "; ".join(filter(None, (", ".join(inputs) + ranges, f"error {self.error:.1e}", gain, held, self.note)))
