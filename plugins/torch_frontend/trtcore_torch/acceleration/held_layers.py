"""Layers whose weights an engine reads from torch's memory, with any adapters merged in. New ones need no build."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from trtcore.sdk import ConversionError
from trtcore_torch.acceleration.affine import Affine


class Group(NamedTuple):
    """Layers with one input. Their weights are one matrix, and their biases one vector."""

    paths: tuple[str, ...]
    widths: tuple[int, ...]
    input_width: int
    axis: int


@dataclass
class HeldLayers:
    groups: tuple[Group, ...]
    buffers: list[torch.Tensor]
    digest: str  # of the outline that the engine was built for
    sample: list[torch.Tensor]  # the tensors of the call that has that outline, in host memory

    @property
    def paths(self) -> set[str]:
        return {path for group in self.groups for path in group.paths}

    @property
    def ancestors(self) -> set[str]:
        """The paths of the modules around the layers, with the outermost."""
        return {"", *(path.rsplit(".", up)[0] for path in self.paths for up in range(1, path.count(".") + 1))}

    @torch.no_grad()
    def fill(self, groups: tuple[Group, ...], maps: Mapping[str, Affine]) -> None:
        if groups != self.groups:
            raise ConversionError("it has other layers")
        for group, *wholes in zip(groups, self.buffers[::2], self.buffers[1::2], strict=True):
            for path, weight, bias in zip(group.paths, *(each.split(group.widths) for each in wholes), strict=True):
                weight.copy_(maps[path].weight)
                bias.copy_(maps[path].bias)


def is_inside(path: str, layers: Container[str]) -> bool:
    """Whether it is the path of one of the layers, or of something that one holds."""
    while path and path not in layers:
        path = path.rpartition(".")[0]
    return bool(path)


def new_buffers(groups: Sequence[Group], dtypes: Sequence[torch.dtype], device: torch.device) -> list[torch.Tensor]:
    """A matrix and a vector for each group."""
    with torch.inference_mode(False):
        return [
            torch.zeros(shape, dtype=dtype, device=device)
            for group, dtype in zip(groups, dtypes, strict=True)
            for shape in ((sum(group.widths), group.input_width), (sum(group.widths),))
        ]


def reading_buffers(
    module: torch.nn.Module, groups: Sequence[Group], buffers: Sequence[torch.Tensor]
) -> contextlib.AbstractContextManager[None]:
    """Inside, the layers take their weights from these."""
    forwards = {
        path: functools.partial(_part, Affine(weight, bias, group.axis), group.widths, place)
        for group, weight, bias in zip(groups, buffers[::2], buffers[1::2], strict=True)
        for place, path in enumerate(group.paths)
    }
    return with_forwards({module.get_submodule(path): forward for path, forward in forwards.items()})


def _part(whole: Affine, widths: Sequence[int], place: int, x: torch.Tensor) -> torch.Tensor:
    """Each layer computes its whole group, and the passes keep one of those equal matmuls."""
    if len(widths) == 1:
        return whole(x).contiguous()
    return whole(x).narrow(whole.axis, sum(widths[:place]), widths[place]).contiguous()


@contextlib.contextmanager
def with_forwards(forwards: Mapping[torch.nn.Module, Callable[..., Any]]) -> Iterator[None]:
    own = {module: vars(module)["forward"] for module in forwards if "forward" in vars(module)}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module in forwards:
            vars(module).pop("forward", None)
            vars(module).update({"forward": own[module]} if module in own else {})
