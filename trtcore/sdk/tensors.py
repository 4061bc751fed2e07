"""How the runtime reads and makes one library's tensors."""

from __future__ import annotations

import abc
from typing import Any, NamedTuple

from trtcore.errors import InputError
from trtcore.ir import Array, DType


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]
    dtype: str  # NumPy's name for it
    gpu: int | None  # the CUDA device, or None for host memory


class TensorAdapter(abc.ABC):
    """A library of host tensors needs only the first three methods."""

    @abc.abstractmethod
    def describe(self, tensor: Any) -> TensorInfo: ...

    @abc.abstractmethod
    def to_numpy(self, tensor: Any) -> Array:
        """The contents on the host; a view if that is possible."""

    @abc.abstractmethod
    def from_numpy(self, array: Array, like: Any) -> Any:
        """A tensor with these contents, on the device of `like`."""

    def copy(self, tensor: Any) -> Any:
        return self.from_numpy(self.to_numpy(tensor).copy(), tensor)

    def as_pairs(self, tensor: Any) -> Any:
        """A complex tensor as a real one with a last axis of 2. To be written or bound, it must be a view.

        This and the next are for models with complex arguments or results.
        """
        raise InputError(f"{type(self).__name__} cannot read complex tensors")

    def as_complex(self, pairs: Any) -> Any:
        raise InputError(f"{type(self).__name__} cannot make complex tensors")

    def corner(self, tensor: Any, index: tuple[slice, ...]) -> Any:
        """`tensor[index]`, for results whose size comes from data."""
        return self.from_numpy(self.to_numpy(tensor)[index].copy(), tensor)

    def memory_span(self, tensor: Any) -> tuple[int, int] | None:
        """The first address of the contents and the one after them. This and the next two are for models that
        change an argument in place.
        """
        return None

    def is_writable(self, tensor: Any) -> bool:
        return False

    def assign(self, tensor: Any, contents: Any) -> None:
        raise InputError(f"{type(self).__name__} cannot write to tensors")

    def current_stream(self, gpu: int) -> int | None:
        """The stream on which the caller's work is queued. With None, a call uses its own and waits for it."""
        return None

    def device_address(self, tensor: Any, stream: int) -> tuple[int, Any] | None:
        """The address of the contents, dense and ready on `stream`, and what keeps them alive.

        With None, the contents travel through `to_numpy`.
        """
        return None

    def allocate(self, shape: tuple[int, ...], dtype: DType, gpu: int) -> tuple[int, Any]:
        """The address of a new dense GPU tensor, and the tensor."""
        raise InputError(f"{type(self).__name__} cannot make GPU tensors")

    def publish(self, tensor: Any, like: Any) -> Any:
        """What the caller gets for a tensor from `allocate`, once the work that fills it is queued."""
        return tensor
