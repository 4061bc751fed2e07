"""Walks a model's graphs. A node goes to its converter, or else is expanded if it is defined as a function."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from trtcore.sdk import (
    Absent,
    Arguments,
    Array,
    ConversionError,
    DType,
    Graph,
    Importer,
    Location,
    Size,
    UnsupportedFormError,
    Value,
    flatten_tensors,
)
from trtcore_onnx.converters import converters
from trtcore_onnx.converters.common import TAKE_HELD, NotConstantError, dtype_of, type_proto
from trtcore_onnx.converters.held import Held, stored, through_holders
from trtcore_onnx.external_data import WeightFiles
from trtcore_onnx.fallback import known_types, left_to_onnx
from trtcore_onnx.merged import with_fitted_inputs

# A later opset may change what an op means.
NEWEST_OPSET = 29
_DEEPEST_NESTING = 32
# ONNX Runtime writes these without a domain, in opsets that lack them.
_UNOFFICIAL = ("LayerNormalization", "SimplifiedLayerNormalization")
_BLOCKED_LAYOUT = "it is for the CPU that optimised the model; save that at ONNX Runtime's level ORT_ENABLE_EXTENDED"


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, Any]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # those of the function being expanded
    depth: int = 0


class Walker(Importer):
    def __init__(self, model: onnx.ModelProto, arguments: Arguments, files: WeightFiles) -> None:
        super().__init__(converters, "ONNX", reads_files=True)
        self._model, self._files = model, files
        self._named_inputs = dict(zip((each.name for each in arguments.tensors), self.inputs(arguments), strict=True))
        self._input_count = len(self._named_inputs)
        for each, given in zip(arguments.positional, arguments.tree.children, strict=True):
            if given.kind == "frozen":
                tensor = next(info.type.tensor_type for info in model.graph.input if info.name == each)
                self._named_inputs[each] = self.b.constant(frozen(given.value, tensor))
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._declared = {each.name: each.type for each in (*model.graph.value_info, *model.graph.output)}

    def graph(self) -> Graph:
        scope = _Scope(ChainMap({"": None}, dict(self._named_inputs)), _opsets(self._model.opset_import))
        results, names = list(map(_as_output, self._graph(self._model.graph, scope, {}))), list[str]()
        for info, item in zip(self._model.graph.output, results, strict=True):
            names += [f"{info.name}.{place}" for place in range(len(item))] if isinstance(item, list) else [info.name]
        return self.finish(*flatten_tensors(results[0] if len(results) == 1 else results), output_names=names)

    def _graph(self, graph: onnx.GraphProto, outer: _Scope, arguments: Mapping[str, Any]) -> list[Any]:
        values = {each.name: self._weight(each) for each in graph.initializer} | dict(arguments)
        scope = _Scope(outer.values.new_child(values), outer.opsets, outer.attributes, outer.depth + 1)
        for number, node in enumerate(graph.node):
            with self.b.at(Location(node.op_type, node.name or f"node {number}")):
                self._node(node, scope)
        self.names = values  # the main graph's are the last
        return _read(scope, (each.name for each in graph.output))

    def _subgraph(
        self, graph: onnx.GraphProto, scope: _Scope, *arguments: Any, inputs: Mapping[str, Value] | None = None
    ) -> list[Any]:
        named = dict(zip((each.name for each in graph.input), arguments, strict=True))
        results = self._graph(graph, scope, {**(inputs or {}), **named})
        self.body_results(each for each in results if isinstance(each, Absent))
        return results

    def _array(self, tensor: onnx.TensorProto) -> Array:
        return self._files.array(tensor) if uses_external_data(tensor) else numpy_helper.to_array(tensor)

    def _weight(self, tensor: onnx.TensorProto) -> Any:
        try:
            return stored(
                self._array(tensor), lambda x: self.b.weight(tensor.name, x, is_parameter=DType.of(x.dtype).is_float)
            )
        except (UnsupportedFormError, *self.malformed) as error:
            return Absent(f"the weight {tensor.name!r} cannot be read: {error}")

    def _node(self, node: onnx.NodeProto, scope: _Scope) -> None:
        operands = _read(scope, node.input)
        results = self.attempt(
            node.op_type,
            lambda: self._results(node, operands, scope),
            lambda reason: self._refused(node, operands, scope, reason),
            lambda reason: self._fall_back(node, operands, scope, reason),
        )
        for index, name in enumerate(node.output):
            lacking = Absent(f"result {index} of {node.op_type} is not converted")
            if name:
                scope.values[name] = results[index] if index < len(results) else lacking

    def _results(self, node: onnx.NodeProto, operands: list[Any], scope: _Scope) -> Sequence[Any]:
        domain = _domain(node)
        name, opset = f"{domain}.{node.op_type}".lstrip("."), scope.opsets.get(domain, 0)
        if not domain and opset > NEWEST_OPSET:
            raise UnsupportedFormError(f"the newest opset that is known is {NEWEST_OPSET}, not {opset}")
        schema = _schema(node, scope)
        function = self._functions.get((node.domain, node.op_type, node.overload))
        is_function = function or (schema and (schema.has_function or schema.has_context_dependent_function))
        names = [f"{name}-{schema.since_version if schema else opset}", name]
        has_converter = any(each in converters for each in names)
        if not is_function and not has_converter:
            raise UnsupportedFormError(_BLOCKED_LAYOUT if domain == "com.microsoft.nchwc" else "no converter takes it")
        self.require_present(operands)
        attributes = _attributes(node, scope, schema, function)
        if not has_converter:
            return self._expand(
                function or _body(schema, opset, node, operands, attributes), operands, attributes, scope
            )
        if not domain and schema is None and name not in _UNOFFICIAL:
            raise UnsupportedFormError(f"opset {opset} has no such op")
        settings = {key: self._setting(each, scope) for key, each in attributes.items()}
        if name == "Split":
            settings.setdefault("num_outputs", len(node.output))
        if name == "MaxPool" and any(node.output[1:]):
            settings["with_indices"] = True
        if name == "If" and scope.depth == 1 and operands[0].producer is None:
            keys = "then_branch", "else_branch"
            condition, branches = with_fitted_inputs(
                self.b, operands[0], [settings[key] for key in keys], self._named_inputs
            )
            operands, settings = [condition], settings | dict(zip(keys, branches, strict=True))

        def convert(given: list[Any]) -> list[Any]:
            converted = converters.convert(names, self.b, given, settings)
            return [converted] if isinstance(converted, Value | Held) else list(converted)

        try:
            if name not in TAKE_HELD and any(isinstance(each, Held) for each in operands):
                return through_holders(self.b, name, operands, convert)
            return convert(operands)
        except NotConstantError as error:
            found = self.inputs_behind(error.value)
            # A model needs some input.
            advice = f"; make initializers of the inputs {found}" if 0 < len(found) < self._input_count else ""
            raise UnsupportedFormError(f"{error}{advice}") from None

    def _refused(self, node: onnx.NodeProto, operands: list[Any], scope: _Scope, reason: str) -> list[Any]:
        """Its results get their types if those are known, so that the ops after it are tried too."""
        declared = [self._declared.get(name) if scope.depth == 1 else None for name in node.output]
        attributes = _attributes(node, scope, None, None).values()
        types = known_types(self.b, _schema(node, scope), attributes, operands, declared, self._named_sizes())
        return self.refuse(reason, operands, types)

    def _named_sizes(self) -> dict[str, Size]:
        return {
            axis.dim_param: size
            for each in self._model.graph.input
            if each.name in self._named_inputs
            for axis, size in zip(each.type.tensor_type.shape.dim, self._named_inputs[each.name].shape, strict=True)
            if axis.dim_param.isidentifier()
        }

    def _setting(self, attribute: AttributeProto, scope: _Scope) -> Any:
        setting = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.GRAPH:
                return functools.partial(self._subgraph, setting, scope)
            case AttributeProto.TENSOR:
                return self._array(setting)
            case AttributeProto.STRING:
                return setting.decode()
        return [each.decode() for each in setting] if attribute.type == AttributeProto.STRINGS else setting

    def _expand(
        self, function: onnx.FunctionProto, operands: list[Any], attributes: Mapping[str, AttributeProto], outer: _Scope
    ) -> list[Any]:
        if outer.depth > _DEEPEST_NESTING:
            raise UnsupportedFormError(f"functions are nested more than {_DEEPEST_NESTING} deep")
        values = dict.fromkeys(["", *function.input]) | dict(zip(function.input, operands, strict=False))
        scope = _Scope(
            ChainMap(values), {**outer.opsets, **_opsets(function.opset_import)}, attributes, outer.depth + 1
        )
        for node in function.node:
            self._node(node, scope)
        return _read(scope, function.output)

    def _fall_back(self, node: onnx.NodeProto, operands: list[Any], scope: _Scope, reason: str) -> Sequence[Any] | None:
        schema = _schema(node, scope)
        if schema is None or any(not isinstance(each, Value | None) for each in operands):
            return None
        attributes, wanted = _attributes(node, scope, None, None).values(), list(map(bool, node.output))
        return left_to_onnx(self, schema, attributes, operands, wanted, reason)


def frozen(number: float, tensor: onnx.TypeProto.Tensor) -> Array:
    """The contents of an input of one element that is given as a Python number."""
    dtype, shape = dtype_of(tensor.elem_type), [max(each.dim_value, 1) for each in tensor.shape.dim]
    fits = dtype.is_float or (dtype.limits[0] <= number <= dtype.limits[1] and number == int(number))
    if not fits or max(shape, default=1) > 1:
        raise ConversionError(f"{number!r} cannot stand for an input of {dtype}{shape}; give a tensor")
    return np.full(shape, number, dtype.numpy)


def _as_output(item: Any) -> Any:
    if isinstance(item, Held):
        return Absent(f"dtype {item.kind} is not supported for an output; cast it to another type")
    return item if isinstance(item, Value | Absent | list) else Absent("a result must be a tensor or a sequence")


def _domain(owner: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if owner.domain == "ai.onnx" else owner.domain


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each): each.version for each in imports}


def _schema(node: onnx.NodeProto, scope: _Scope) -> Any:
    """None if ONNX does not define the op in the scope's opset, or that opset is too new to be known."""
    domain = _domain(node)
    opset = scope.opsets.get(domain, 0)
    is_known = (domain or opset <= NEWEST_OPSET) and onnx.defs.has(node.op_type, opset, domain)
    return onnx.defs.get_schema(node.op_type, opset, domain) if is_known else None


def _read(scope: _Scope, names: Iterable[str]) -> list[Any]:
    return [scope.values.get(name, Absent(f"nothing defines {name!r}")) for name in names]


def _attributes(
    node: onnx.NodeProto, scope: _Scope, schema: Any, function: onnx.FunctionProto | None
) -> dict[str, AttributeProto]:
    """With the defaults, and with what the enclosing function was given."""
    defaults = [each.default_value for each in schema.attributes.values()] if schema else []
    attributes = {each.name: each for each in (function.attribute_proto if function else defaults) if each.type}
    for each in node.attribute:
        if (given := scope.attributes.get(each.ref_attr_name) if each.ref_attr_name else each) is not None:
            attributes[each.name] = AttributeProto()
            attributes[each.name].CopyFrom(given)
            attributes[each.name].name = each.name
    return attributes


def _body(
    schema: Any, opset: int, node: onnx.NodeProto, operands: list[Any], attributes: Mapping[str, AttributeProto]
) -> Any:
    is_fixed = schema.has_function
    versions = schema.function_opset_versions if is_fixed else schema.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if is_fixed:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    names = ["" if operand is None else name for name, operand in zip(node.input, operands, strict=True)]
    call = onnx.NodeProto(op_type=node.op_type, input=names, output=node.output, attribute=attributes.values())
    types = [type_proto(each).SerializeToString() for each in operands]
    body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    return onnx.FunctionProto.FromString(body)
