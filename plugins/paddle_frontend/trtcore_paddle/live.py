"""From a paddle.nn.Layer or a pir.Program in memory to a graph."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import paddle

from trtcore.sdk import (
    Array,
    ConversionError,
    Graph,
    Request,
    TensorArgument,
    Tree,
    bind_arguments,
    flatten_tensors,
    positional_names,
)
from trtcore_paddle.importer import import_program
from trtcore_paddle.inputs import convert_program
from trtcore_paddle.program import Block, parse_program
from trtcore_paddle.serialising import as_json
from trtcore_paddle.tensors import to_numpy
from trtcore_paddle.trace_check import check_trace
from trtcore_paddle.weights import stored_parameters


def convert_live(request: Request) -> Graph:
    if isinstance(request.source, paddle.nn.Layer):
        return _convert_layer(request.source, request)
    program = parse_program(as_json(request.source), "the program")
    return convert_program(program, _weights_in_scope(program), request, dict, "the program")


def _weights_in_scope(program: Block) -> dict[str, Array]:
    weights = {}
    for name in stored_parameters(program):
        variable = paddle.static.global_scope().find_var(name)
        if variable is None or not variable.get_tensor()._is_initialized():
            raise ConversionError(
                f"the parameter {name!r} has no value in Paddle's global scope; run the startup program"
            )
        weights[name] = to_numpy(variable.get_tensor())
    return weights


class _Caller(paddle.nn.Layer):  # type: ignore[misc]
    """Calls the source as a user would, hooks included."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.source = source

    def forward(self, args: Any, kwargs: Any) -> Any:
        return self.source(*args, **kwargs), None  # Paddle would wrap a lone result in a list


def _convert_layer(layer: Any, request: Request) -> Graph:
    arguments = bind_arguments(request, positional_names(layer.forward, request), in_given_order=True)
    try:
        with _left_unchanged(layer), _traceable_windows():
            text, weights, result = _traced(
                _Caller(layer), list(arguments.unflatten(map(_input_spec, arguments.tensors)))
            )
    except ConversionError:
        raise
    except Exception as error:
        raise ConversionError(f"paddle.jit.to_static cannot trace {type(layer).__name__}: {error}") from error
    origin = "the traced layer"
    graph = import_program(parse_program(text, origin), weights, arguments, result, origin)
    check_trace(graph, arguments, lambda tensors: _Caller(layer)(*arguments.unflatten(tensors))[0])
    return graph


def _input_spec(argument: TensorArgument) -> Any:
    shape = [size if isinstance(size, int) else None for size in argument.shape]
    return paddle.static.InputSpec(shape, str(argument.dtype or "float32"), argument.name)


def _traced(caller: Any, specs: list[Any]) -> tuple[bytes, dict[str, Array], Tree]:
    traced = paddle.jit.to_static(caller.forward, input_spec=specs, full_graph=True).concrete_program
    outputs, result = flatten_tensors(traced.outputs[0], lambda item: isinstance(item, paddle.pir.Value))
    if not outputs:
        raise ConversionError("the layer returns no tensor")
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(traced.main_program):
        for column, value in enumerate(outputs):
            paddle._pir_ops.fetch(value, f"output_{column}", column)
    weights = {tensor.name: to_numpy(tensor) for tensor in traced.parameters[0] if tensor._is_initialized()}
    return as_json(traced.main_program), weights, result


@contextlib.contextmanager
def _traceable_windows() -> Iterator[None]:
    """Paddle's `stft` and `istft` take `len(window)`, which a traced tensor does not have."""
    names = vars(paddle.signal)
    names["len"] = lambda item: item.shape[0] if isinstance(item, paddle.pir.Value) else len(item)
    try:
        yield
    finally:
        names.pop("len", None)


@contextlib.contextmanager
def _left_unchanged(layer: Any) -> Iterator[None]:
    """Tracing puts a rewritten `forward` on every layer that it calls."""
    own = [(each, vars(each).get("forward")) for each in layer.sublayers(include_self=True)]
    try:
        yield
    finally:
        for each, forward in own:
            vars(each).pop("forward", None)
            vars(each).update({} if forward is None else {"forward": forward})
