"""The neutral IR: typed SSA with regions and symbolic dims."""

from trtcore.ir.checker import check_graph
from trtcore.ir.dims import (
    Dim,
    Shape,
    Size,
    SymbolicSize,
    bounds,
    ceil_divide,
    dims_in,
    linear_form,
    product,
    provably_at_most,
    provably_equal,
    resolve,
    size_max,
    size_min,
)
from trtcore.ir.dtypes import Array, DType
from trtcore.ir.evaluator import evaluate_graph, evaluate_op
from trtcore.ir.graph import Graph, Node, Region, Value
from trtcore.ir.guards import Guard, Guards
from trtcore.ir.interface import Interface
from trtcore.ir.op import Cost, Op
from trtcore.ir.signature import Port, Signature
from trtcore.ir.trees import Tree
from trtcore.ir.types import Location, TensorType

__all__ = [
    "Array",
    "Cost",
    "DType",
    "Dim",
    "Graph",
    "Guard",
    "Guards",
    "Interface",
    "Location",
    "Node",
    "Op",
    "Port",
    "Region",
    "Shape",
    "Signature",
    "Size",
    "SymbolicSize",
    "TensorType",
    "Tree",
    "Value",
    "bounds",
    "ceil_divide",
    "check_graph",
    "dims_in",
    "evaluate_graph",
    "evaluate_op",
    "linear_form",
    "product",
    "provably_at_most",
    "provably_equal",
    "resolve",
    "size_max",
    "size_min",
]
