"""Tells whether weights have changed. A write through `.data` or in inference mode leaves no other trace."""

from __future__ import annotations

import contextlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import torch

_COLUMNS = 1021  # a prime, so that rows which change places land in other columns
_BYTES_AT_ONCE = 64 << 20
_is_marked: Callable[[torch.Tensor], bool] = vars(torch._C)["_is_cow_tensor"]
_address: Callable[[torch.Tensor], int] = vars(torch._C)["_data_address"]  # `data_ptr` would count as a write


def fingerprint(weights: Iterable[torch.Tensor]) -> tuple[int, ...]:
    """Sums of all their bits, made where they are. On a GPU this waits for the stream."""
    by_device: dict[torch.device, list[torch.Tensor]] = defaultdict(list)
    for each in weights:
        if type(each) in (torch.Tensor, torch.nn.Parameter) and each.layout is torch.strided and each.numel():
            by_device[each.device].append(each.detach().contiguous().view(-1).view(torch.uint8))
    sums = (torch.stack(list(map(_column_sums, _batches(parts)))) for parts in by_device.values())
    return tuple(zlib.crc32(each.numpy(force=True).data) for each in sums)


def _batches(parts: list[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    batch: list[torch.Tensor] = []
    size = 0
    for part in parts:
        if batch and size + len(part) > _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
        batch.append(part)
        size += len(part)
    yield batch


def _column_sums(parts: list[torch.Tensor]) -> torch.Tensor:
    padding = parts[0].new_zeros(-sum(map(len, parts)) % (8 * _COLUMNS))
    return torch.cat([*parts, padding]).view(torch.int64).view(-1, _COLUMNS).sum(0)


class WriteWatch:
    """Tells in microseconds, with no wait for the GPU, that no tensor has been written since it was made.

    It marks their memory as copy-on-write. With no other owner nothing is ever copied, but torch takes the mark off
    when any op asks to write. Memory that torch does not own, or that NumPy can reach, is summed instead.
    """

    _markings = 0  # a mark that another watch has put back says nothing

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        self._marked: list[torch.Tensor] = []
        self._summed: list[torch.Tensor] = []
        for each in tensors:
            (self._marked if self._mark(each) else self._summed).append(each)
        self._seen = self._state()

    def is_untouched(self) -> bool:
        """False does not mean that a value differs."""
        return all(map(_is_marked, self._marked)) and self._state() == self._seen

    def _state(self) -> tuple[object, ...]:
        places = list(map(_address, self._marked)), list(map(torch.Tensor.storage_offset, self._marked))
        return WriteWatch._markings, places, fingerprint(self._summed)

    @staticmethod
    def _mark(tensor: torch.Tensor) -> bool:
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout is not torch.strided:
            return False
        if not (tensor.is_cuda or tensor.is_cpu) or not tensor.numel() or not tensor.untyped_storage().resizable():
            return False
        if not _is_marked(tensor):
            with contextlib.suppress(RuntimeError):  # its allocator has no such marks
                torch._lazy_clone(tensor.detach())
                WriteWatch._markings += 1
        return _is_marked(tensor)
