"""How ONNX writes each conformance case."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtcore.sdk import Case, CaseInput, CaseWriter, DType, Frontend, NotExpressibleError
from trtcore_onnx.running import in_evaluator

_OPSET = 23


class _Nodes:
    """`g.Add(x, y)` adds a node and gives its output's name. An input that is no name becomes a constant."""

    def __init__(self, dtype: DType, ranks: dict[str, int]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.dtype, self.ranks = dtype, ranks
        self._names = (f"t{number}" for number in itertools.count())

    def __getattr__(self, op: str) -> Callable[..., Any]:
        def add(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
            names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            results = [next(self._names) for _ in range(outputs)]
            self.nodes.append(helper.make_node(op, names, results, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def constant(self, value: Any) -> str:
        if not isinstance(value, np.ndarray):
            value = np.array(value, self.dtype.numpy if isinstance(value, float) else np.int64)
        name: str = self.Constant(value=numpy_helper.from_array(value))
        self.ranks[name] = value.ndim
        return name

    def subgraph(self, count: int, build: Callable[..., list[str]]) -> onnx.GraphProto:
        outer, self.nodes, inputs = self.nodes, [], [next(self._names) for _ in range(count)]
        outputs = [self.Identity(each) for each in build(*inputs)]
        nodes, self.nodes = self.nodes, outer
        return helper.make_graph(nodes, "body", list(map(_untyped, inputs)), list(map(_untyped, outputs)))


def _untyped(name: str) -> onnx.ValueInfoProto:
    return helper.make_empty_tensor_value_info(name)


def _code(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(DType(dtype).numpy))


def _plain(op: str, g: _Nodes, *operands: str, **attributes: Any) -> Any:
    renamed = {
        "keepdim": "keepdims",
        "groups": "group",
        "window": "kernel_shape",
        "counts_padding": "count_include_pad",
    }
    if "padding" in attributes:
        attributes["pads"] = attributes.pop("padding") * 2
    return getattr(g, op)(*operands, **{renamed.get(name, name): each for name, each in attributes.items()})


def _reduction(op: str, g: _Nodes, x: str, axes: Any, keepdim: bool) -> Any:
    x = g.Cast(x, to=_code("int64")) if op == "ReduceSum" and g.dtype is DType.BOOL else x
    return getattr(g, op)(x, axes or "", keepdims=keepdim)


def _slice(g: _Nodes, x: str, axis: int, start: int | None, stop: int | None, step: int) -> Any:
    far = int(math.copysign(2**62, step))
    return g.Slice(x, [-far if start is None else start], [far if stop is None else stop], [axis], [step])


def _resize(g: _Nodes, x: str, sizes: Any, mode: str, align_corners: bool) -> Any:
    coordinates = "asymmetric" if mode == "nearest" else "align_corners" if align_corners else "half_pixel"
    axes = list(range(2, 2 + len(sizes)))
    return g.Resize(
        x, "", "", sizes, axes=axes, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode="floor"
    )


def _total(g: _Nodes, x: str) -> Any:
    return g.ReduceSum(x, keepdims=0)


def _double_until(g: _Nodes, x: str, limit: float) -> Any:
    def body(trip: str, flag: str, x: str, count: str) -> list[str]:
        doubled = g.Mul(x, 2.0)
        return [g.Less(_total(g, doubled), limit), doubled, g.Add(count, 1)]

    return g.Loop("", g.Less(_total(g, x), limit), x, 0, body=g.subgraph(4, body), outputs=2)


def _count(g: _Nodes, mask: str) -> Any:
    return g.ReduceSum(g.Cast(mask, to=_code("int64")))


def _sorted(g: _Nodes, x: str) -> Any:
    return g.TopK(x, g.Shape(x), largest=0, outputs=2)


def _unique(g: _Nodes, x: str) -> list[str]:
    values, _, inverse, counts = g.Unique(x, outputs=4)
    return [values, inverse, counts]


def _update_by_mask(g: _Nodes, x: str, mask: str) -> Any:
    rows = g.Transpose(g.NonZero(mask))
    return g.ScatterND(x, rows, g.CumSum(g.Compress(x, mask, axis=0), 0))


def _nms(g: _Nodes, boxes: str, scores: str, threshold: float) -> Any:
    kept = g.NonMaxSuppression(
        g.Unsqueeze(boxes, [0]), g.Unsqueeze(scores, [0, 1]), [2**62], np.array([threshold], np.float32)
    )
    return g.Gather(kept, 2, axis=1)


def _integer_pool(g: _Nodes, x: str, reduction: str, window: int, stride: int) -> Any:
    if reduction != "max" or g.dtype.itemsize > 1:
        raise NotExpressibleError("of integers, ONNX pools only the maxima of 8 bits")
    return g.MaxPool(x, kernel_shape=[window] * 2, strides=[stride] * 2)


_SAME_NAME = """Abs Sign Floor Ceil Exp Sin Cos Sinh Cosh Atan Asinh Sqrt Reciprocal Log Tan Asin Acos Atanh Acosh Erf
Round IsNaN IsInf Add Equal Less Greater Where Relu Sigmoid Tanh Softplus Softsign Mish Selu Elu Celu Softmax ArgMin
ArgMax Concat Gather MatMul Einsum Conv"""
_OTHER_NAME = """negative:Neg subtract:Sub multiply:Mul power:Pow minimum:Min maximum:Max less_equal:LessOrEqual
greater_equal:GreaterOrEqual logical_and:And logical_or:Or logical_xor:Xor logical_not:Not bitwise_and:BitwiseAnd
bitwise_or:BitwiseOr bitwise_xor:BitwiseXor bitwise_not:BitwiseNot hard_swish:HardSwish leaky_relu:LeakyRelu
thresholded_relu:ThresholdedRelu log_softmax:LogSoftmax gather_elements:GatherElements embedding:Gather
scatter_elements:ScatterElements gather_nd:GatherND scatter_nd:ScatterND conv_transpose:ConvTranspose max_pool:MaxPool
average_pool:AveragePool layer_norm:LayerNormalization rms_norm:RMSNormalization instance_norm:InstanceNormalization
grid_sample:GridSample quantize:QuantizeLinear dequantize:DequantizeLinear determinant:Det"""
_PLAIN = {name.lower(): name for name in _SAME_NAME.split()} | dict(pair.split(":") for pair in _OTHER_NAME.split())
_REDUCTIONS = {"any": "Max", "all": "Min", "logsumexp": "LogSumExp"} | {
    each.lower(): each for each in ("Sum", "Mean", "Prod", "Min", "Max")
}

SPELLINGS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_plain, op) for name, op in _PLAIN.items()},
    **{name: functools.partial(_reduction, f"Reduce{op}") for name, op in _REDUCTIONS.items()},
    "divide": lambda g, *operands: g.Div(*(each if g.dtype.is_float else g.Cast(each, to=1) for each in operands)),
    "remainder": lambda g, x, y: g.Mod(g.Add(g.Mod(x, y, fmod=1), y), y, fmod=1) if g.dtype.is_float else g.Mod(x, y),
    "fmod": lambda g, x, y: g.Mod(x, y, fmod=1),
    "not_equal": lambda g, x, y: g.Not(g.Equal(x, y)),
    "clip": lambda g, x, low, high: g.Clip(x, *("" if bound is None else bound for bound in (low, high))),
    "cast": lambda g, x, dtype: g.Cast(x, to=_code(dtype)),
    "hard_sigmoid": lambda g, x: g.HardSigmoid(x, alpha=1 / 6),
    "gelu": lambda g, x, approximate: g.Gelu(x, approximate="tanh" if approximate else "none"),
    "prelu": lambda g, x, slopes: g.PRelu(x, g.Reshape(slopes, [-1] + [1] * (g.ranks[x] - 2))),
    "cumulative_sum": lambda g, x, axis: g.CumSum(x, axis),
    "top_k": lambda g, x, k, axis, largest: g.TopK(x, [k], axis=axis, largest=largest, outputs=2),
    "stable_sort": _sorted,
    "shuffle_axes": lambda g, x, shape, permutation: g.Reshape(
        g.Transpose(g.Reshape(x, shape), perm=permutation), g.Shape(x)
    ),
    "reshape": lambda g, x, shape: g.Reshape(x, shape),
    "squeeze": lambda g, x, axis: g.Squeeze(x, [axis]),
    "unsqueeze": lambda g, x, axis: g.Unsqueeze(x, [axis]),
    "transpose": lambda g, x, permutation: g.Transpose(x, perm=permutation),
    "broadcast_like": lambda g, x, other: g.Expand(x, g.Shape(other)),
    "tile": lambda g, x, repeats: g.Tile(x, repeats),
    "split": lambda g, x, sizes, axis: g.Split(x, sizes, axis=axis, outputs=len(sizes)),
    "slice": _slice,
    "select": lambda g, x, axis, index: g.Gather(x, index, axis=axis),
    "flip": lambda g, x, axes: functools.reduce(lambda y, axis: _slice(g, y, axis, None, None, -1), axes, x),
    "tril": lambda g, x, diagonal: g.Trilu(x, diagonal, upper=0),
    "triu": lambda g, x, diagonal: g.Trilu(x, diagonal),
    "pad": lambda g, x, padding, mode, value: g.Pad(x, np.array(padding).T.ravel(), value, mode=mode),
    "pixel_shuffle": lambda g, x, factor: g.DepthToSpace(x, blocksize=factor, mode="CRD"),
    "size": lambda g, x, axis: g.Gather(g.Shape(x), axis),
    "positions": lambda g, x, axis: g.Range(0, g.Gather(g.Shape(x), axis), 1),
    "reshape_like": lambda g, x, other: g.Reshape(x, g.Shape(other)),
    "first_half": lambda g, x: g.Slice(x, [0], g.Div(g.Shape(x, start=1), 2), [1]),
    "one_hot": lambda g, indices, depth: g.OneHot(indices, depth, np.array([0, 1], np.float32)),
    "scatter_add": lambda g, x, indices, updates: g.ScatterND(x, g.Unsqueeze(indices, [1]), updates, reduction="add"),
    "scatter_reduce": lambda g, *operands, reduction: g.ScatterElements(
        *operands, reduction="mul" if reduction == "prod" else reduction
    ),
    "nonzero": lambda g, x: g.Transpose(g.NonZero(x)),
    "select_by_mask": lambda g, x, mask: g.Compress(x, g.Reshape(mask, [-1])),
    "unique": _unique,
    "range_to_total": lambda g, counts: g.Range(0, _total(g, counts), 1),
    "slice_to_count": lambda g, x, mask: g.Slice(x, [0], _count(g, mask), [0]),
    "update_by_mask": _update_by_mask,
    "reduce_masked_rows": lambda g, x, mask, reduction: _reduction(
        f"Reduce{_REDUCTIONS[reduction]}", g, g.Compress(x, mask, axis=0), [0], False
    ),
    "sort_masked": lambda g, x, mask: _sorted(g, g.Compress(x, mask))[0],
    "fft": lambda g, x, inverse: g.DFT(x, inverse=inverse),
    "rfft": lambda g, x: g.DFT(g.Unsqueeze(x, [-1]), onesided=1),
    "irfft": lambda g, x: g.Squeeze(g.DFT(x, inverse=1, onesided=1), [-1]),
    "stft": lambda g, x, window, hop: g.STFT(g.Unsqueeze(x, [-1]), hop, window),
    "integer_pool": _integer_pool,
    "nms": _nms,
    "deformable_conv": lambda g, x, weight, offsets, mask="", *, stride, padding: g.DeformConv(
        x, weight, offsets, "", mask, strides=[stride] * 2, pads=[padding] * 4
    ),
    "add_noise": lambda g, x, scale, distribution: g.Add(
        x, g.Mul(scale, g.RandomNormalLike(x) if distribution == "normal" else g.RandomUniformLike(x))
    ),
    "attention": lambda g, *operands, causal, scale: g.Attention(*operands, is_causal=causal, scale=scale),
    "layer_norm": lambda g, x, weight, bias, epsilon: g.LayerNormalization(
        x, weight, bias, axis=-g.ranks[weight], epsilon=epsilon
    ),
    "group_norm": lambda g, *operands, groups, epsilon: g.GroupNormalization(
        *operands, num_groups=groups, epsilon=epsilon
    ),
    "batch_norm": lambda g, x, mean, variance, *affine, epsilon: g.BatchNormalization(
        x, *affine, mean, variance, epsilon=epsilon
    ),
    "resize": _resize,
    "branch": lambda g, x, y: g.If(
        g.Greater(_total(g, x), 0.0),
        then_branch=g.subgraph(0, lambda: [g.Add(g.Mul(x, 2.0), y)]),
        else_branch=g.subgraph(0, lambda: [g.Sub(x, y)]),
    ),
    "double_until": _double_until,
    "fibonacci": lambda g, a, b, trips: g.Loop(
        trips, np.array(True), a, b, body=g.subgraph(4, lambda trip, flag, a, b: [flag, b, g.Add(a, b)]), outputs=2
    ),
    "decay": lambda g, initial, rows: g.Scan(
        initial,
        rows,
        body=g.subgraph(2, lambda state, row: [g.Add(g.Mul(state, 0.5), row)] * 2),
        num_scan_inputs=1,
        outputs=2,
    ),
    "fake_quantize": lambda g, x, *grid, axis: g.DequantizeLinear(
        g.QuantizeLinear(x, *grid, axis=axis), *grid, axis=axis
    ),
}


class OnnxCaseWriter(CaseWriter):
    def write(self, case: Case) -> onnx.ModelProto:
        if case.op not in SPELLINGS:
            raise NotExpressibleError(f"ONNX has no single op for {case.op}")
        if case.name == "average_pool/padding_counts_in_ceil_mode":
            raise NotExpressibleError("ONNX counts what a last window covers beyond the padding")
        return _model(case, SPELLINGS[case.op])

    def confirming_result(self, frontend: Frontend, source: Any, inputs: Sequence[Any]) -> Any:
        """By ONNX's own evaluator. onnxruntime's extremes drop NaN, and its long transforms lose digits."""
        return in_evaluator(source, source, dict(zip((each.name for each in source.graph.input), inputs, strict=True)))

    def write_unsupported(self) -> tuple[onnx.ModelProto, str]:
        case = Case("words", "words", (CaseInput("x", (2, 3), DType.FLOAT32),), {})
        return _model(case, lambda g, x: g.TfIdfVectorizer(x)), "TfIdfVectorizer"


def _model(case: Case, spelling: Callable[..., Any]) -> onnx.ModelProto:
    g = _Nodes(DType.of(case.operands[0].dtype), {each.name: len(each.shape) for each in case.inputs})
    operands = case.arrange([each.name for each in case.inputs], list(map(g.constant, case.constants)))
    results = spelling(g, *operands, **case.attributes)
    inputs = [
        helper.make_tensor_value_info(
            each.name, _code(each.dtype), [getattr(size, "name", size) for size in each.shape]
        )
        for each in case.inputs
    ]
    outputs = list(map(_untyped, [results] if isinstance(results, str) else results))
    graph = helper.make_graph(g.nodes, case.name, inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)])
