"""Which float32 values must not be narrowed to half, judged by what they feed.

Half has 11 bits: an angle of 3000 is off by 1, a coordinate among 1024 pixels by half of one, and 1 - 1e-4 is 1. So
the arithmetic that leads to such a use stays in float32, back to the nearest product, as under torch's autocast.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from trtcore import ops
from trtcore.ir import DType, Graph, Node, Value, bounds
from trtcore.ops.matrices import MatrixOp
from trtcore.ops.signals import Fourier
from trtcore.passes.rewrite.patterns import number_in

# Periodic functions, those with a pole or an edge that a clamp or an epsilon guards, and steps.
_STEEP = {"sin", "cos", "tan", "log", "log1p", "sqrt", "reciprocal", "asin", "acos", "acosh", "atanh"}
_STEEP |= {"floor", "ceil", "round", "trunc", "floor_divide", "remainder", "fmod"}
_DECIDING = {"equal", "not_equal", "less", "less_equal", "greater", "argmax", "argmin", "top_k"}
_DECIDING |= {"non_max_suppression", "matrix_decay"}
_COMPRESSING = {"log", "log1p", "atan", "tanh", "sigmoid"}
_PRODUCTS = ops.Linear | ops.MatMul | ops.Conv | ops.ConvTranspose | ops.Attention | ops.QuantizeDequantize
MOST_COORDINATES = 4  # a matmul of so few terms transforms points, in homogeneous coordinates at most


@dataclass(frozen=True)
class Resolution:
    exact: Set[Value] = frozenset()  # computed in float32, whatever their operands are
    exposed: Set[Value] = frozenset()  # outputs and what is compared, as boxes are: their constants are not narrowed
    spectral: Set[Value] = frozenset()  # matmuls of a spectrum, whose range is beyond half's at both ends

    @classmethod
    def of(cls, graph: Graph) -> Resolution:
        nodes = list(graph.body.walk())
        holders = {x: node for node in nodes for region in node.regions for x in region.parameters}
        exact = _upstream((x for node in nodes for x in _steep_operands(node)), holders, frozenset())
        # A network's features are rounded for its next layer anyway, and a residual stream would be all of it.
        features = {node.operands[0] for node in nodes if node.operands and _reads_features(node)}
        compared = [x for node in nodes if node.op.label in _DECIDING for x in node.operands]
        return cls(exact, exact | _upstream([*graph.outputs, *compared], holders, features), _spectra(nodes))


def transforms_points(node: Node) -> bool:
    if not isinstance(node.op, ops.MatMul | ops.Linear):
        return False
    depth = node.operands[0].shape[-2 if getattr(node.op, "transpose_a", False) else -1]
    return bounds(depth)[1] <= MOST_COORDINATES


def _spectra(nodes: Sequence[Node]) -> set[Value]:
    """The matmuls that a Fourier transform leads to, with no logarithm, norm, layer or inverse transform between."""
    found: set[Value] = set()
    sources: set[Value] = set()
    for node in nodes:
        if isinstance(node.op, Fourier):
            sources.update(() if node.op.inverse or node.op.form == "c2r" else node.results)
        elif not sources.isdisjoint(node.operands) and node.op.label not in _COMPRESSING:
            is_matmul = isinstance(node.op, ops.MatMul | ops.Linear)
            found.update(node.results if is_matmul else ())
            is_tamed = isinstance(node.op, ops.Normalisation) or _is_layer(node)
            sources.update(() if is_tamed else (y for y in node.results if y.dtype.is_float))
    return found


def _steep_operands(node: Node) -> Sequence[Value]:
    if isinstance(node.op, MatrixOp):
        return node.operands
    if node.op.label in _STEEP or (isinstance(node.op, ops.Cast) and node.op.dtype.is_integer):
        return node.operands
    if node.op.label == "power" and (exponent := number_in(node.operands[1])) not in (1, 2, 3, 4):
        return node.operands if exponent is None else node.operands[:1]
    return node.operands[1:] if node.op.label == "divide" else ()


def _is_square(node: Node) -> bool:
    if node.op.label == "multiply":
        return node.operands[0] is node.operands[1]
    return node.op.label == "power" and number_in(node.operands[1]) == 2


def _is_layer(node: Node) -> bool:
    return isinstance(node.op, _PRODUCTS) and not transforms_points(node)


def _reads_features(node: Node) -> bool:
    is_norm = isinstance(node.op, ops.Normalisation) and not isinstance(node.op, ops.Softmax)
    return is_norm or _is_layer(node) or _is_square(node)


def _upstream(seeds: Iterable[Value], holders: dict[Value, Node], ends: Set[Value]) -> set[Value]:
    found: set[Value] = set()
    pending = list(seeds)
    while pending:
        value = pending.pop()
        if value.dtype is DType.FLOAT32 and value not in found:
            found.add(value)
            pending += (x for x in _sources(value.producer or holders.get(value)) if x not in ends)
    return found


def _sources(node: Node | None) -> Iterator[Value]:
    """A square, as of a norm that is written out, needs no more of its operand than half's relative error."""
    if node is not None and not _reads_features(node) and node.op.label != "exp":
        yield from node.operands
        yield from (x for region in node.regions for x in region.results)
