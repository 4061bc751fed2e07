"""Dims whose values come from data. Each is one more than a size of 0 or more, and is found when some node has run."""

from __future__ import annotations

import math

from trtcore.ir.dims import Dim, Size, bounds, dims_in

FOUND = "found#"  # how their names start


def depends_on_data(*sizes: Size) -> bool:
    return any(dim.name.startswith(FOUND) for dim in dims_in(*sizes))


def found_size(name: str, *limits: Size | None) -> Size:
    """The size of that name, which is at most the largest of the limits. None is no limit."""
    most = max(math.inf if each is None else bounds(each)[1] for each in limits)
    return Dim(name, max=None if most == math.inf else max(int(most), 0) + 1).size - 1
