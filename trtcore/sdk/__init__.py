"""All that a plugin needs to import. docs/frontends.md shows how the parts fit."""

from trtcore import ops
from trtcore.builder import (
    Builder,
    Iterate,
    Operand,
    Scalar,
    Scan,
    normalise_axes,
    normalise_axis,
    promote_types,
    result_type,
)
from trtcore.builder.kernels import KernelLaunch, Output, Temporary
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.errors import (
    ConversionError,
    FileError,
    GraphError,
    InputError,
    MissingDependencyError,
    UnsupportedFormError,
)
from trtcore.ir import (
    Array,
    Cost,
    Dim,
    DType,
    Graph,
    Guards,
    Location,
    Node,
    Shape,
    Signature,
    Size,
    SymbolicSize,
    TensorType,
    Tree,
    Value,
    bounds,
    ceil_divide,
    dims_in,
    evaluate_graph,
    linear_form,
    product,
    provably_at_most,
    provably_equal,
    resolve,
    size_max,
    size_min,
)
from trtcore.ir.containers import ContainerAdapter
from trtcore.ir.dims import substitute
from trtcore.ir.fixed_arguments import Constant, FixedArguments
from trtcore.ir.guards import Guard
from trtcore.ir.pairs import ComplexType, argument_type
from trtcore.ir.randomness import random_outputs
from trtcore.ops import constant_of
from trtcore.sdk import complex_arithmetic as complex_numbers
from trtcore.sdk.arguments import Arguments, TensorArgument, bind_arguments, flatten_tensors, positional_names
from trtcore.sdk.cases import Case, CaseInput, CaseWriter, NotExpressibleError
from trtcore.sdk.complex_arithmetic import Complex
from trtcore.sdk.complex_importer import ComplexImporter
from trtcore.sdk.composite import CompositeOp
from trtcore.sdk.converters import MATH_FUNCTIONS, with_kind
from trtcore.sdk.coverage import Coverage
from trtcore.sdk.declared import bind_declared_inputs
from trtcore.sdk.examples import dims_to_trace, dims_with_ones, dims_with_zeros, example_at, small_dims
from trtcore.sdk.fallback import Absent
from trtcore.sdk.frontend import Frontend, Input, Request
from trtcore.sdk.hooks import SDK_VERSION, hookimpl
from trtcore.sdk.importer import Importer
from trtcore.sdk.kernel_code import KernelCode
from trtcore.sdk.layers import LayerOp, layer_results
from trtcore.sdk.memory import Memory
from trtcore.sdk.registry import ConverterRegistry
from trtcore.sdk.sizes import SizeCondition, fixed_sizes, scaled_size, size_power
from trtcore.sdk.symbols import SizeSymbols
from trtcore.sdk.tensors import TensorAdapter, TensorInfo
from trtcore.sdk.triton_kernels import triton_kernel

__all__ = [
    "MATH_FUNCTIONS",
    "SDK_VERSION",
    "Absent",
    "Arguments",
    "Array",
    "Builder",
    "Case",
    "CaseInput",
    "CaseWriter",
    "Complex",
    "ComplexImporter",
    "ComplexType",
    "CompositeOp",
    "Constant",
    "ContainerAdapter",
    "ConversionError",
    "ConverterRegistry",
    "Cost",
    "Coverage",
    "DType",
    "Dim",
    "FileError",
    "FixedArguments",
    "Frontend",
    "Graph",
    "GraphError",
    "Guard",
    "Guards",
    "Importer",
    "Input",
    "InputError",
    "Iterate",
    "KernelCode",
    "KernelLaunch",
    "LayerOp",
    "Location",
    "Memory",
    "MissingDependencyError",
    "Node",
    "NotExpressibleError",
    "Operand",
    "Output",
    "Replacement",
    "Request",
    "Rewriter",
    "Scalar",
    "Scan",
    "Shape",
    "Signature",
    "Size",
    "SizeCondition",
    "SizeSymbols",
    "SymbolicSize",
    "Temporary",
    "TensorAdapter",
    "TensorArgument",
    "TensorInfo",
    "TensorType",
    "Tree",
    "UnsupportedFormError",
    "Value",
    "argument_type",
    "bind_arguments",
    "bind_declared_inputs",
    "bounds",
    "ceil_divide",
    "complex_numbers",
    "constant_of",
    "dims_in",
    "dims_to_trace",
    "dims_with_ones",
    "dims_with_zeros",
    "evaluate_graph",
    "example_at",
    "fixed_sizes",
    "flatten_tensors",
    "hookimpl",
    "layer_results",
    "linear_form",
    "normalise_axes",
    "normalise_axis",
    "ops",
    "positional_names",
    "product",
    "promote_types",
    "provably_at_most",
    "provably_equal",
    "random_outputs",
    "resolve",
    "result_type",
    "scaled_size",
    "size_max",
    "size_min",
    "size_power",
    "small_dims",
    "substitute",
    "triton_kernel",
    "with_kind",
]
