"""Runs a generator's models on one set of buffers. The host queues steps ahead, and fetches tokens a few at a time."""

from __future__ import annotations

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from trtcore.api.model import CompiledModel
from trtcore.generation.buffers import Buffers, Call, GpuBuffers, HostBuffers
from trtcore.generation.choosing import CARRIED, RECENT
from trtcore.generation.graphs import CACHE
from trtcore.generation.limits import ENCODER, STEP, Limits, input_types, largest_shape
from trtcore.generation.prompts import Prompt
from trtcore.generation.settings import Settings
from trtcore.ir import Array, DType

_MOST_BOUND_CALLS = 32
_SWAPPED = {name: f"next.{name}" for name in CARRIED} | {f"next.{name}": name for name in CARRIED}


class Decoder:
    """With no `gpu`, it runs the evaluator. Copies of the last row fill a batch up to a size that has an engine."""

    def __init__(self, models: Mapping[str, CompiledModel], limits: Limits, gpu: int | None) -> None:
        self._models, self._limits = models, limits
        inputs = input_types(models[STEP].interface)
        caches = {name: each for name, each in inputs.items() if name.startswith(CACHE)}
        self._row_bytes = {name: math.prod(largest_shape(x)[1:]) * x.dtype.itemsize for name, x in caches.items()}
        types: dict[str, tuple[int, DType]] = dict.fromkeys(caches, (0, DType.UINT8))  # together, to be zeroed at once
        for interface in (each.interface for each in models.values()):
            ports = *interface.signature.inputs, *interface.signature.result_ports
            for port, tensor in zip(ports, (*interface.inputs, *interface.outputs), strict=False):
                count = max(math.prod(largest_shape(tensor)), types.get(port.name, (0,))[0])
                types[port.name] = count, tensor.dtype
        types["spare"] = (max(self._row_bytes.values()) * limits.batch if limits.batch > 1 else 0), DType.UINT8
        self._buffers: Buffers = HostBuffers(types) if gpu is None else GpuBuffers(types, gpu)
        self._calls: OrderedDict[tuple[object, ...], Call] = OrderedDict()
        self._cached: Prompt | None = None  # what `logits` left in the caches

    def generate(self, prompt: Prompt, settings: Settings, seed: Callable[[], int]) -> Iterator[Array]:
        """The next token of each row, up to the settings' length. A row goes on past its end token."""
        rows, first = prompt.tokens.shape
        prompt = prompt.filled_to(self._limits.batch_for(rows))
        # A bind runs its model once, so all come before the first write.
        step = self._step(len(prompt.tokens), 1)
        # Each of the two reads what the other wrote, so nothing is copied back.
        choose = [self._bound(settings.chooser, {}, is_swapped) for is_swapped in (False, True)]
        self._read_prompt(prompt, 0)
        for name, array in settings.chooser_inputs(prompt.filled_to(self._limits.batch), self._limits, seed).items():
            self._buffers.write(name, array)

        def queued(done: int, count: int) -> Callable[[], Array]:
            for index in range(done, done + count):
                if index:
                    step()
                choose[index % 2]()
            fetch = self._buffers.read_later("next.recent" if (done + count) % 2 else "recent", (rows, RECENT))
            return lambda: fetch()[:, -count:].T

        # The GPU has the next tokens to work on while the host waits for these.
        ahead = int(self._buffers.is_asynchronous)
        coming, done, total = deque[Callable[[], Array]](), 0, settings.length - first
        while coming or done < total:
            while len(coming) <= ahead and done < total:
                count = min(RECENT, total - done) if ahead and done else 1
                coming.append(queued(done, count))
                done += count
            yield from coming.popleft()()

    def logits(self, prompt: Prompt) -> Array:
        """Those after the last token. Rows that go on from any rows of the last call are not read again."""
        rows = len(prompt.tokens)
        prompt = prompt.filled_to(self._limits.batch_for(rows))
        cached, self._cached, known = self._cached, None, 0
        if cached is not None and (parents := prompt.parents_in(cached)) is not None:
            self._reorder(parents)
            known = cached.tokens.shape[1]
        self._read_prompt(prompt, known)
        logits = self._buffers.read("logits", (rows, self._limits.vocabulary))
        self._cached = prompt
        return logits

    def _read_prompt(self, prompt: Prompt, known: int) -> None:
        """From the place `known` on. A chunk's padding comes after its tokens, so none of them sees it."""
        limits, (batch, length), self._cached = self._limits, prompt.tokens.shape, None
        chunks = []
        while length > (start := chunks[-1][0] + chunks[-1][1] if chunks else known):
            count = limits.chunk_for(length - start)
            # One that would pass the caches' end begins earlier, and writes some tokens again.
            chunks.append((min(start, limits.length - count), count))
        steps = [self._step(batch, count) for _, count in chunks]
        if not known:
            self._begin(prompt)
        tokens, positions = (_widened(each, limits.length, 0) for each in (prompt.tokens, prompt.positions))
        self._write(mask=_widened(prompt.mask, limits.length, 1))
        for (start, count), step in zip(chunks, steps, strict=True):
            part = np.s_[:, start : start + count]
            last = np.array([length - 1 - start])
            self._write(tokens=tokens[part], positions=positions[part], start=np.array([start]), last=last)
            step()

    def _begin(self, prompt: Prompt) -> None:
        # Attention multiplies what it hides by 0, which would not rid it of an earlier call's NaN.
        caches = list(self._row_bytes)
        self._buffers.zero(caches[0], caches[-1])
        if (source := prompt.source) is None:
            return
        dims, inputs = {"batch": len(source)}, {"source": source}
        if (mask := prompt.source_mask) is not None and self._limits.source is not None:
            width = dims["source"] = self._limits.source_for(source.shape[1])
            inputs = {"source": _widened(source, width, 0), "encoder_mask": _widened(mask, width, 0)}
            inputs["source_mask"] = _widened(mask, self._limits.source[0], 0)
        encode = self._bound(ENCODER, dims)
        self._write(**inputs)
        encode()

    def _reorder(self, parents: list[int]) -> None:
        moves = [(row, parent) for row, parent in enumerate(parents) if row != parent]
        for name, size in self._row_bytes.items() if moves else ():
            self._buffers.copy("spare", 0, name, 0, size * len(parents))
            for row, parent in moves:
                self._buffers.copy(name, row * size, "spare", parent * size, size)

    def _write(self, **arrays: Array) -> None:
        for name, array in arrays.items():
            if name in self._buffers:
                self._buffers.write(name, array)

    def _step(self, batch: int, tokens: int) -> Call:
        return self._bound(STEP, {"batch": batch, "tokens": tokens})

    def _bound(self, name: str, dims: Mapping[str, int], is_swapped: bool = False) -> Call:
        if (key := (name, *dims.values(), is_swapped)) not in self._calls:
            for each in ("tokens", "positions", "start"):  # an earlier call's may be out of range at this shape
                self._buffers.zero(each)
            self._calls[key] = self._buffers.bind(self._models[name], dims, _SWAPPED if is_swapped else None)
            if len(self._calls) > _MOST_BOUND_CALLS:
                self._calls.popitem(last=False)
        self._calls.move_to_end(key)
        return self._calls[key]


def _widened(rows: Array, width: int, filler: int) -> Array:
    wide = np.full((len(rows), width), filler, np.int32)
    wide[:, : rows.shape[1]] = rows
    return wide
