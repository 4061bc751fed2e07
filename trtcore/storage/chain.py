"""Engines and kernels that run one after another on one stream, and the buffers between them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from trtcore.ir import Array, Interface, TensorType
from trtcore.ir.launches import GpuCall
from trtcore.storage.plan import Plan
from trtcore.target.architectures import TURING


@dataclass(frozen=True)
class Link:
    """An engine, a call on the GPU or, with None, a copy; and the numbers of the buffers that it reads and writes."""

    work: Plan | GpuCall | None
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    title: str = ""
    layer: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Chain:
    """What one executor runs, and one CUDA graph replays. Most models are a chain of one engine.

    Its buffers are numbered in order: the inputs, the outputs, the `inner` ones, the `weights` outside engines, and
    those that are `held` in the caller's memory.
    """

    interface: Interface
    links: tuple[Link, ...]
    inner: tuple[TensorType, ...] = ()
    weights: tuple[Array, ...] = field(default=(), repr=False, compare=False)
    oldest_architecture: int = TURING  # that its kernels run on
    kept_in_place: tuple[tuple[int, int], ...] = ()  # each input that a kernel changes, and the output that it is then
    held: tuple[tuple[int, tuple[int, ...]], ...] = ()  # the address and the shape of each; never saved

    @classmethod
    def of(cls, built: Built) -> Chain:
        if isinstance(built, Chain):
            return built
        inputs, outputs = len(built.interface.inputs), len(built.interface.outputs)
        return cls(built.interface, (Link(built, tuple(range(inputs)), tuple(range(inputs, inputs + outputs))),))

    @property
    def plans(self) -> list[Plan]:
        return [link.work for link in self.links if isinstance(link.work, Plan)]

    @property
    def calls(self) -> list[GpuCall]:
        return [link.work for link in self.links if isinstance(link.work, GpuCall)]

    @property
    def is_one_part(self) -> bool:
        return bool(self.calls or self.weights or self.held)

    @property
    def parts(self) -> Sequence[Built]:
        """What is built and saved as one: each engine or, where it has kernels or weights, the whole."""
        return [self] if self.is_one_part else self.plans

    @functools.cached_property
    def plan_bytes(self) -> int:
        return sum(len(plan.data) for plan in self.plans) + sum(each.nbytes for each in self.weights)

    @property
    def branches_on_data(self) -> bool:
        return any(plan.branches_on_data for plan in self.plans)

    @property
    def in_place(self) -> tuple[tuple[int, int], ...]:
        """See `Plan`. Of engines, only one that is a whole model has any."""
        sole = self.links[0].work if len(self.links) == 1 and not self.is_one_part else None
        return sole.in_place if isinstance(sole, Plan) else self.kept_in_place

    def with_parts(self, parts: Sequence[Built], dims: Mapping[str, int] | None = None) -> Chain:
        """The same wiring. With `dims`, the parts are static ones for those sizes."""
        if len(parts) == 1:
            return Chain.of(parts[0])
        plans = [plan for each in parts for plan in Chain.of(each).plans]
        links = tuple(dataclasses.replace(link, work=plan) for link, plan in zip(self.links, plans, strict=True))
        if dims is None:
            return dataclasses.replace(self, links=links)
        inputs, outputs, inner = (
            tuple(tensor.with_shape(tensor.shape_at(dims)) for tensor in tensors)
            for tensors in (self.interface.inputs, self.interface.outputs, self.inner)
        )
        return Chain(Interface(self.interface.signature, inputs, outputs, ()), links, inner)


Built: TypeAlias = Plan | Chain  # what one final graph becomes: a plain plan, unless it has kernels or shared weights
