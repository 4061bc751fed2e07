"""The command to try when a dynamic axis has no range."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Mapping, Sequence

from trtcore.ir import Dim, Interface, Size, dims_in
from trtcore.ir.dims import as_size
from trtcore.ir.optima import nearest_allowed

_BATCH, _LENGTH = 8, 512


def advice(interface: Interface, given: Collection[str], arguments: Sequence[str]) -> str | None:
    """None if every axis has a range. `arguments` are those of the command that was run, for the inputs `given`."""
    open_dims = [dim for dim in interface.dim_sources if dim.max is None]
    if not open_dims:
        return None
    ranges, names, flags = _ranges(interface), _names(interface), []
    defined: set[Dim] = set()
    for port, tensor in zip(interface.signature.argument_ports, interface.inputs, strict=False):
        if port.name not in given and not defined.issuperset(set(dims_in(*tensor.shape)) & set(open_dims)):
            axes = [_axis(size, names, ranges) for size in tensor.shape]
            if None not in axes:
                flags += ["--input", f"{port.name}:{'x'.join(filter(None, axes))}"]
                defined.update(dims_in(*tensor.shape))
    source = interface.dim_sources[open_dims[0]]
    return (
        f"axis {source.axis} of input {interface.signature.inputs[source.input].name!r} has no upper limit, which "
        "TensorRT needs. Give each dynamic axis a range, as MIN..MAX or MIN..OPT..MAX. These are guesses:\n"
        f"  {shlex.join(['trtcore', *arguments, *flags])}"
    )


def _axis(size: Size, names: Mapping[Dim, str], ranges: Mapping[Dim, str]) -> str | None:
    """None for a size that the command line cannot spell."""
    if isinstance(size, int):
        return str(size)
    dims = dims_in(size)
    rest = size - sum(as_size(dim) for dim in dims)
    if not isinstance(rest, int) or rest < 0:
        return None
    terms = [f"{names[dim]}={ranges[dim]}" for dim in dims] + [str(rest)] * bool(rest)
    return f"[{'+'.join(terms)}]"


def _names(interface: Interface) -> dict[Dim, str]:
    """The model's own, as far as the command line can spell them."""
    names: dict[Dim, str] = {}
    for dim in interface.dim_sources:
        name = re.sub(r"^(?=\d)|\W+", "_", dim.name, flags=re.ASCII)
        while name in names.values():
            name += "_"
        names[dim] = name
    return names


def _ranges(interface: Interface) -> dict[Dim, str]:
    """A first axis is taken for a batch, and a past may be empty. The ends move to where the model's guards hold."""
    sources = interface.dim_sources
    wanted = (
        {dim: dim.lowest for dim in sources},
        {dim: dim.max or max(_LENGTH if source.axis else _BATCH, 2 * dim.lowest) for dim, source in sources.items()},
    )
    lowest, highest = (
        nearest_allowed(each, interface.input_guards) or {dim.name: at for dim, at in each.items()} for each in wanted
    )
    lowest |= {dim.name: 0 for dim in sources if dim.max is None and "past" in dim.name and "+" not in dim.name}
    return {dim: f"{min(lowest[dim.name], highest[dim.name])}..{highest[dim.name]}" for dim in sources}
