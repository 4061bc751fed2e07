"""What an executor asks of each step."""

from __future__ import annotations

import abc
import itertools
import math
from collections.abc import Mapping, Sequence

from trtcore.ir.launches import LibraryCall
from trtcore.runtime.gpu import cuda
from trtcore.storage.chain import Chain, Link

Shapes = Sequence[tuple[int, ...]]


def links_by_step(chain: Chain) -> list[list[Link]]:
    """The links of each step that a user sees: a kernel may take several launches."""
    return [list(links) for _, links in itertools.groupby(chain.links, lambda link: (link.inputs, link.outputs))]


class Step(abc.ABC):
    """One executor's use of a link of its chain. The GPU's context is current in every method."""

    addresses: Sequence[int] = ()
    scratch = 0

    def resize(self, shapes: Shapes, dims: Mapping[str, int]) -> int:
        """Take the shapes of the link's buffers, and give the bytes of scratch memory that they need."""
        return 0

    def bind(self, addresses: Sequence[int], scratch: int) -> None:
        self.addresses, self.scratch = addresses, scratch

    @abc.abstractmethod
    def enqueue(self, stream: int) -> None:
        """Queue its work, or raise an ExecutionError."""

    def can_be_captured(self, stream: int) -> bool:
        return True

    def release(self) -> None:  # noqa: B027
        """Free what it holds on the GPU now, even if a traceback still refers to it."""


class CopyStep(Step):
    def __init__(self, item_bytes: int) -> None:
        self._item_bytes, self._size = item_bytes, 0

    def resize(self, shapes: Shapes, dims: Mapping[str, int]) -> int:
        self._size = math.prod(shapes[0]) * self._item_bytes
        return 0

    def enqueue(self, stream: int) -> None:
        cuda.copy(self.addresses[1], self.addresses[0], self._size, stream)


class FillStep(Step):
    """Gives a kernel's output its first contents. The buffers are a source, or None for zeros, and the output."""

    def __init__(self, call: LibraryCall, gpu: cuda.Gpu) -> None:
        self._source, target = call.buffers
        assert target is not None
        self._target, self._item_bytes, self._size = target, dict(call.settings)["item_bytes"], 0

    def resize(self, shapes: Shapes, dims: Mapping[str, int]) -> int:
        self._size = math.prod(shapes[self._target]) * self._item_bytes
        return 0

    def enqueue(self, stream: int) -> None:
        if self._source is None:
            cuda.zero(self.addresses[self._target], self._size, stream)
        else:
            cuda.copy(self.addresses[self._target], self.addresses[self._source], self._size, stream)
