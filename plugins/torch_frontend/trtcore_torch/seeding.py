"""Notices a model that seeds torch's generator itself. Its numbers are torch's own, and no engine can draw those."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from trtcore_torch.attributes import unchanged

_UNUSED_SEED = 0x74_7274_636F_7265
is_seeded: ContextVar[bool] = ContextVar("is_seeded", default=False)


def sets_a_seed(module: torch.nn.Module, inputs: list[torch.Tensor], has_state: bool) -> bool:
    """torch.export keeps no record of `torch.manual_seed`, so this runs the module."""
    watch = _SeedWatch()
    # A module that cannot run here shows nothing more.
    with (
        torch.no_grad(),
        seeded(inputs, _UNUSED_SEED),
        unchanged(module, has_state),
        contextlib.suppress(Exception),
        watch,
    ):
        module(inputs)
    return bool(watch.seeds - {_UNUSED_SEED})


@contextlib.contextmanager
def seeded(inputs: Sequence[torch.Tensor], seed: int | None) -> Iterator[None]:
    """Draws inside start from the seed, and leave torch's generators as they were. With None, it does nothing."""
    devices = [each.device for each in inputs[:1] if each.is_cuda]
    with torch.random.fork_rng(devices, enabled=seed is not None):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[each.index] for each in devices)):
            if seed is not None:
                generator.manual_seed(seed)
        yield


@contextlib.contextmanager
def refusing_draws() -> Iterator[None]:
    outer = is_seeded.set(True)
    try:
        yield
    finally:
        is_seeded.reset(outer)


class _SeedWatch(TorchFunctionMode):
    def __init__(self) -> None:
        self.seeds: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        self.seeds.add(torch.default_generator.initial_seed())
        return func(*args, **(kwargs or {}))
