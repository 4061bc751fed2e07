"""How torch writes each conformance case."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch._higher_order_ops import scan, while_loop
from torch.ao.quantization.fx import _decomposed  # noqa: F401  (it defines the quantized_decomposed ops)

from trtcore.sdk import Case, CaseWriter, NotExpressibleError
from trtcore_torch.tensors import TORCH_DTYPES, from_numpy

Spelling = Callable[..., Any]


def _slice(x: Any, axis: int, start: int | None, stop: int | None, step: int) -> Any:
    if step < 0:  # torch has no negative steps
        x, start, stop = x.flip(axis), *(None if end is None else -1 - end for end in (start, stop))
    return x[(slice(None),) * (axis % x.dim()) + (slice(start, stop, abs(step)),)]


def _pad(x: Any, padding: Any, mode: str, value: float) -> Any:
    amounts = [amount for pair in padding[::-1] for amount in pair]
    if mode == "constant":
        return F.pad(x, amounts, value=value)
    return F.pad(x, amounts[:-4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _assign_slice(x: Any, update: Any, start: int, stop: int | None, step: int) -> Any:
    x = x.clone()
    x[:, start:stop:step] = update
    return x


def _reduction(function: Spelling, x: Any, axes: Any, keepdim: bool, **settings: Any) -> Any:
    return function(x, dim=tuple(range(x.dim())) if axes is None else axes, keepdim=keepdim, **settings)


def _product(x: Any, axes: Any, keepdim: bool) -> Any:
    return x.prod() if axes is None else functools.reduce(lambda y, axis: y.prod(axis, keepdim), axes[::-1], x)


def _layer(name: str, x: Any, *operands: Any, **settings: Any) -> Any:
    renamed = {
        "strides": "stride",
        "dilations": "dilation",
        "window": "kernel_size",
        "counts_padding": "count_include_pad",
        "sizes": "output_size",
    }
    return getattr(F, f"{name}{x.dim() - 2}d")(
        x, *operands, **{renamed.get(key, key): each for key, each in settings.items()}
    )


def _resize(x: Any, sizes: Any, mode: str, align_corners: bool) -> Any:
    if mode == "nearest":
        return F.interpolate(x, sizes)
    return F.interpolate(x, sizes, mode=("", "bi", "tri")[len(sizes) - 1] + mode, align_corners=align_corners)


def _attention(query: Any, key: Any, value: Any, mask: Any = None, *, causal: bool, scale: float) -> Any:
    is_grouped = query.shape[1] != key.shape[1]
    return F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=is_grouped)


def _recurrent(function: Spelling, x: Any, *parameters: Any) -> Any:
    zeros = x.new_zeros(len(parameters) // 4, x.shape[1], parameters[1].shape[1])
    initial = (zeros, zeros) if function is torch.lstm else zeros
    return function(x, initial, parameters, True, 1, 0.0, False, len(parameters) == 8, False)[0]


def _decay(initial: Any, rows: Any) -> Any:
    return scan(lambda state, row: (state * 0.5 + row, state * 0.5 + row), initial, rows)


def _fibonacci(a: Any, b: Any, trips: Any) -> Any:
    return while_loop(lambda a, b, left: left > 0, lambda a, b, left: (b.clone(), a + b, left - 1), (a, b, trips))[:2]


def _double_until(x: Any, limit: float) -> Any:
    count = torch.zeros((), dtype=torch.int64)
    return while_loop(lambda x, count: x.sum() < limit, lambda x, count: (x * 2, count + 1), (x, count))


def _affine(name: str, x: Any, step: Any, zero_point: Any, axis: int | None) -> Any:
    ops, limits = torch.ops.quantized_decomposed, torch.iinfo(zero_point.dtype)
    grid = limits.min, limits.max, zero_point.dtype
    if axis is None:
        return getattr(ops, f"{name}_per_tensor").tensor(x, step, zero_point.long(), *grid)
    return getattr(ops, f"{name}_per_channel")(x, step, zero_point.long(), axis, *grid)


def _fake_quantize(x: Any, step: Any, zero_point: Any, axis: int | None) -> Any:
    limits = torch.iinfo(zero_point.dtype)
    if axis is None:
        return torch.fake_quantize_per_tensor_affine(x, step, zero_point.int(), limits.min, limits.max)
    return torch.fake_quantize_per_channel_affine(x, step, zero_point.int(), axis, limits.min, limits.max)


def _update_by_mask(x: Any, mask: Any) -> Any:
    result = x.clone()
    result[mask] = x[mask].cumsum(0)
    return result


def _stft(x: Any, window: Any, hop: int) -> Any:
    spectra = torch.stft(x, len(window), hop, window=window, center=False, return_complex=True)
    return torch.view_as_real(spectra).transpose(1, 2)


def _vision_spelling(op: str) -> Spelling:
    try:
        vision = importlib.import_module("torchvision.ops")
    except ImportError as error:
        raise NotExpressibleError(f"{op} needs torchvision, which is not installed") from error
    if op == "nms":
        return lambda boxes, scores, threshold: vision.nms(boxes, scores, threshold)
    return lambda x, weight, offsets, mask=None, **settings: vision.deform_conv2d(
        x, offsets, weight, mask=mask, **settings
    )


_IN_TORCHVISION = ("nms", "deformable_conv")
_SAME_IN_TORCH = """abs negative sign floor ceil trunc square exp expm1 sin cos sinh cosh atan asinh sqrt reciprocal
log log1p log2 log10 tan asin acos atanh acosh erf rsqrt round isnan isinf add subtract multiply minimum maximum divide
floor_divide remainder fmod not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
logical_not bitwise_and bitwise_or bitwise_xor bitwise_not where sigmoid tanh matmul nonzero tril triu reshape
argmin argmax bincount inverse"""
_SAME_IN_FUNCTIONAL = "relu relu6 softplus softsign silu mish selu elu celu prelu linear"
_LAYERS = {"conv": "conv", "conv_transpose": "conv_transpose", "max_pool": "max_pool", "average_pool": "avg_pool"}
_LAYERS |= {"adaptive_average_pool": "adaptive_avg_pool", "adaptive_max_pool": "adaptive_max_pool"}
_REDUCTIONS = {"min": "amin", "max": "amax", "variance": "var"} | {
    each: each for each in ("sum", "mean", "any", "all", "logsumexp")
}

SPELLINGS: dict[str, Spelling] = {
    **{name: getattr(torch, name) for name in _SAME_IN_TORCH.split()},
    **{name: getattr(F, name) for name in _SAME_IN_FUNCTIONAL.split()},
    **{name: functools.partial(_layer, own) for name, own in _LAYERS.items()},
    **{name: functools.partial(_reduction, getattr(torch, own)) for name, own in _REDUCTIONS.items()},
    "power": torch.pow,
    "equal": torch.eq,
    "scale": lambda x, factor, bias: x * factor + bias,
    "clip": lambda x, low, high: x.clamp(low, high),
    "cast": lambda x, dtype: x.to(TORCH_DTYPES[dtype]),
    "hard_sigmoid": F.hardsigmoid,
    "hard_swish": F.hardswish,
    "leaky_relu": lambda x, alpha: F.leaky_relu(x, alpha),
    "thresholded_relu": lambda x, alpha: F.threshold(x, alpha, 0),
    "gelu": lambda x, approximate: F.gelu(x, approximate="tanh" if approximate else "none"),
    "softmax": lambda x, axis: x.softmax(axis),
    "log_softmax": lambda x, axis: x.log_softmax(axis),
    "prod": _product,
    "norm": lambda x, order, axis, keepdim: torch.linalg.vector_norm(x, order, axis, keepdim),
    "cumulative_sum": lambda x, axis: x.cumsum(axis),
    "top_k": lambda x, k, axis, largest: tuple(x.topk(k, axis, largest)),
    "sort": lambda x, axis, descending: x.sort(axis, descending).values,
    "stable_sort": lambda x: tuple(x.sort(stable=True)),
    "shuffle_axes": lambda x, shape, permutation: x.reshape(shape).permute(permutation).reshape_as(x),
    "flatten": lambda x, first, last: x.flatten(first, last),
    "squeeze": lambda x, axis: x.squeeze(axis),
    "unsqueeze": lambda x, axis: x.unsqueeze(axis),
    "transpose": lambda x, permutation: x.permute(permutation),
    "broadcast_like": lambda x, other: x.expand_as(other),
    "tile": lambda x, repeats: x.tile(repeats),
    "repeat": lambda x, count, axis: x.repeat_interleave(count, axis),
    "concat": lambda *parts, axis: torch.cat(parts, axis),
    "stack": lambda *parts, axis: torch.stack(parts, axis),
    "split": lambda x, sizes, axis: x.split(sizes, axis),
    "slice": _slice,
    "select": lambda x, axis, index: x.select(axis, index),
    "flip": lambda x, axes: x.flip(axes),
    "roll": lambda x, shift, axis: x.roll(shift, axis),
    "pad": _pad,
    "pixel_shuffle": lambda x, factor: F.pixel_shuffle(x, factor),
    "size": lambda x, axis: torch.full((), x.shape[axis]),
    "full_like": lambda x, value: torch.full_like(x, value),
    "positions": lambda x, axis: torch.arange(x.shape[axis]),
    "divide_by_size": lambda x, axis: x / x.shape[axis],
    "reshape_like": lambda x, other: x.reshape_as(other),
    "first_half": lambda x: x[:, : x.shape[1] // 2],
    "gather": lambda x, indices, axis: x[(slice(None),) * (axis % x.dim()) + (indices,)],
    "gather_elements": lambda x, indices, axis: x.gather(axis, indices),
    "scatter_elements": lambda x, indices, updates, axis: x.scatter(axis, indices, updates),
    "gather_nd": lambda x, coordinates: x[coordinates.unbind(1)],
    "scatter_nd": lambda x, coordinates, updates: x.index_put(coordinates.unbind(1), updates),
    "scatter_add": lambda x, indices, updates: x.index_add(0, indices, updates),
    "scatter_reduce": lambda x, indices, updates, reduction: x.scatter_reduce(
        0, indices, updates, _REDUCTIONS.get(reduction, reduction)
    ),
    "embedding": lambda table, indices: F.embedding(indices, table),
    "one_hot": lambda indices, depth: F.one_hot(indices, depth).float(),
    "assign_slice": _assign_slice,
    "select_by_mask": lambda x, mask: x[mask],
    "unique": lambda x: x.unique(return_inverse=True, return_counts=True),
    "repeat_by_counts": lambda x, counts: x.repeat_interleave(counts, 0),
    "range_to_total": lambda counts: torch.arange(counts.sum().item()),
    "slice_to_count": lambda x, mask: x[: mask.sum().item()],
    "update_by_mask": _update_by_mask,
    "reduce_masked_rows": lambda x, mask, reduction: getattr(torch, _REDUCTIONS[reduction])(x[mask], 0),
    "sort_masked": lambda x, mask: x[mask].sort().values,
    "fft": lambda x, inverse: torch.view_as_real(
        (torch.fft.ifft if inverse else torch.fft.fft)(torch.view_as_complex(x))
    ),
    "rfft": lambda x: torch.view_as_real(torch.fft.rfft(x)),
    "irfft": lambda x: torch.fft.irfft(torch.view_as_complex(x)),
    "stft": _stft,
    "determinant": torch.linalg.det,
    "solve": torch.linalg.solve,
    "integer_pool": lambda x, reduction, window, stride: (F.max_pool2d if reduction == "max" else F.avg_pool2d)(
        x, window, stride
    ),
    "add_noise": lambda x, scale, distribution: (
        x + scale * (torch.randn_like(x) if distribution == "normal" else torch.rand_like(x))
    ),
    "einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "attention": _attention,
    "layer_norm": lambda x, weight, bias, epsilon: F.layer_norm(x, weight.shape, weight, bias, epsilon),
    "rms_norm": lambda x, weight, epsilon: F.rms_norm(x, weight.shape, weight, epsilon),
    "group_norm": lambda x, weight, bias, groups, epsilon: F.group_norm(x, groups, weight, bias, epsilon),
    "instance_norm": lambda x, weight, bias, epsilon: F.instance_norm(x, weight=weight, bias=bias, eps=epsilon),
    "batch_norm": lambda x, mean, variance, weight, bias, epsilon: F.batch_norm(
        x, mean, variance, weight, bias, eps=epsilon
    ),
    "resize": _resize,
    "grid_sample": F.grid_sample,
    "branch": lambda x, y: torch.cond(x.sum() > 0, lambda x, y: x * 2 + y, lambda x, y: x - y, (x, y)),
    "double_until": _double_until,
    "fibonacci": _fibonacci,
    "decay": _decay,
    "rnn": functools.partial(_recurrent, torch.rnn_tanh),
    "lstm": functools.partial(_recurrent, torch.lstm),
    "gru": functools.partial(_recurrent, torch.gru),
    "quantize": functools.partial(_affine, "quantize"),
    "dequantize": functools.partial(_affine, "dequantize"),
    "fake_quantize": _fake_quantize,
}


class _CaseModule(torch.nn.Module):
    def __init__(self, case: Case, spelling: Spelling) -> None:
        super().__init__()
        self._compute = functools.partial(spelling, **case.attributes)
        self._arrange = case.arrange
        for index, constant in enumerate(case.constants):
            self.register_buffer(f"constant_{index}", from_numpy(constant, torch.device("cpu")))

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self._compute(*self._arrange(inputs, list(self.buffers())))


class _Poisson(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.poisson(x)


class TorchCaseWriter(CaseWriter):
    def write(self, case: Case) -> torch.nn.Module:
        if case.op in _IN_TORCHVISION:
            return _CaseModule(case, _vision_spelling(case.op)).eval()
        if case.op not in SPELLINGS:
            raise NotExpressibleError(f"torch has no {case.op}")
        return _CaseModule(case, SPELLINGS[case.op]).eval()

    def write_unsupported(self) -> tuple[torch.nn.Module, str]:
        return torch.nn.Sequential(_Poisson()), "poisson"

    def snapshot(self, source: torch.nn.Module) -> object:
        state = {name: (tensor.dtype, tensor.tolist()) for name, tensor in source.state_dict().items()}
        return state, sorted(vars(source)), source.training
