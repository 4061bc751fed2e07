"""Reshaping, joining, splitting and padding."""

from __future__ import annotations

from trtcore.sdk import Builder, Size, Value, dims_in, size_min
from trtcore_paddle.converters.common import Listed, channels_first, int_in, ints_in, register, scalar_in, sizes_in

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

unbind = register("unbind")(Builder.unbind)


@register("reshape reshape_")
def reshape(b: Builder, x: Value, shape: Listed) -> Value:
    sizes = sizes_in(b, shape)
    copied = [] if 0 in x.shape else [axis for axis, size in enumerate(sizes) if size == 0]
    for axis in copied:
        sizes[axis] = x.shape[axis]
    if copied and any(dim.lowest == 0 for dim in dims_in(*x.shape)):
        reason = "for an empty tensor, Paddle takes a 0 in the shape literally; give the size itself"
        b.guards.require(size_min(sum(sizes[axis] for axis in copied), 1), "<=", x.type.element_count, reason)
    return b.reshape(x, sizes)


@register("flatten flatten_")
def flatten(b: Builder, x: Value, *, start_axis: int, stop_axis: int) -> Value:
    return b.flatten(x, start_axis, stop_axis)


@register("squeeze squeeze_")
def squeeze(b: Builder, x: Value, axes: Listed) -> Value:
    return b.squeeze_ones(x, ints_in(b, axes) or None)


@register("unsqueeze unsqueeze_")
def unsqueeze(b: Builder, x: Value, axes: Listed) -> Value:
    for axis in ints_in(b, axes):
        x = b.unsqueeze(x, axis)
    return x


@register("transpose")
def transpose(b: Builder, x: Value, *, perm: list[int]) -> Value:
    return b.transpose(x, perm)


@register("flip")
def flip(b: Builder, x: Value, *, axis: list[int]) -> Value:
    return b.flip(x, axis) if x.rank else x


@register("roll")
def roll(b: Builder, x: Value, shifts: Listed, *, axis: list[int]) -> Value:
    rolled = x if axis else b.flatten(x)
    for each, shift in zip(axis or [0], sizes_in(b, shifts), strict=True):
        rolled = b.gather(rolled, b.remainder(b.subtract(b.iota(rolled.shape[each]), shift), rolled.shape[each]), each)
    return b.reshape(rolled, x.shape)


@register("expand")
def expand(b: Builder, x: Value, shape: Listed) -> Value:
    sizes = sizes_in(b, shape)
    return b.broadcast_to(x, (x.shape[axis] if size == -1 else size for axis, size in enumerate(sizes, -len(sizes))))


@register("expand_as")
def expand_as(b: Builder, x: Value, y: Value | None, *, target_shape: list[int]) -> Value:
    return b.broadcast_to(x, target_shape if y is None else y.shape)


@register("tile")
def tile(b: Builder, x: Value, repeats: Listed) -> Value:
    return b.tile(x, sizes_in(b, repeats))


@register("repeat_interleave")
def repeat_interleave(b: Builder, x: Value, *, repeats: int, axis: int, output_size: int = -1) -> Value:
    return b.repeat(x, repeats, axis)


@register("meshgrid")
def meshgrid(b: Builder, vectors: list[Value]) -> list[Value]:
    return b.broadcast(*(b.reshape(each, (-1, *[1] * (len(vectors) - 1 - axis))) for axis, each in enumerate(vectors)))


@register("concat")
def concat(b: Builder, tensors: list[Value], axis: Value) -> Value:
    return b.concat(tensors, int_in(b, axis))


@register("stack")
def stack(b: Builder, tensors: list[Value], *, axis: int) -> Value:
    if all(each.type.element_count == 1 for each in tensors):  # legacy programs mix [] and [1] in a shape
        tensors = [b.with_rank(each, max(other.rank for other in tensors)) for each in tensors]
    return b.stack(tensors, axis)


@register("split")
def split(b: Builder, x: Value, sections: Listed, axis: Value) -> list[Value]:
    along, lengths = int_in(b, axis), sizes_in(b, sections)
    rest: Size = x.shape[along] - sum(length for length in lengths if length != -1)
    return b.split(x, [rest if length == -1 else length for length in lengths], along)


@register("split_with_num")
def split_evenly(b: Builder, x: Value, axis: Value, *, num: int) -> list[Value]:
    along = int_in(b, axis)
    return b.split(x, [x.shape[along] // num] * num, along)


@register("pad")
def pad(b: Builder, x: Value, value: Value, *, paddings: list[int]) -> Value:
    return b.pad(x, list(zip(paddings[::2], paddings[1::2], strict=True)), value=scalar_in(b, value))


@register("pad3d")
def pad3d(b: Builder, x: Value, paddings: Listed, *, mode: str, pad_value: float, data_format: str) -> Value:
    amounts = sizes_in(b, paddings)
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    return channels_first(b, x, data_format, lambda x: b.pad(x, pairs, _PAD_MODES[mode], pad_value))


@register("shuffle_channel")
def shuffle_channel(b: Builder, x: Value, *, group: int) -> Value:
    return b.reshape(b.move_axis(b.reshape(x, (x.shape[0], group, -1, *x.shape[2:])), 1, 2), x.shape)


@register("pixel_shuffle")
def pixel_shuffle(b: Builder, x: Value, *, upscale_factor: int, data_format: str) -> Value:
    return channels_first(b, x, data_format, lambda x: b.depth_to_space(x, upscale_factor))


@register("temporal_shift")
def temporal_shift(b: Builder, x: Value, *, seg_num: int, shift_ratio: float, data_format: str) -> Value:
    def shifted(x: Value) -> Value:
        channels = int_in(b, b.sizes(x.shape[1:2]))
        cuts = [0, int(channels * shift_ratio), int(channels * 2 * shift_ratio), channels]
        clips = b.pad(b.reshape(x, (-1, seg_num, *x.shape[1:])), [(1, 1), (0, 0), (0, 0), (0, 0)])
        parts = [b.slice(b.narrow(clips, 1, start, seg_num), 2, *cuts[i : i + 2]) for i, start in enumerate((0, 2, 1))]
        return b.reshape(b.concat(parts, 2), x.shape)

    return channels_first(b, x, data_format, shifted)


@register("triu")
def triu(b: Builder, x: Value, *, diagonal: int) -> Value:
    return b.where(b.less(b.diagonal_offsets(*x.shape[-2:]), diagonal), False, x)


@register("tril")
def tril(b: Builder, x: Value, *, diagonal: int) -> Value:
    return b.where(b.greater(b.diagonal_offsets(*x.shape[-2:]), diagonal), False, x)


@register("diag")
def diag(b: Builder, x: Value, *, offset: int, padding_value: float) -> Value:
    if x.rank == 2:
        rows, columns = b.slice(b.iota(x.shape[0]), 0, max(-offset, 0)), b.slice(b.iota(x.shape[1]), 0, max(offset, 0))
        return b.index(x, [b.slice(rows, 0, 0, columns.shape[0]), b.slice(columns, 0, 0, rows.shape[0])])
    row = b.pad(b.flatten(x), [(max(offset, 0), max(-offset, 0))])
    return b.where(b.equal(b.diagonal_offsets(*row.shape * 2), offset), row, b.tensor(padding_value, x.dtype))


@register("channel_shuffle")
def channel_shuffle(b: Builder, x: Value, *, groups: int, data_format: str) -> Value:
    return channels_first(b, x, data_format, lambda x: shuffle_channel(b, x, group=groups))


@register("pixel_unshuffle")
def pixel_unshuffle(b: Builder, x: Value, *, downscale_factor: int, data_format: str) -> Value:
    def unshuffled(x: Value) -> Value:
        (batch, channels, height, width), size = x.shape, downscale_factor
        blocks = b.reshape(x, (batch, channels, height // size, size, width // size, size))
        return b.flatten(b.transpose(blocks, (0, 1, 3, 5, 2, 4)), 1, 3)

    return channels_first(b, x, data_format, unshuffled)


@register("unstack")
def unstack(b: Builder, x: Value, *, axis: int, num: int) -> list[Value]:
    return [b.squeeze(each, axis) for each in b.split(x, [1] * num, axis)]


@register("broadcast_tensors")
def broadcast_tensors(b: Builder, tensors: list[Value]) -> list[Value]:
    return b.broadcast(*tensors)
