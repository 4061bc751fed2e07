"""How Paddle writes each conformance case, as a static program."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from trtcore.sdk import Array, Case, CaseInput, CaseWriter, DType, NotExpressibleError
from trtcore_paddle.serialising import as_json, import_paddle

paddle = import_paddle("writing the conformance cases")
F, control = paddle.nn.functional, paddle.static.nn
Spelling = Callable[..., Any]


def _along(x: Any, axis: int, index: Any) -> Any:
    return x[(slice(None),) * (axis % x.ndim) + (index,)]


def _pad(x: Any, padding: Any, mode: str, value: float) -> Any:
    if mode == "constant":
        return F.pad(x, [amount for pair in padding for amount in pair], value=value)
    return F.pad(x, [*padding[3], *padding[2]], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _reduction(function: Spelling, x: Any, axes: Any, keepdim: bool) -> Any:
    return function(x, axis=axes and list(axes), keepdim=keepdim)


def _layer(name: str, x: Any, *operands: Any, **settings: Any) -> Any:
    if "counts_padding" in settings:
        settings["exclusive"] = not settings.pop("counts_padding")
    if name == _LAYERS["max_pool"] and max(settings.pop("dilations")) > 1:
        raise NotExpressibleError("Paddle's max pooling has no dilation")
    renamed = {"strides": "stride", "dilations": "dilation", "window": "kernel_size", "sizes": "output_size"}
    settings = {
        renamed.get(key, key): list(each) if isinstance(each, tuple) else each for key, each in settings.items()
    }
    return getattr(F, name.format(x.ndim - 2))(x, *operands, **settings)


def _resize(x: Any, sizes: Any, mode: str, align_corners: bool) -> Any:
    mode = mode if mode == "nearest" else ("", "bi", "tri")[len(sizes) - 1] + mode
    layout = ("NCW", "NCHW", "NCDHW")[len(sizes) - 1]
    return F.interpolate(x, list(sizes), mode=mode, align_corners=align_corners, data_format=layout)


def _attention(query: Any, key: Any, value: Any, mask: Any = None, *, causal: bool, scale: float) -> Any:
    """As Paddle's own MultiHeadAttention does it; the fused op is only for GPUs."""
    key, value = (each.repeat_interleave(query.shape[1] // key.shape[1], 1) for each in (key, value))
    scores = paddle.matmul(query, key, transpose_y=True) * scale
    hidden = paddle.full_like(scores, -np.inf)
    if mask is not None:
        scores = paddle.where(mask, scores, hidden) if mask.dtype == paddle.bool else scores + mask
    return paddle.matmul(F.softmax(scores + hidden.triu(1) if causal else scores), value)


def _recurrent(mode: str, x: Any, *parameters: Any) -> Any:
    directions, size = len(parameters) // 4, parameters[1].shape[1]
    zeros = paddle.zeros([directions, x.shape[1] if x.shape[1] > 0 else paddle.shape(x)[1], size])
    weights = sorted(parameters, key=lambda each: -each.ndim)
    settings = 0.0, directions == 2, x.shape[2], size, 1, mode, 0, True
    states = [zeros, zeros] if mode == "LSTM" else [zeros]
    return paddle._C_ops.rnn(x, states, weights, None, paddle.zeros([1], "uint8"), *settings)[0]


def _decay(initial: Any, rows: Any) -> Any:
    history = paddle.tensor.create_array("float32")

    def step(index: Any, state: Any) -> Any:
        state = state * 0.5 + rows[index]
        paddle.tensor.array_write(state, index, history)
        return index + 1, state

    _, last = control.while_loop(lambda index, _: index < paddle.shape(rows)[0], step, [_zero(), initial])
    return last, paddle.tensor.manipulation.tensor_array_to_tensor(history, 0, True)[0]


def _zero() -> Any:
    return paddle.zeros([], "int64")


def _quantize(x: Any, step: Any, zero_point: Any, axis: int | None) -> Any:
    """Paddle holds the levels in floats, and its scale is the largest value."""
    scale, zeros = (step * 127).reshape([-1]), zero_point.astype("float32").reshape([-1])
    operands = x, scale, zeros, paddle.zeros([1]), paddle.zeros([1])
    result = paddle._C_ops.quantize_linear(*operands, -1 if axis is None else axis, 8, -128, 127, 0, True, False)[0]
    return result.astype(zero_point.dtype)


def _update_by_mask(x: Any, mask: Any) -> Any:
    return paddle.index_put(x, (mask,), x[mask].cumsum(0))


def _stft(x: Any, window: Any, hop: int) -> Any:
    """The steps of `paddle.signal.stft`, which takes no window in a static program."""
    frames = paddle.signal.frame(x, window.shape[0], hop).transpose([0, 2, 1])
    return paddle.as_real(paddle.fft.rfft(frames * window))


_SAME_IN_PADDLE = """abs sign floor ceil trunc square exp expm1 sin cos sinh cosh atan asinh sqrt reciprocal log log1p
log2 log10 tan asin acos atanh acosh erf rsqrt round isnan isinf add subtract multiply minimum maximum floor_divide
remainder equal not_equal less_equal greater_equal logical_and logical_or logical_xor logical_not bitwise_and
bitwise_or bitwise_xor bitwise_not where tanh matmul nonzero tril triu argmin argmax squeeze unsqueeze cast gather_nd
bincount inverse"""
_SAME_IN_FUNCTIONAL = (
    "relu relu6 sigmoid softplus softsign silu mish selu elu celu prelu gelu softmax log_softmax grid_sample"
)
_LAYERS = {
    "conv": "conv{}d",
    "conv_transpose": "conv{}d_transpose",
    "max_pool": "max_pool{}d",
    "average_pool": "avg_pool{}d",
    "adaptive_average_pool": "adaptive_avg_pool{}d",
    "adaptive_max_pool": "adaptive_max_pool{}d",
}
_REDUCTIONS = ("sum", "mean", "prod", "min", "max", "any", "all", "logsumexp")

SPELLINGS: dict[str, Spelling] = {
    **{name: getattr(paddle, name) for name in _SAME_IN_PADDLE.split()},
    **{name: getattr(F, name) for name in _SAME_IN_FUNCTIONAL.split()},
    **{name: functools.partial(_layer, own) for name, own in _LAYERS.items()},
    **{name: functools.partial(_reduction, getattr(paddle, name)) for name in _REDUCTIONS},
    "negative": paddle.neg,
    "divide": lambda x, y: x / y,
    "power": paddle.pow,
    "less": paddle.less_than,
    "greater": paddle.greater_than,
    "scale": lambda x, factor, bias: paddle.scale(x, factor, bias),
    "clip": lambda x, low, high: x.clip(low, high),
    "hard_sigmoid": F.hardsigmoid,
    "hard_swish": F.hardswish,
    "leaky_relu": lambda x, alpha: F.leaky_relu(x, alpha),
    "thresholded_relu": lambda x, alpha: F.thresholded_relu(x, alpha),
    "variance": lambda x, axes, keepdim, correction: paddle.var(x, list(axes), bool(correction), keepdim),
    "norm": lambda x, order, axis, keepdim: paddle.linalg.vector_norm(x, order, axis, keepdim),
    "cumulative_sum": lambda x, axis: x.cumsum(axis),
    "top_k": lambda x, k, axis, largest: x.topk(k, axis, largest),
    "sort": lambda x, axis, descending: paddle.sort(x, axis, descending),
    "stable_sort": lambda x: (paddle.sort(x, stable=True), paddle.argsort(x, stable=True)),
    "shuffle_axes": lambda x, shape, permutation: (
        x.reshape(list(shape)).transpose(list(permutation)).reshape(paddle.shape(x))
    ),
    "reshape": lambda x, shape: x.reshape(list(shape)),
    "flatten": lambda x, first, last: x.flatten(first, last),
    "transpose": lambda x, permutation: x.transpose(list(permutation)),
    "broadcast_like": lambda x, other: x.expand(paddle.shape(other)),
    "tile": lambda x, repeats: x.tile(list(repeats)),
    "repeat": lambda x, count, axis: x.repeat_interleave(count, axis),
    "concat": lambda *parts, axis: paddle.concat(parts, axis),
    "stack": lambda *parts, axis: paddle.stack(parts, axis),
    "split": lambda x, sizes, axis: x.split(list(sizes), axis),
    "slice": lambda x, axis, start, stop, step: _along(x, axis, slice(start, stop, step)),
    "select": _along,
    "flip": lambda x, axes: x.flip(list(axes)),
    "roll": lambda x, shift, axis: x.roll(shift, axis),
    "pad": _pad,
    "pixel_shuffle": lambda x, factor: F.pixel_shuffle(x, factor),
    "size": lambda x, axis: paddle.shape(x)[axis],
    "full_like": lambda x, value: paddle.full_like(x, value),
    "positions": lambda x, axis: paddle.arange(paddle.shape(x)[axis], dtype="int64"),
    "divide_by_size": lambda x, axis: x / paddle.shape(x)[axis].astype(x.dtype),
    "reshape_like": lambda x, other: x.reshape(paddle.shape(other)),
    "first_half": lambda x: x[:, : paddle.shape(x)[1] // 2],
    "gather": lambda x, indices, axis: (
        paddle.gather(x, indices, axis) if indices.ndim == 1 else _along(x, axis, indices)
    ),
    "gather_elements": lambda x, indices, axis: x.take_along_axis(indices, axis),
    "scatter_elements": lambda x, indices, updates, axis: x.put_along_axis(indices, updates, axis),
    "scatter_nd": lambda x, coordinates, updates: paddle.index_put(x, coordinates.unbind(1), updates),
    "scatter_add": lambda x, indices, updates: paddle.index_add(x, indices, 0, updates),
    "scatter_reduce": lambda x, indices, updates, reduction: x.put_along_axis(
        indices, updates, 0, {"max": "amax", "min": "amin", "prod": "mul"}[reduction], broadcast=False
    ),
    "embedding": lambda table, indices: F.embedding(indices, table),
    "one_hot": lambda indices, depth: F.one_hot(indices, depth),
    "assign_slice": lambda x, update, start, stop, step: paddle.static.setitem(
        x.clone(), (slice(None), slice(start, stop, step)), update
    ),
    "select_by_mask": paddle.masked_select,
    "unique": lambda x: paddle.unique(x, return_inverse=True, return_counts=True),
    "repeat_by_counts": lambda x, counts: x.repeat_interleave(counts, 0),
    "range_to_total": lambda counts: paddle.arange(counts.sum(), dtype="int64"),
    "slice_to_count": lambda x, mask: x[: mask.sum()],
    "update_by_mask": _update_by_mask,
    "reduce_masked_rows": lambda x, mask, reduction: getattr(paddle, reduction)(x[mask], 0),
    "sort_masked": lambda x, mask: paddle.sort(paddle.masked_select(x, mask)),
    "fft": lambda x, inverse: paddle.as_real((paddle.fft.ifft if inverse else paddle.fft.fft)(paddle.as_complex(x))),
    "rfft": lambda x: paddle.as_real(paddle.fft.rfft(x)),
    "irfft": lambda x: paddle.fft.irfft(paddle.as_complex(x)),
    "stft": _stft,
    "determinant": paddle.linalg.det,
    "solve": paddle.linalg.solve,
    "nms": lambda boxes, scores, threshold: paddle.vision.ops.nms(boxes, threshold, scores),
    "deformable_conv": lambda x, weight, offsets, mask=None, **settings: paddle.vision.ops.deform_conv2d(
        x, offsets, weight, mask=mask, **settings
    ),
    "add_noise": lambda x, scale, distribution: (
        x + scale * (paddle.randn if distribution == "normal" else paddle.rand)(paddle.shape(x))
    ),
    "linear": lambda x, weight, bias=None: F.linear(x, weight.T, bias),
    "einsum": lambda *operands, equation: paddle.einsum(equation, *operands),
    "attention": _attention,
    "layer_norm": lambda x, weight, bias, epsilon: F.layer_norm(
        x, weight.shape, weight.flatten(), bias.flatten(), epsilon
    ),
    "rms_norm": lambda x, weight, epsilon: x * paddle.rsqrt(x.square().mean(-1, keepdim=True) + epsilon) * weight,
    "group_norm": lambda x, weight, bias, groups, epsilon: F.group_norm(x, groups, epsilon, weight, bias),
    "instance_norm": lambda x, weight, bias, epsilon: F.instance_norm(x, weight=weight, bias=bias, eps=epsilon),
    "batch_norm": lambda *operands, epsilon: F.batch_norm(*operands, epsilon=epsilon),
    "resize": _resize,
    "branch": lambda x, y: control.cond(x.sum() > 0, lambda: x * 2 + y, lambda: x - y),
    "double_until": lambda x, limit: control.while_loop(
        lambda x, count: x.sum() < limit, lambda x, count: (x * 2, count + 1), [x, _zero()]
    ),
    "fibonacci": lambda a, b, trips: control.while_loop(
        lambda a, b, left: left > 0, lambda a, b, left: (b.clone(), a + b, left - 1), [a, b, trips]
    )[:2],
    "decay": _decay,
    "rnn": functools.partial(_recurrent, "RNN_TANH"),
    "lstm": functools.partial(_recurrent, "LSTM"),
    "gru": functools.partial(_recurrent, "GRU"),
    "quantize": _quantize,
}


class PaddleCaseWriter(CaseWriter):
    def write(self, case: Case) -> Any:
        if reason := _obstacle(case):
            raise NotExpressibleError(reason)
        try:
            return _program(case, SPELLINGS[case.op])
        except TypeError as error:
            if "expected_dtype" not in str(error):
                raise
            raise NotExpressibleError(f"this build of Paddle has no {case.op} of {case.inputs[0].dtype}") from error

    def write_unsupported(self) -> tuple[Any, str]:
        case = Case("lgamma", "lgamma", (CaseInput("x", (2, 3), DType.FLOAT32),), {})
        return _program(case, paddle.lgamma), "pd_op.lgamma"

    def snapshot(self, source: Any) -> object:
        return as_json(source)


def _obstacle(case: Case) -> str | None:
    if case.op in ("dequantize", "fake_quantize"):
        return "in a static program, Paddle's CPU runs dequantize_linear with the kernel of quantize_linear"
    if case.op == "integer_pool":
        return "Paddle pools only floats"
    if case.op not in SPELLINGS:
        return f"Paddle has no {case.op}"
    if case.op == "quantize" and case.constants[1].any():
        return "Paddle's kernels ignore zero points"
    if case.op == "layer_norm" and case.attributes["epsilon"] > 1e-3:
        return "Paddle's layer norm takes an epsilon of at most 0.001"
    return "Paddle's CPU relu turns NaN into 0" if case.name == "relu/nan_and_infinity" else None


def _program(case: Case, spelling: Spelling) -> Any:
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(program := paddle.static.Program()):
        inputs = [
            paddle.static.data(
                each.name, [size if isinstance(size, int) else -1 for size in each.shape], str(each.dtype)
            )
            for each in case.inputs
        ]
        results = spelling(*case.arrange(inputs, list(map(_constant, case.constants))), **case.attributes)
        for column, result in enumerate(paddle.utils.flatten(results)):
            paddle._pir_ops.fetch(result, f"y{column}", column)
    return program


def _constant(array: Array) -> Any:
    """`assign` takes only the wider types."""
    dtype = DType.of(array.dtype)
    wide = array.astype(np.float32 if dtype.is_float else np.int64)
    return paddle.assign(wide).astype(str(dtype))
