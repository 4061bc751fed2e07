"""Paddle's tracing can lose things without a word, such as a bare `y.add_(x)`. This compares one call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from trtcore.sdk import (
    Arguments,
    Array,
    ConversionError,
    Graph,
    InputError,
    complex_numbers,
    dims_with_zeros,
    evaluate_graph,
    example_at,
    random_outputs,
    small_dims,
)
from trtcore_paddle.tensors import from_numpy, to_numpy

# Far above rounding, even in a deep network, and far below a lost op.
_TOLERANCE = 2e-2


def check_trace(graph: Graph, arguments: Arguments, call: Callable[[list[Any]], Any]) -> None:
    # Paddle's CPU lacks most kernels for halves.
    if any(node.op.label == "opaque" or node.results[0].dtype.is_half for node in graph.body.walk()):
        return
    dims = small_dims(graph, graph.interface.optimum) or graph.interface.optimum
    for sizes in (dims, *(each for _, each in dims_with_zeros(graph))):
        _compare(graph, [example_at(each, sizes, to_numpy) for each in arguments.tensors], call)


def _compare(graph: Graph, arrays: list[Array], call: Callable[[list[Any]], Any]) -> None:
    try:
        traced = evaluate_graph(graph, [complex_numbers.array_pairs(x) if x.dtype.kind == "c" else x for x in arrays])
    except InputError:
        return  # made-up values or sizes that the model cannot take show nothing
    expected: list[Any] = []
    try:
        with paddle.no_grad():
            graph.signature.result.flatten(call(list(map(from_numpy, arrays))), "the result", expected)
    except Exception as error:
        shapes = ", ".join(str(list(each.shape)) for each in arrays)
        raise ConversionError(f"the layer does not run as its trace does, on {shapes}: {error}") from error
    drawn = random_outputs(graph)
    for place, (port, actual, wanted) in enumerate(zip(graph.signature.result_ports, traced, expected, strict=False)):
        if place not in drawn and not _is_close(actual, to_numpy(wanted)):
            raise ConversionError(
                f"paddle.jit.to_static changes the layer's result {port.name!r}. It is known to lose in-place ops "
                "whose result is not assigned: write `y = y.add_(x)`"
            )


def _is_close(actual: Array, expected: Array) -> bool:
    if actual.shape != expected.shape:
        return False
    if actual.dtype.kind == "i" and expected.dtype.kind == "f":  # a cast is lost where Paddle declares the wrong type
        return False
    if expected.dtype.kind != "f":
        return bool(np.count_nonzero(actual != expected) <= _TOLERANCE * expected.size)  # near ties may fall either way
    actual, expected = (np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0) for each in (actual, expected))
    return bool(np.linalg.norm(actual - expected) <= _TOLERANCE * np.linalg.norm(expected) + 1e-6)
