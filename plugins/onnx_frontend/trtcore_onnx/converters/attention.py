"""ONNX Runtime's attention ops, and its rotary embedding. Between them, heads are [batch, heads, length, size]."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from trtcore.sdk import Builder, DType, Operand, Size, UnsupportedFormError, Value, fixed_sizes, size_max
from trtcore_onnx.converters.common import register
from trtcore_onnx.converters.integer_layers import matmul_to_float


def _heads(b: Builder, x: Value, count: Size) -> Value:
    return b.move_axis(b.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), 2, 1)


def _joined(b: Builder, x: Value) -> Value:
    return b.flatten(b.move_axis(x, 1, 2), 2, 3)


def _kept_keys(b: Builder, mask: Value, batch: Size, keys: Size) -> Value:
    """From a mask, or from each row's length, or from its end and then its start."""
    if mask.rank in (2, 3):
        return b.greater(b.unsqueeze(mask, (1, 2)[: 4 - mask.rank]), 0)
    if mask.shape not in ((batch,), (2 * batch,)):
        raise UnsupportedFormError(f"its mask must have 2 or 3 axes, or 1 or 2 numbers for each row, not {mask.type}")
    ends, *starts = b.unbind(b.reshape(mask, (1 + (mask.shape != (batch,)), batch, 1, 1, 1)))
    kept = b.less(places := b.iota(keys, mask.dtype), ends)
    return b.logical_and(kept, b.greater_equal(places, starts[0])) if starts else kept


def _attend(
    b: Builder,
    heads: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    *,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = -10000,
) -> Value:
    """A masked key gets a finite penalty, so a row with no other attends to them all."""
    query, key, value = heads
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    terms = [] if bias is None else [bias]
    if mask is not None:
        penalty = b.constant(max(mask_filter_value, query.dtype.limits[0]), query.dtype)
        terms.append(b.where(_kept_keys(b, mask, batch, keys), 0, penalty))
    total = functools.reduce(b.add, terms) if terms else None
    is_causal = bool(unidirectional) and total is None and queries == keys
    if unidirectional and not is_causal:
        seen = b.less_equal(b.diagonal_offsets(queries, keys), keys - queries)
        total = seen if total is None else b.where(seen, total, -math.inf)
    return _joined(b, b.attention(query, key, value, total, scale=scale or None, causal=is_causal))


def _is_plain(*operands: Any, **settings: Any) -> str | None:
    asked = [name for name in ("past_present_share_buffer", "do_rotary") if settings.get(name)]
    return f"{asked[0]} is not converted" if asked else None


def _self_attention(
    b: Builder,
    projected: Sequence[Value],
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    num_heads: int,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    **settings: Any,
) -> list[Value]:
    query, key, value = (_heads(b, each, num_heads) for each in projected)
    if past is not None:
        key, value = (b.concat([old, new], 2) for old, new in zip(b.unbind(past), (key, value), strict=True))
    result = _attend(b, (query, key, value), mask, bias, **settings)
    return [result, b.stack([key, value])] if key.shape == value.shape else [result]


@register("com.microsoft.Attention", supports=_is_plain)
def attention(
    b: Builder,
    x: Value,
    weights: Value,
    biases: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    **settings: Any,
) -> list[Value]:
    sizes: Sequence[Size] = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    parts = zip(b.split(weights, sizes, 1), b.split(biases, sizes) if biases else [None] * 3, strict=True)
    projected = [b.linear(x, b.transpose(weight, (1, 0)), bias) for weight, bias in parts]
    return _self_attention(b, projected, mask, past, score_bias, **settings)


@register("com.microsoft.QAttention", supports=_is_plain)
def attention_of_levels(
    b: Builder,
    x: Value,
    weights: Value,
    biases: Value,
    x_step: Value,
    weight_step: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **settings: Any,
) -> list[Value]:
    projected = matmul_to_float(b, x, weights, x_step, weight_step, x_zero, weight_zero, biases)
    return _self_attention(b, b.split(projected, [weights.shape[1] // 3] * 3, 2), mask, past, None, **settings)


@register("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    biases: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *shared_buffer: Value | None,
    num_heads: int,
    **settings: Any,
) -> list[Value]:
    if any(shared_buffer):
        raise UnsupportedFormError("a past that shares its buffer with the present is not converted")
    if key is None:
        parts = [b.flatten(each, 2, 3) for each in b.unbind(query, 3)]
    else:
        parts = [query, key, value] if value else [query, *(b.flatten(each, 2, 3) for each in b.unbind(key, 3))]
    if biases is not None:  # keys and values that come as heads have theirs already
        sizes = [each.shape[2] if each.rank == 3 else each.shape[1] * each.shape[3] for each in parts]
        parts = [b.add(x, bias) if x.rank == 3 else x for x, bias in zip(parts, b.split(biases, sizes), strict=True)]
    query, key, value = (_heads(b, each, num_heads) if each.rank == 3 else each for each in parts)
    if past_key is not None and past_value is not None:
        key, value = b.concat([past_key, key], 2), b.concat([past_value, value], 2)
    return [_attend(b, (query, key, value), mask, score_bias, **settings), key, value]


def _rotated(b: Builder, x: Value, positions: Value, tables: Sequence[Value], interleaved: int, width: Size) -> Value:
    """The first `width` features of each head, turned in pairs. The positions are [batch, length]."""
    cos, sin = (b.unsqueeze(b.gather(b.narrow(each, 1, 0, width // 2), positions), 1) for each in tables)
    axis, pairs = (-1, (width // 2, 2)) if interleaved else (-2, (2, width // 2))
    real, imaginary = b.unbind(b.reshape(b.narrow(x, 3, 0, width), (*x.shape[:3], *pairs)), axis)
    turned = [
        b.subtract(b.multiply(real, cos), b.multiply(imaginary, sin)),
        b.add(b.multiply(real, sin), b.multiply(imaginary, cos)),
    ]
    result = b.flatten(b.stack(turned, -1), 3, 4) if interleaved else b.concat(turned, 3)
    return result if width == x.shape[3] else b.concat([result, b.slice(x, 3, width)], 3)


@register("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    b: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
) -> Value:
    if scale != 1:
        raise UnsupportedFormError("its scale must be 1")
    heads = x if x.rank == 4 else _heads(b, x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if positions.rank < 2:  # that of the first token
        positions = b.unsqueeze(b.add(b.iota(heads.shape[2]), b.reshape(positions, ())), 0)
    result = _rotated(b, heads, positions, (cos, sin), interleaved, rotary_embedding_dim or heads.shape[3])
    return result if x.rank == 4 else _joined(b, result)


def _written(b: Builder, past: Value | None, new: Value, starts: Value, length: Size) -> Value:
    """A cache of this length. Each row has the new tokens from its own start on, and zeros after them."""
    if past is None:
        return new
    whole, count = b.concat([past, new], 2), new.shape[2]
    places = b.iota(length)
    offsets = b.subtract(places, starts)
    sources = b.where(b.less(offsets, 0), places, b.add(b.minimum(offsets, count - 1), past.shape[2]))
    spread = b.broadcast_to(b.unsqueeze(sources, (1, 3)), (*new.shape[:2], length, new.shape[3]))
    moved = b.gather_elements(whole, spread, 2)
    return b.where(b.unsqueeze(b.less(offsets, count), (1, 3)), moved, 0)


def _attend_in_steps(
    b: Builder, heads: Sequence[Value], seen: Value, bias: Value | None, scale: float, cap: float, sink: Operand | None
) -> Value:
    """Attention whose scores are capped by tanh, or whose softmax has one more term."""
    query = heads[0]
    key, value = (b.repeat(each, query.shape[1] // each.shape[1], 1) for each in heads[1:])
    scores = b.cast(b.matmul(b.multiply(query, scale), key, transpose_b=True), DType.FLOAT32)
    scores = b.activation("scaled_tanh", scores, alpha=cap, beta=1 / cap) if cap else scores
    scores = b.where(seen, scores if bias is None else b.add(scores, bias), -math.inf)
    if sink is not None:
        sinks = b.reshape(b.tensor(sink, DType.FLOAT32), (-1, 1, 1))
        scores = b.concat([scores, b.broadcast_to(sinks, (*scores.shape[:3], 1))], 3)
    return b.matmul(b.cast(b.narrow(b.softmax(scores), 3, 0, key.shape[2]), value.dtype), value)


@register("com.microsoft.GroupQueryAttention")
def group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    score_bias: Value | None = None,
    sinks: Value | None = None,
    *others: Value | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    **settings: Any,
) -> list[Value]:
    settings.pop("qk_norm_epsilon", None)
    plain = {"causal": 1, "k_quant_type": "NONE", "v_quant_type": "NONE"}
    if any(others) or any(each != plain.get(name, 0) for name, each in settings.items()):
        raise UnsupportedFormError("it must be causal, with a plain cache and no norms of its own")
    counts = num_heads, kv_num_heads, kv_num_heads
    if key is None or value is None:
        query, key, value = b.split(_heads(b, query, sum(counts)), counts, 1)
    else:
        query, key, value = (_heads(b, x, count) for x, count in zip((query, key, value), counts, strict=True))
    length, (size,) = query.shape[2], fixed_sizes(query.shape[3:])
    stated = b.as_size(total_length)
    total = _cache_length(b, stated, past_key.shape[2] if past_key else 0, length)
    # A first prompt is padded on the right, and starts at 0 however short its row is.
    ends = b.add(b.cast(b.reshape(last_positions, (-1, 1)), DType.INT64), 1)
    if b.depends_on_data(stated):  # only a size that is read is checked
        ends = b.add(ends, stated - total)
    starts = b.maximum(b.subtract(ends, length), 0)
    positions = b.add(starts, b.iota(length))
    if do_rotary and cos and sin:
        turns = position_ids or positions
        query, key = (_rotated(b, x, turns, (cos, sin), rotary_interleaved, 2 * cos.shape[1]) for x in (query, key))
    key, value = _written(b, past_key, key, starts, total), _written(b, past_value, value, starts, total)
    ages = b.subtract(b.unsqueeze(positions, (1, 3)), b.iota(total))
    seen = b.greater_equal(ages, 0)
    seen = b.logical_and(seen, b.less(ages, local_window_size)) if local_window_size >= 0 else seen
    sink = sinks or (0.0 if smooth_softmax == 1 else None)
    if softcap or sink is not None:
        result = _attend_in_steps(b, (query, key, value), seen, score_bias, scale or size**-0.5, softcap, sink)
    else:
        mask = seen if score_bias is None else b.where(seen, score_bias, -math.inf)
        result = b.attention(query, key, value, mask, scale=scale or None)
    return [_joined(b, result), key, value]


def _cache_length(b: Builder, total: Size, past: Size, new: Size) -> Size:
    """A past that has room for the stated total keeps its length. Only shapes can tell that it has."""
    if b.depends_on_data(total):
        b.guards.equal(total, past + new, "a total length from data must be that of the past and the new tokens")
        return past + new
    b.guards.require(total, "<=", past + new, "the total length cannot exceed the past and the new tokens")
    b.guards.require(new, "<=", total, "the total length must count the new tokens")
    return size_max(total, past)
