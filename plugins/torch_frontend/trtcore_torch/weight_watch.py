"""Tells whether weights have changed. A write through `.data` or in inference mode leaves no other trace."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch

_COLUMNS = 1021  # a prime, so that rows which change places land in other columns
_BYTES_AT_ONCE = 64 << 20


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
