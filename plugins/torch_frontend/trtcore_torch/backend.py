"""`torch.compile(model, backend="trtcore")`."""

from __future__ import annotations

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

import trtcore
from trtcore.sdk import ConversionError
from trtcore_torch.tensors import from_numpy
from trtcore_torch.weight_watch import fingerprint

_MOST_MODELS = 16


class _WithWeights(torch.nn.Module):
    """Dynamo passes weights and sizes as arguments. Engines are faster with them inside."""

    def __init__(self, graph: fx.GraphModule, arguments: Sequence[Any], varying: Sequence[int]) -> None:
        super().__init__()
        self.graph_module = graph
        self._varying = varying
        self._fixed = [None if isinstance(each, torch.Tensor) else each for each in arguments]
        for index, each in enumerate(arguments):
            if isinstance(each, torch.Tensor) and index not in varying:
                self.register_buffer(f"weight_{index}", each.detach())

    def forward(self, *inputs: torch.Tensor) -> Any:
        given = dict(zip(self._varying, inputs, strict=True))
        return self.graph_module(
            *(given.get(i, self._buffers.get(f"weight_{i}", each)) for i, each in enumerate(self._fixed))
        )


class _Compiled:
    """One model for each set of shapes and weights, built at its first call."""

    def __init__(self, graph: fx.GraphModule, settings: dict[str, Any], reference: bool, frozen: bool) -> None:
        self._graph = graph
        self._settings = settings
        self._reference = reference
        self._frozen = frozen
        self._lock = threading.Lock()
        self._models: OrderedDict[Any, tuple[Any, list[Any]]] = OrderedDict()
        nodes = graph.graph.find_nodes(op="placeholder")
        self._written = _written_inputs(graph)
        self._is_weight = [
            isinstance(node.meta.get("example_value"), torch.nn.Parameter | torch.nn.Buffer) or "_buffers_" in node.name
            for node in nodes
        ]

    def __call__(self, *arguments: Any) -> Any:
        is_fixed = [
            not isinstance(each, torch.Tensor) or (self._is_weight[index] and index not in self._written)
            for index, each in enumerate(arguments)
        ]
        varying = [index for index, fixed in enumerate(is_fixed) if not fixed]
        inputs, weights = [arguments[index] for index in varying], list(itertools.compress(arguments, is_fixed))
        key = *map(_key, arguments, is_fixed), None if self._frozen else fingerprint(weights)
        with self._lock:
            if key not in self._models:
                model = trtcore.compile(_WithWeights(self._graph, arguments, varying), inputs, **self._settings)
                if model.interface.signature.is_random:  # or all graphs of a model would draw the same numbers
                    model.seed(int(torch.randint(2**62, (), device="cpu")))
                # Holding the weights keeps their addresses from being used again.
                self._models[key] = model, weights
                if len(self._models) > _MOST_MODELS:
                    self._models.popitem(last=False)
            self._models.move_to_end(key)
            model = self._models[key][0]
        if len(model.interface.signature.state) > model.interface.signature.is_random:
            raise ConversionError("the model changes a weight in place; compile it with trtcore.compile")
        results = (model.reference if self._reference else model)(*inputs)
        return results if inputs else _as_tensors(results, arguments)


def _key(argument: Any, is_fixed: bool) -> Any:
    if not isinstance(argument, torch.Tensor):
        return type(argument), argument
    contents = (argument.data_ptr(), argument.is_inference() or argument._version) if is_fixed else None
    return argument.shape, argument.dtype, argument.device, contents


def _written_inputs(graph: fx.GraphModule) -> set[int]:
    """Dynamo has run the graph on its fake examples, which count their writes."""
    examples = (node.meta.get("example_value") for node in graph.graph.find_nodes(op="placeholder"))
    return {
        index
        for index, each in enumerate(examples)
        if isinstance(each, torch.Tensor)
        and not isinstance(each, torch.nn.Parameter)
        and (each.is_inference() or each._version)
    }


def _as_tensors(results: Any, arguments: Sequence[Any]) -> Any:
    """With no tensor going in, the results come as NumPy arrays."""
    device = next((each.device for each in arguments if isinstance(each, torch.Tensor)), torch.device("cpu"))
    return pytree.tree_map_only(np.ndarray, lambda array: from_numpy(array, device), results)


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` may hold `precision`, `fallback` and `options` as for `trtcore.compile`, `reference` and `frozen`.

    `frozen` promises that no weight is written behind torch's back, which saves reading them all at each call.
    """
    settings = dict(options or {})
    reference, frozen = (bool(settings.pop(name, False)) for name in ("reference", "frozen"))
    if mode not in (None, "default") or settings.keys() - {"precision", "fallback", "options"}:
        raise ConversionError(
            "the trtcore backend takes no mode, and only the options precision, fallback, options, reference, frozen"
        )
    return _Compiled(graph, settings, reference, frozen)
