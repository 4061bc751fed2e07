"""Weights and floats that an engine takes as inputs, so that a change to them needs no build."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Iterable, Iterator, Sequence

import torch

from trtcore_torch.acceleration.held_layers import is_inside
from trtcore_torch.acceleration.snapshots import Contents

_MOST_BYTES = 512 << 20  # they are copied at each call
_LOW_RANK = 8  # the factors' inner size is at most this part of their outer ones


def live_paths(module: torch.nn.Module, changed: Iterable[str], held: Container[str]) -> list[str]:
    """What has changed may change again, and so may what looks like an adapter. `held` layers need neither."""
    factors, others = ([x for x in paths if not is_inside(x, held)] for paths in (low_rank_factors(module), changed))
    contents = Contents(module)
    return _affordable(contents, [*factors, *others]) or _affordable(contents, factors)


def low_rank_factors(module: torch.nn.Module) -> list[str]:
    """Pairs of matrices such as a LoRA has. They are small, and people swap them."""
    pairs = itertools.pairwise(module.named_parameters())
    return [
        name
        for (first, down), (second, up) in pairs
        if down.dim() == up.dim() == 2
        and len(down) == up.shape[1]
        and _LOW_RANK * len(down) <= min(down.shape[1], len(up))
        for name in (first, second)
    ]


def _affordable(contents: Contents, paths: Iterable[str]) -> list[str]:
    """All of them, or none. A convolution is too slow on a filter that is an input."""
    paths = [path for path in dict.fromkeys(paths) if path in contents.places]
    tensors = [contents.tensors[path] for path in paths if path in contents.tensors]
    is_light = sum(each.nbytes for each in tensors) <= _MOST_BYTES
    return paths if is_light and all(each.dim() <= 2 and each.is_floating_point() for each in tensors) else []


def live_inputs(contents: Contents, paths: Sequence[str], device: torch.device) -> list[torch.Tensor]:
    """The tensors themselves, and then one with all the floats, if there are any."""
    floats = [table[key] for table, key in (contents.places[x] for x in paths if x not in contents.tensors)]
    with torch.inference_mode(False):
        packed = [torch.tensor(floats, dtype=torch.float32, device=device)] if floats else []
    return [*(contents.tensors[path] for path in paths if path in contents.tensors), *packed]


@contextlib.contextmanager
def reading(module: torch.nn.Module, paths: Sequence[str], inputs: Sequence[torch.Tensor]) -> Iterator[None]:
    """Inside, the module has these `live_inputs` in the place of its own."""
    if not paths:
        yield
        return
    contents = Contents(module)
    values = dict(zip((path for path in paths if path in contents.tensors), inputs, strict=False))
    values |= {path: inputs[-1][index] for index, path in enumerate(x for x in paths if x not in contents.tensors)}
    own = {path: contents.places[path][0][contents.places[path][1]] for path in values}

    def put(items: dict[str, torch.Tensor]) -> None:
        for path, item in items.items():
            table, key = contents.places[path]
            table[key] = item

    try:
        put(values)
        yield
    finally:
        put(own)
