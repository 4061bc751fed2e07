"""What a generator's models can take, read from their interfaces."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from trtcore.generation.graphs import CACHE
from trtcore.ir import Interface, TensorType, bounds

STEP, ENCODER = "step", "encoder"
_SMALLEST_CHUNK = 16


@dataclass(frozen=True)
class Limits:
    batch: int
    length: int
    chunk: int
    vocabulary: int
    source: tuple[int, ...] | None  # the largest shape of one row of an encoder's input
    source_vocabulary: int  # 0, unless that is text

    @classmethod
    def of(cls, interfaces: Mapping[str, Interface], source_vocabulary: int = 0) -> Limits:
        inputs = input_types(interfaces[STEP])
        batch, chunk = largest_shape(inputs["tokens"])
        length = min(largest_shape(each)[2] for name, each in inputs.items() if name.startswith(CACHE))
        source = largest_shape(input_types(interfaces[ENCODER])["source"])[1:] if ENCODER in interfaces else None
        return cls(batch, length, chunk, largest_shape(interfaces[STEP].outputs[0])[1], source, source_vocabulary)

    @property
    def source_is_text(self) -> bool:
        return self.source_vocabulary > 0

    @property
    def batches(self) -> list[int]:
        """The batch sizes that have an engine of their own for decoding."""
        return sorted(set(map(self.batch_for, range(1, self.batch + 1))))

    def batch_for(self, rows: int) -> int:
        return min(_power_of_two(rows), self.batch)

    def chunk_for(self, tokens: int) -> int:
        """Few sizes are used, so that a new length of prompt finds its bound call made."""
        return 1 if tokens == 1 else min(_power_of_two(max(tokens, _SMALLEST_CHUNK)), self.chunk)

    def source_for(self, tokens: int) -> int:
        assert self.source is not None
        return min(_power_of_two(max(tokens, _SMALLEST_CHUNK)), self.source[0])


def input_types(interface: Interface) -> Mapping[str, TensorType]:
    return {port.name: each for port, each in zip(interface.signature.inputs, interface.inputs, strict=True)}


def largest_shape(tensor: TensorType) -> tuple[int, ...]:
    return tuple(int(bounds(size)[1]) for size in tensor.shape)


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
