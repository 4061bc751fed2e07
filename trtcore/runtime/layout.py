"""What is worked out once for each set of input shapes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from trtcore.ir import Interface

_ALIGNMENT = 512  # what TensorRT asks of scratch memory, which follows the block


class BufferLayout:
    """Checked shapes, and the place of every input and output in one block of GPU memory."""

    def __init__(self, interface: Interface, input_shapes: Sequence[tuple[int, ...]]) -> None:
        dims = self.dims = interface.bind_dims(input_shapes)
        self.input_shapes = tuple(input_shapes)
        self.output_shapes = tuple(tensor.shape_at(dims) for tensor in interface.outputs)
        tensors = zip((*interface.inputs, *interface.outputs), (*self.input_shapes, *self.output_shapes), strict=True)
        sizes = [math.prod(shape) * tensor.dtype.itemsize for tensor, shape in tensors]
        *offsets, self.size = itertools.accumulate(map(padded, sizes), initial=0)
        spans = list(zip(offsets, sizes, strict=True))
        self.input_spans, self.output_spans = spans[: len(input_shapes)], spans[len(input_shapes) :]
        self.has_results = any(size for _, size in self.output_spans)  # with none, there is nothing to capture


def padded(size: int) -> int:
    """The room for a buffer of this many bytes. An empty one has an address of its own too."""
    return (size // _ALIGNMENT + 1) * _ALIGNMENT
