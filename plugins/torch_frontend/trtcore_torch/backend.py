"""`torch.compile(model, backend="trtcore")`."""

from __future__ import annotations

import itertools
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

import trtcore
from trtcore.sdk import ConversionError, Dim
from trtcore_torch.backend_sizes import SymbolicSizes
from trtcore_torch.ranges import takes, within_assumptions
from trtcore_torch.tensors import from_numpy
from trtcore_torch.weight_watch import fingerprint

_MOST_MODELS = 16


@dataclass(frozen=True)
class _Float:
    """With `dynamic=True`, dynamo passes a float as a tensor, whose only use is `item()`."""

    value: float

    def item(self) -> float:
        return self.value


class _WithWeights(torch.nn.Module):
    """Dynamo passes weights and sizes as arguments. Engines are faster with them inside."""

    def __init__(
        self, graph: fx.GraphModule, arguments: Sequence[Any], varying: Sequence[int], sizes: SymbolicSizes
    ) -> None:
        super().__init__()
        self.graph_module = graph
        self._varying = varying
        self._sources = {index: source for index, source in sizes.sources.items() if source[0] in varying}
        self._fixed = [None if isinstance(each, torch.Tensor) else each for each in arguments]
        for index, each in enumerate(arguments):
            if isinstance(each, torch.Tensor) and index not in varying:
                self.register_buffer(f"weight_{index}", each.detach())

    def forward(self, *inputs: torch.Tensor) -> Any:
        given: dict[int, Any] = dict(zip(self._varying, inputs, strict=True))
        given |= {index: given[place].shape[axis] for index, (place, axis) in self._sources.items()}
        return self.graph_module(
            *(given.get(i, self._buffers.get(f"weight_{i}", each)) for i, each in enumerate(self._fixed))
        )


class _Compiled:
    """Models for each set of weights and fixed sizes, each built at the first call that fits no other."""

    def __init__(self, graph: fx.GraphModule, settings: dict[str, Any], reference: bool, frozen: bool) -> None:
        self._graph = graph
        self._settings = settings
        self._reference = reference
        self._frozen = frozen
        self._lock = threading.Lock()
        self._models: list[tuple[Any, trtcore.CompiledModel, list[Any]]] = []  # the most recently used is last
        nodes = graph.graph.find_nodes(op="placeholder")
        self._written = _written_inputs(graph)
        self._sizes, self._may_be_dynamic = SymbolicSizes(graph), True
        self._is_float = [
            getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
            and all(user.target == "item" for user in node.users)
            for node in nodes
        ]
        self._is_weight = [
            isinstance(node.meta.get("example_value"), torch.nn.Parameter | torch.nn.Buffer) or "_buffers_" in node.name
            for node in nodes
        ]

    def __call__(self, *given: Any) -> Any:
        pairs = zip(given, self._is_float, strict=True)
        arguments: list[Any] = [_Float(each.item()) if is_float else each for each, is_float in pairs]
        is_fixed = [
            not isinstance(each, torch.Tensor) or (self._is_weight[index] and index not in self._written)
            for index, each in enumerate(arguments)
        ]
        varying = [index for index, fixed in enumerate(is_fixed) if not fixed]
        inputs, weights = [arguments[index] for index in varying], list(itertools.compress(arguments, is_fixed))
        key = *map(self._key, itertools.count(), arguments, is_fixed), None if self._frozen else fingerprint(weights)
        with self._lock:
            found = (i for i, (own, x, _) in enumerate(self._models) if own == key and takes(x.interface, inputs))
            if (place := next(found, None)) is None:
                # Holding the weights keeps their addresses from being used again.
                entry = key, self._built(arguments, varying), weights
            else:
                entry = self._models.pop(place)
            self._models = [*self._models, entry][-_MOST_MODELS:]
        model = entry[1]
        if len(model.interface.signature.state) > model.interface.signature.is_random:
            raise ConversionError("the model changes a weight in place; compile it with trtcore.compile")
        results = (model.reference if self._reference else model)(*inputs)
        return results if inputs else _as_tensors(results, arguments)

    def _key(self, place: int, argument: Any, is_fixed: bool) -> Any:
        if not isinstance(argument, torch.Tensor):
            return None if place in self._sizes.sources else (type(argument), argument)
        if not is_fixed:
            return self._sizes.outline(place, argument.shape), argument.dtype, argument.device
        version = argument.is_inference() or argument._version
        return argument.shape, argument.dtype, argument.device, argument.data_ptr(), version

    def _built(self, arguments: Sequence[Any], varying: Sequence[int]) -> trtcore.CompiledModel:
        module, inputs = _WithWeights(self._graph, arguments, varying, self._sizes), [arguments[i] for i in varying]

        def compiled(dims: Mapping[str, Dim]) -> trtcore.CompiledModel:
            dynamic = [self._sizes.marks(arguments, dims, place) for place in varying] if dims else None
            return trtcore.compile(module, inputs, dynamic=dynamic, **self._settings)

        model = None
        if self._may_be_dynamic and (dims := self._sizes.dims(arguments)):
            try:
                model = within_assumptions(compiled, dims)
            except (ConversionError, trtcore.BuildError) as error:
                model, self._may_be_dynamic = compiled({}), False
                warnings.warn(f"trtcore builds an engine for each shape of this graph, since {error}", stacklevel=2)
        model = model or compiled({})
        if model.interface.signature.is_random:  # or all graphs of a model would draw the same numbers
            model.seed(int(torch.randint(2**62, (), device="cpu")))
        return model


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
