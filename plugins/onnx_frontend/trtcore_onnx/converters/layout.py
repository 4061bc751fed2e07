"""Making, reshaping, cutting and joining tensors."""

from __future__ import annotations

from typing import Any

from trtcore.sdk import (
    Array,
    Builder,
    DType,
    Operand,
    Size,
    UnsupportedFormError,
    Value,
    bounds,
    ceil_divide,
    normalise_axis,
    product,
    size_max,
    size_min,
)
from trtcore_onnx.converters.common import Listed, contents_of, dtype_of, ints_in, lengths_in, register, sizes_in
from trtcore_onnx.converters.held import Tensor, stored


def _is_dense(**forms: Any) -> str | None:
    return (
        "it holds strings or a sparse tensor"
        if forms.keys() & {"value_string", "value_strings", "sparse_value"}
        else None
    )


@register("Constant", supports=_is_dense)
def constant(b: Builder, **forms: Any) -> Tensor:
    ((form, value),) = forms.items()
    if form == "value":
        return stored(value, b.constant)
    return b.constant(value, DType.INT64 if form.startswith("value_int") else None)


@register("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Value, *, value: Array | None = None) -> Tensor:
    sizes = lengths_in(b, shape)
    return b.full(sizes, 0.0) if value is None else stored(value.reshape(()), lambda fill: b.full(sizes, fill))


@register("Shape")
def shape(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.sizes(x.shape[start:end])


@register("Size")
def size(b: Builder, x: Value) -> Value:
    return b.tensor(x.type.element_count)


@register("Range")
def arange(b: Builder, *limits: Value, stash_type: int = 1) -> Value:
    if any(b.known_sizes(each) is None and b.known_contents(each) is None for each in limits):
        start, stop, step = (each if each.dtype.is_float else b.scalars(each)[0] for each in limits)
        return b.arange_by_data(start, stop, step, limits[0].dtype)
    start, stop, step = (
        contents_of(b, each).item() if each.dtype.is_float else sizes_in(b, each)[0] for each in limits
    )
    return b.arange(start, stop, step, limits[0].dtype)


@register("EyeLike")
def eye_like(b: Builder, x: Value, *, k: int, dtype: int | None = None) -> Value:
    return b.cast(b.equal(b.diagonal_offsets(*x.shape[-2:]), k), x.dtype if dtype is None else dtype_of(dtype))


@register("Trilu")
def triangle(b: Builder, x: Value, k: Value | None = None, *, upper: int) -> Value:
    offsets = b.diagonal_offsets(*x.shape[-2:])
    is_kept = (b.greater_equal if upper else b.less_equal)(offsets, b.reshape(k, ()) if k else 0)
    return b.where(is_kept, x, b.constant(0, x.dtype))


@register("Reshape")
def reshape(b: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = sizes_in(b, shape)
    for axis, wanted in enumerate([] if allowzero else sizes):
        if wanted == 0:
            sizes[axis] = x.shape[axis]
        elif not isinstance(wanted, int) and wanted not in x.shape[axis : axis + 1]:
            own = size_min(x.shape[axis], 1) if axis < x.rank and b.depends_on_data(wanted) else 1
            b.guards.require(own, "<=", wanted, "a size of 0 would stand for the input's own")
    return b.reshape(x, sizes)


@register("Flatten")
def flatten(b: Builder, x: Value, *, axis: int) -> Value:
    return b.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@register("Squeeze")
def squeeze(b: Builder, x: Value, listed: Value | None = None, *, axes: Listed | None = None) -> Value:
    given = listed or axes
    return b.squeeze_ones(x) if given is None else b.squeeze(x, ints_in(b, given))


@register("Unsqueeze")
def unsqueeze(b: Builder, x: Value, listed: Value | None = None, *, axes: Listed = ()) -> Value:
    return b.unsqueeze(x, ints_in(b, listed or axes))


@register("Transpose")
def transpose(b: Builder, x: Value, *, perm: list[int] | None = None) -> Value:
    return b.transpose(x, perm or range(x.rank)[::-1])


@register("Expand")
def expand(b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast(x, b.full(lengths_in(b, shape), False))[0]


@register("Tile")
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    return b.tile(x, lengths_in(b, repeats))


@register("Concat")
def concat(b: Builder, *parts: Value, axis: int = 1) -> Value:
    return b.concat(parts, axis)


@register("Split")
def split(
    b: Builder, x: Value, listed: Value | None = None, *, num_outputs: int, axis: int = 0, split: Listed | None = None
) -> list[Value]:
    if (given := listed or split) is not None:
        return b.split(x, sizes_in(b, given), axis)
    share = ceil_divide(x.shape[axis], num_outputs)
    return [b.slice(x, axis, part * share, (part + 1) * share) for part in range(num_outputs)]


@register("Slice")
def strided_slice(
    b: Builder, x: Value, starts: Listed, ends: Listed, axes: Listed | None = None, steps: Value | None = None
) -> Value:
    firsts, stops = (b.scalars(each) if isinstance(each, Value) else list(each) for each in (starts, ends))
    listed = range(len(firsts)) if axes is None else ints_in(b, axes)
    strides = ints_in(b, steps or [1] * len(firsts))
    for axis, start, stop, step in zip(listed, firsts, stops, strides, strict=True):
        # Going back from before the first element, ONNX starts at it, and Python gives nothing.
        if step < 0 and isinstance(start, Value):
            start = b.maximum(start, -x.shape[axis])
        elif step < 0 and not isinstance(start, Value) and bounds(start)[1] < 0:
            start = size_max(start + x.shape[axis], 0)
        x = b.slice_by_data(x, axis, start, stop, step)
    return x


@register("Pad")
def pad(
    b: Builder,
    x: Value,
    listed: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
    pads: Listed = (),
    value: Operand = 0,
) -> Value:
    amounts, padded = sizes_in(b, listed or pads), range(x.rank) if axes is None else ints_in(b, axes)
    by_axis: dict[int, tuple[Size, Size]] = {
        normalise_axis(axis, x.rank): (amounts[place], amounts[place + len(padded)])
        for place, axis in enumerate(padded)
    }
    pairs = [by_axis.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode != "constant":  # ONNX crops first
        x = b.pad(x, [(size_min(before, 0), size_min(after, 0)) for before, after in pairs])
        pairs = [(size_max(before, 0), size_max(after, 0)) for before, after in pairs]
    return b.pad(x, pairs, mode, b.reshape(fill, ()) if fill else value)


@register("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return b.depth_to_space(x, blocksize, mode)


@register("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    if mode not in ("DCR", "CRD"):
        raise UnsupportedFormError(f"there is no mode {mode}")
    blocks = b.reshape(x, (batch, channels, height // blocksize, blocksize, width // blocksize, blocksize))
    return b.flatten(b.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)), 1, 3)
