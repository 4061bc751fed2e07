"""Types a refused op by ONNX's inference, and runs it with ONNX's own evaluator, as a model of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from trtcore.sdk import Array, Builder, DType, Importer, Size, TensorType, Value
from trtcore_onnx.converters.common import dtype_of, type_proto
from trtcore_onnx.converters.held import kind_name

_LONGEST_SETTING = 64  # a constant operand of up to this many elements may decide a result's shape


def left_to_onnx(
    importer: Importer,
    schema: Any,
    attributes: Iterable[AttributeProto],
    operands: Sequence[Value | None],
    wanted: Sequence[bool],
    reason: str,
) -> list[Value | None] | None:
    """The `wanted` results of an opaque node that fallback can run. None if ONNX cannot type the node or run it."""
    node, given = _lone_node(schema, attributes, operands, wanted)
    has_body = any(each.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS) for each in node.attribute)
    is_random = "seed" in schema.attributes
    if has_body or is_random or not any(wanted) or _has_changed_since(schema):
        return None
    try:
        types = _result_types(importer.b, schema, node, given)
        run = _lone_op(schema, node, given, types)
    except Exception:  # ONNX's checks and loaders raise errors of many kinds; the op stays refused for `reason`
        return None
    results = iter(importer.refuse(reason, list(given.values()), types, run))
    return [next(results) if each else None for each in wanted]


def known_types(
    b: Builder,
    schema: Any,
    attributes: Iterable[AttributeProto],
    operands: Sequence[Any],
    declared: Sequence[onnx.TypeProto | None],
    sizes: Mapping[str, Size],
) -> list[TensorType | None]:
    """A refused op's result types: as ONNX infers them, or else as the model declares them with these named sizes.

    A guess could have a later op refused for no fault of its own, so a type with any unknown size is None.
    """
    inferred: Sequence[TensorType | None] = [None] * len(declared)
    with contextlib.suppress(Exception):  # of many kinds, as above
        inferred = _result_types(b, schema, *_lone_node(schema, attributes, operands, [True] * len(declared)))
    seen = {size for each in operands if isinstance(each, Value) for size in each.shape}
    return [
        own if own and all(size in seen or not b.depends_on_data(size) for size in own.shape) else _type_of(each, sizes)
        for own, each in zip(inferred, declared, strict=True)
    ]


def _type_of(declared: onnx.TypeProto | None, sizes: Mapping[str, Size]) -> TensorType | None:
    if declared is None or not (tensor := declared.tensor_type).HasField("shape"):
        return None
    shape = [each.dim_value if each.dim_value > 0 else sizes.get(each.dim_param) for each in tensor.shape.dim]
    if None in shape or kind_name(tensor.elem_type) not in list(DType):
        return None
    return TensorType(dtype_of(tensor.elem_type), tuple(size for size in shape if size is not None))


def _lone_node(
    schema: Any, attributes: Iterable[AttributeProto], operands: Sequence[Value | None], wanted: Sequence[bool]
) -> tuple[onnx.NodeProto, dict[str, Value]]:
    node = onnx.NodeProto(
        op_type=schema.name,
        domain=schema.domain,
        input=["" if each is None else f"operand_{place}" for place, each in enumerate(operands)],
        output=[f"result_{place}" if each else "" for place, each in enumerate(wanted)],
        attribute=attributes,
    )
    return node, {name: each for name, each in zip(node.input, operands, strict=True) if each is not None}


def _has_changed_since(schema: Any) -> bool:
    """ONNX's evaluator gives most old ops the meaning of their newest version, with no warning."""

    def form(of: Any) -> tuple[list[str], dict[str, Any]]:
        return [each.name for each in of.inputs], {name: each.default_value for name, each in of.attributes.items()}

    return form(schema) != form(onnx.defs.get_schema(schema.name, schema.domain))


def _result_types(b: Builder, schema: Any, node: onnx.NodeProto, given: Mapping[str, Value]) -> list[TensorType]:
    """A size that ONNX cannot infer is found when the op has run."""
    sizes = {str(size): size for each in given.values() for size in each.shape}
    settings = {
        name: numpy_helper.from_array(contents, name)
        for name, each in given.items()
        if isinstance(count := each.type.element_count, int) and count <= _LONGEST_SETTING
        if (contents := b.known_contents(each)) is not None
    }
    typed = {name: type_proto(each, names_sizes=True) for name, each in given.items()}
    inferred = onnx.shape_inference.infer_node_outputs(schema, node, typed, settings, opset_imports=_opsets(schema))

    def size_of(axis: onnx.TensorShapeProto.Dimension) -> Size:
        if axis.HasField("dim_value"):
            return int(axis.dim_value)
        return sizes[axis.dim_param] if axis.dim_param in sizes else b.size_from_data()

    tensors = [inferred[name].tensor_type for name in node.output if name]
    if not all(each.HasField("shape") for each in tensors):
        raise TypeError("a result is no tensor of known rank")
    return [TensorType(dtype_of(each.elem_type), tuple(map(size_of, each.shape.dim))) for each in tensors]


def _opsets(schema: Any) -> list[onnx.OperatorSetIdProto]:
    return [helper.make_opsetid(schema.domain, schema.since_version)]


def _lone_op(
    schema: Any, node: onnx.NodeProto, given: Mapping[str, Value], types: Sequence[TensorType]
) -> Callable[..., list[Array]]:
    inputs = [helper.make_value_info(name, type_proto(each)) for name, each in given.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], schema.name, inputs, outputs)
    evaluator = ReferenceEvaluator(helper.make_model(graph, opset_imports=_opsets(schema)))

    def run(*arrays: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            results = evaluator.run(None, dict(zip(given, arrays, strict=True)))
        return [np.asarray(each, to.dtype.numpy) for each, to in zip(results, types, strict=True)]

    return run
