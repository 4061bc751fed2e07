"""Ops that move data."""

from __future__ import annotations

from trtcore import ops
from trtcore.ir import Shape, Value
from trtcore.lowering.network import Layer, Network, Tensor, lowers
from trtcore.ops.rules import replace_axis

_PAD_MODES = {"constant": "FILL", "reflect": "REFLECT", "edge": "CLAMP", "wrap": "WRAP"}


@lowers(ops.Reshape)
def reshape(net: Network, op: ops.Reshape, x: Value) -> Tensor:
    return net.reshape(net[x], op.shape)


@lowers(ops.Transpose)
def transpose(net: Network, op: ops.Transpose, x: Value) -> Tensor:
    return net.add("shuffle", net[x], first_transpose=op.permutation).get_output(0)


@lowers(ops.Concat)
def concat(net: Network, op: ops.Concat, *parts: Value) -> Tensor:
    return net.add("concatenation", [net[part] for part in parts], axis=op.axis).get_output(0)


@lowers(ops.Broadcast)
def broadcast(net: Network, op: ops.Broadcast, x: Value) -> Tensor:
    return stretched(net, net[x], x.shape, op.shape)


def stretched(net: Network, x: Tensor, shape: Shape, wanted: Shape) -> Tensor:
    return _slice(net, x, (0,) * len(shape), wanted, tuple(int(size != 1) for size in shape)).get_output(0)


@lowers(ops.Slice)
def strided_slice(net: Network, op: ops.Slice, x: Value) -> Tensor:
    starts, steps = replace_axis((0,) * x.rank, op.axis, op.start), replace_axis((1,) * x.rank, op.axis, op.step)
    return _slice(net, net[x], starts, net.node.results[0].shape, steps).get_output(0)


@lowers(ops.Pad)
def pad(net: Network, op: ops.Pad, x: Value, fill: Value | None = None) -> Tensor:
    layer = _slice(net, net[x], tuple(-before for before, _ in op.padding), net.node.results[0].shape, (1,) * x.rank)
    layer.mode = getattr(net.trt.SampleMode, _PAD_MODES[op.mode])
    if fill is not None:
        layer.set_input(4, net[fill])
    return layer.get_output(0)


def _slice(net: Network, x: Tensor, starts: Shape, sizes: Shape, steps: Shape) -> Layer:
    layer = net.add("slice", x, (0,) * len(steps), (0,) * len(steps), steps)
    net.set_sizes(layer, "start", 1, starts)
    net.set_sizes(layer, "shape", 2, sizes)
    return layer


@lowers(ops.Gather)
def gather(net: Network, op: ops.Gather, x: Value, indices: Value) -> Tensor:
    return net.add("gather", net[x], net[indices], op.axis).get_output(0)


@lowers(ops.GatherElements)
def gather_elements(net: Network, op: ops.GatherElements, x: Value, indices: Value) -> Tensor:
    return net.add("gather_v2", net[x], net[indices], net.trt.GatherMode.ELEMENT, axis=op.axis).get_output(0)


@lowers(ops.GatherND)
def gather_nd(net: Network, op: ops.GatherND, x: Value, indices: Value) -> Tensor:
    return net.add("gather_v2", net[x], net[indices], net.trt.GatherMode.ND).get_output(0)


@lowers(ops.ScatterElements)
def scatter_elements(net: Network, op: ops.ScatterElements, x: Value, indices: Value, updates: Value) -> Tensor:
    mode = net.trt.ScatterMode.ELEMENT
    return net.add("scatter", net[x], net[indices], net[updates], mode, axis=op.axis).get_output(0)


@lowers(ops.ScatterND)
def scatter_nd(net: Network, op: ops.ScatterND, x: Value, indices: Value, updates: Value) -> Tensor:
    return net.add("scatter", net[x], net[indices], net[updates], net.trt.ScatterMode.ND).get_output(0)


@lowers(ops.CacheUpdate)
def cache_update(net: Network, op: ops.CacheUpdate, cache: Value, token: Value, positions: Value) -> Tensor:
    return net.add("kv_cache_update", net[cache], net[token], net[positions], net.trt.KVCacheMode.LINEAR).get_output(0)
