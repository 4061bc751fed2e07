"""Walks an FX graph, and calls a converter for each node."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from trtcore.sdk import (
    Absent,
    Complex,
    ComplexImporter,
    ComplexType,
    DType,
    Size,
    SizeCondition,
    SizeSymbols,
    TensorType,
    UnsupportedFormError,
    Value,
    argument_type,
    bounds,
)
from trtcore_torch import float8
from trtcore_torch.converters import converters
from trtcore_torch.converters.complex_forms import convert_complex, is_complex_call
from trtcore_torch.converters.data_sizes import with_sizes
from trtcore_torch.converters.registry import traced_node
from trtcore_torch.decomposing import calls_in, converter_names
from trtcore_torch.fallback import run_custom_op, torch_call
from trtcore_torch.locations import location_of, op_name, op_of
from trtcore_torch.mutating_ops import convert_mutating
from trtcore_torch.op_arguments import full_arguments
from trtcore_torch.sizes import expression_of
from trtcore_torch.tensors import TorchAdapter, device_among, to_numpy
from trtcore_torch.triton_ops import convert_triton, triton_function

_NUMBER_TYPES = {torch.SymInt: DType.INT64, torch.SymFloat: DType.FLOAT32, torch.SymBool: DType.BOOL}
# Their converters take as a 0-d tensor what the schema has as a plain number.
_TAKE_NUMBERS_FROM_DATA = {
    "aten.select.int",
    "aten.scaled_dot_product_attention.default",
    "aten.narrow.default",
    "aten.slice.Tensor",
}
_READ_STORAGE = {"aten.as_strided", "aten.as_strided_copy", "aten.as_strided_scatter", "aten.resize"}


@dataclass(frozen=True)
class Subgraph:
    """A branch or a loop's body, as a function of Values."""

    module: fx.GraphModule
    walker: Walker

    def __call__(self, *arguments: Any) -> list[Value]:
        results = self.walker.walk(self.module, arguments)
        return self.walker.body_results(x if isinstance(x, Absent) else self.walker.as_tensor(x) for x in results)


class Walker(ComplexImporter):
    def __init__(self, layer_prefix: str) -> None:
        super().__init__(converters, "torch", adapter=TorchAdapter())
        self._layer_prefix = layer_prefix
        self._symbols = SizeSymbols()
        self._weights: dict[int, Value | Complex] = {}

    def walk(self, module: fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        """The flat results. An argument that is a real tensor is a weight."""
        values: dict[fx.Node, Any] = {}
        for node, argument in zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True):
            values[node] = self._weight(node, argument) if isinstance(argument, torch.Tensor) else argument
            self._learn_sizes(values[node], node.meta.get("val"))
        for node in (each for each in module.graph.nodes if each.op == "get_attr"):
            item = operator.attrgetter(str(node.target))(module)
            values[node] = Subgraph(item, self) if isinstance(item, fx.GraphModule) else self._weight(node, item)
        for node in calls_in(module.graph):
            with self.b.at(location_of(node, self._layer_prefix)):
                values[node] = self._call(node, values)
        self.values = values  # the main graph's are the last
        returned = pytree.tree_leaves(module.graph.output_node().args[0])
        return [values[each] if isinstance(each, fx.Node) else each for each in returned]

    def as_tensor(self, item: Any) -> Value:
        if isinstance(item, Absent):
            return self.output(item)
        if isinstance(item, Complex):
            raise UnsupportedFormError("its body gives a complex tensor; return torch.view_as_real of it")
        return item.as_tensor(self.b) if isinstance(item, SizeCondition) else self.b.tensor(item)

    def _weight(self, node: fx.Node, weight: Any) -> Any:
        if not node.users:
            return None
        try:
            is_plain = type(weight) in (torch.Tensor, torch.nn.Parameter) and weight.layout is torch.strided
            if not is_plain:
                raise UnsupportedFormError("weights must be plain dense tensors")
            if weight.dtype in float8.TYPES and not weight.is_meta:
                return float8.float8_weight(self.b, weight)
            is_complex = ComplexType.named(weight.dtype) is not None
            stored = torch.view_as_real(weight.detach().resolve_conj()) if is_complex else weight
            tensor = TensorType(DType.of(stored.dtype), tuple(stored.shape))
            if id(weight) not in self._weights:  # tied weights are one
                self.is_whole &= not weight.is_meta
                contents = tensor if weight.is_meta else to_numpy(stored)
                value = self.b.weight(node.name, contents, is_parameter=isinstance(weight, torch.nn.Parameter))
                self._weights[id(weight)] = Complex.of_pairs(self.b, value) if is_complex else value
            return self._weights[id(weight)]
        except UnsupportedFormError as refusal:
            run = None if getattr(weight, "is_meta", False) else lambda: [weight]
            return self.refuse(str(refusal), run=run, op=node.name)[0]

    def _call(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        return self.attempt(
            op_name(node), lambda: self._converted(node, values), lambda reason: self._refused(node, reason, values)
        )

    def _converted(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.get)
        if float8.is_float8_call(node, (args, kwargs)):
            return float8.convert_float8(self.b, node, args, kwargs)
        if op_of(node) is not node.target and _is_converted(node):
            self.require_present(kwargs)
            result = convert_mutating(self.b, node, kwargs, lambda named: self._by_converter(node, (), named))
        else:
            result = self._by_converter(node, args, kwargs)
        _check_against_torch(node, result, example := node.meta.get("val"))
        self._learn_sizes(result, example)
        return result

    def _by_converter(self, node: fx.Node, given: Sequence[Any], named: Mapping[str, Any]) -> Any:
        name = op_name(node)
        args, kwargs = full_arguments(op_of(node), given, named, node.meta.get("val"))
        if name != "operator.getitem" and _is_converted(node):
            self.require_present((args, kwargs))
            args, kwargs = self._with_sizes(node, args, kwargs)
            _check_form(node, name, args, kwargs)
        call = tuple(given), dict(named)
        is_complex = is_complex_call((args, kwargs), node.meta.get("val"))
        if not converter_names(name) and triton_function(op_of(node)) and not is_complex:
            result = self._by_triton(node, call)
        else:
            outer = traced_node.set(node)
            try:
                if is_complex:
                    return convert_complex(converter_names(name), self.b, args, kwargs)
                args, kwargs = pytree.tree_map_only(torch.dtype, DType.of, (args, kwargs))
                result = converters.convert(converter_names(name), self.b, args, kwargs)
            finally:
                traced_node.reset(outer)
        self.evaluate_by(functools.partial(run_custom_op, op_of(node)), call, pytree.tree_leaves(result))
        return result

    def _with_sizes(self, node: fx.Node, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        schema = getattr(node.target, "_schema", None)
        if schema is None or not any(isinstance(x.meta.get("val"), torch.SymInt) for x in node.all_input_nodes):
            return args, kwargs
        names = [each.name for each in schema.arguments if not each.kwarg_only]
        traced = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
        sized = with_sizes(self.b, schema, dict(zip(names, args, strict=True)) | kwargs, traced)
        return [sized[name] for name in names], {name: sized[name] for name in kwargs}

    def _by_triton(self, node: fx.Node, call: Any) -> Any:
        if node.graph.find_nodes(op="call_function", target=torch.ops.higher_order.while_loop):
            raise UnsupportedFormError("a model with a while loop cannot have kernels")
        inner, device = copy.copy(self), device_among([each.meta.get("val") for each in node.all_input_nodes])
        inner._symbols = SizeSymbols()  # the trace of the op has symbols of its own

        def convert(part: fx.Node, values: dict[fx.Node, Any]) -> Any:
            try:
                return inner._converted(part, values)
            except UnsupportedFormError as refusal:
                raise UnsupportedFormError(f"its Python calls {op_name(part)}: {refusal}") from None

        return convert_triton(self.b, op_of(node), call, device, convert)

    def _learn_sizes(self, result: Any, example: Any) -> None:
        if isinstance(result, tuple | list) and isinstance(example, tuple | list):
            for pair in zip(result, example, strict=False):
                self._learn_sizes(*pair)
        elif isinstance(result, Value | Complex) and isinstance(example, torch.Tensor):
            for traced, size in zip(example.shape, result.shape, strict=False):
                self._symbols.learn(expression_of(traced), size)

    def _refused(self, node: fx.Node, reason: str, values: dict[fx.Node, Any]) -> Any:
        operands = [x.module if isinstance(x, Subgraph) else x for x in map(values.get, node.all_input_nodes)]
        operands = [float8.for_fallback(self, each) for each in self.in_pairs(operands)]
        examples, structure = pytree.tree_flatten(node.meta.get("val"))
        is_flat = structure.num_nodes == len(examples) + 1 and all(x.target is operator.getitem for x in node.users)
        read = [index % len(examples) for index in _read_results(node)] if is_flat else []
        # A result that nothing reads may have another shape on the caller's device than in the trace.
        types = [self._type_of(each) if index in read or not read else None for index, each in enumerate(examples)]
        run = None
        with contextlib.suppress(UnsupportedFormError):  # fallback cannot lay an operand out as the op needs it
            run = None if _reads_storage(node) else torch_call(node, operands, list(map(bool, types)))
        op = None if reason else op_name(node)
        results = self.refuse(reason or "it reads memory by strides" * (run is None), operands, types, run, op=op)
        results = [
            Complex.of_pairs(self.b, x) if isinstance(x, Value) and is_complex_call((), example) else x
            for x, example in zip(results, examples or [None], strict=True)
        ]
        return pytree.tree_unflatten(results, structure)

    def _type_of(self, example: Any) -> TensorType | None:
        """A size that torch does not know either becomes a dim, which is found when the op has run."""
        if not isinstance(example, torch.Tensor):
            return TensorType(_NUMBER_TYPES[type(example)], ()) if type(example) in _NUMBER_TYPES else None
        if example.layout is not torch.strided:
            return None
        if dtype := ComplexType.named(example.dtype):
            return self.tensor_type(dtype.part, (*map(self._size_of, example.shape), 2))
        return self.tensor_type(example.dtype, map(self._size_of, example.shape))

    def _size_of(self, traced: Any) -> Size:
        try:
            return self._symbols.size_of(expression_of(traced))
        except UnsupportedFormError:
            self._symbols.learn(expression_of(traced), size := self.b.size_from_data())
            return size


def _is_converted(node: fx.Node) -> bool:
    return bool(converter_names(op_name(node)) or triton_function(op_of(node)))


def _read_results(node: fx.Node) -> list[int]:
    """The places that are read in a tuple of results."""
    picked = [user.args[1] for user in node.users if user.target is operator.getitem and user.users]
    return [index for index in picked if isinstance(index, int)]


def _reads_storage(node: fx.Node) -> bool:
    return op_name(node).rpartition(".")[0] in _READ_STORAGE


def _check_form(node: fx.Node, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    for example in pytree.tree_leaves(node.meta.get("val")):
        if isinstance(example, torch.Tensor):
            argument_type(example.dtype)
            if example.layout is not torch.strided:
                raise UnsupportedFormError("sparse tensors are not supported")
    if _reads_storage(node):
        source = node.all_input_nodes[0].meta["val"]
        is_static = all(isinstance(each, int) for each in (*source.shape, *source.stride(), source.storage_offset()))
        if not is_static or not source.is_contiguous() or source.storage_offset():
            raise UnsupportedFormError(
                "it reads memory by strides, so its operand must be contiguous and of fixed shape"
            )
    schema = getattr(op_of(node), "_schema", None)
    for position, parameter in enumerate(schema.arguments if schema and name not in _TAKE_NUMBERS_FROM_DATA else ()):
        given = kwargs.get(parameter.name) if parameter.kwarg_only else args[position]
        is_plain = not any(kind in str(parameter.type) for kind in ("Tensor", "number"))
        if (
            is_plain
            and name != "aten._assert_scalar.default"
            and any(isinstance(each, Value) for each in pytree.tree_leaves(given))
        ):
            raise UnsupportedFormError(f"its argument `{parameter.name}` comes from data, or from a computed float")


def _check_against_torch(node: fx.Node, result: Any, example: Any) -> None:
    if isinstance(example, tuple | list) and isinstance(result, tuple | list):
        if beyond := [index for index in _read_results(node) if index >= len(result)]:
            raise UnsupportedFormError(
                f"its result {beyond[0]} is used, and only its first {len(result)} can be converted"
            )
        for part, expected in zip(result, example, strict=False):
            _check_against_torch(node, part, expected)
    elif isinstance(example, torch.Tensor) and isinstance(result, Value | Complex):
        ranges = zip(map(bounds, result.shape), example.shape, strict=False)
        if op_name(node) == "aten.bincount.default":  # torch 2.11 traces weighted sums as int64
            return
        fits = all(low <= size <= high for (low, high), size in ranges if isinstance(size, int))
        device = example.device.type
        if result.dtype != argument_type(example.dtype) and device != "meta" and torch.is_autocast_enabled(device):
            raise UnsupportedFormError(
                "torch.autocast is on and changes its type; compile outside of it, and ask for half with precision="
            )
        if not fits or result.rank != example.dim() or result.dtype != argument_type(example.dtype):
            given = f"{result.dtype}{list(result.shape)}"
            raise UnsupportedFormError(f"it gives {given}, but in torch {example.dtype}{list(example.shape)}")
