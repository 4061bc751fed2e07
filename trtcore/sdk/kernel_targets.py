"""The GPUs that kernels are compiled for while a model is imported."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

from trtcore.target.architectures import architecture_named
from trtcore.target.devices import architecture_at_hand

_named: ContextVar[Sequence[str]] = ContextVar("gpus", default=())


@contextlib.contextmanager
def importing_for(gpus: Sequence[str]) -> Iterator[None]:
    """`gpus` are those of `BuildOptions`."""
    outer = _named.set(gpus)
    try:
        yield
    finally:
        _named.reset(outer)


def target_architectures() -> list[int]:
    """Those that the build names, oldest first; or else that of the GPU at hand, if there is one."""
    return sorted(set(map(architecture_named, _named.get()))) or list(filter(None, [architecture_at_hand()]))
