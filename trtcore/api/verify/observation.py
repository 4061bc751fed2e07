"""What one call gives, as arrays: its results, and then the arguments that it changes in place.

It works on copies of those arguments, and from the state at conversion.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from trtcore.api.model import CompiledModel
from trtcore.errors import ConversionError, TrtcoreError
from trtcore.ir import Array, Graph, Interface, Signature, evaluate_graph
from trtcore.ir.trimming import trimmed_interface, trimmed_outputs
from trtcore.runtime.tensors import adapter_for, on_host, result_arrays
from trtcore.sdk.plugins import frontend_for


def observed_names(signature: Signature) -> list[str]:
    return [port.name for port in (*signature.result_ports, *(signature.inputs[i] for i in _written(signature)))]


def observed_places(signature: Signature) -> list[int]:
    """Among a graph's outputs."""
    count = len(signature.result_ports)
    return [*range(count), *(count + signature.updates.index(index) for index in _written(signature))]


def from_model(model: CompiledModel, arguments: Sequence[Any], on_gpu: bool) -> list[Array]:
    fresh = model.with_fresh_state()
    run = fresh if on_gpu else fresh.reference
    return _observed(model.interface, arguments, lambda args, kwargs: run(*args, **kwargs))


def from_graph(graph: Graph, arguments: Sequence[Any]) -> list[Array]:
    flat = trimmed_outputs(graph.signature, evaluate_graph(graph, list(map(on_host, arguments))))
    return [flat[place] for place in observed_places(trimmed_interface(graph.interface).signature)]


def from_source(source: Any, interface: Interface, arguments: Sequence[Any]) -> list[Array]:
    """An InputError says that the result has another structure."""
    if isinstance(source, Graph):
        return from_graph(source, arguments)

    def run(args: Any, kwargs: Any) -> Any:
        try:
            return frontend_for(source).run(source, args, kwargs)
        except TrtcoreError:
            raise
        except Exception as error:
            raise ConversionError(
                f"the source itself fails on these inputs: {type(error).__name__}: {error}"
            ) from error

    return _observed(interface, arguments, run)


def _observed(interface: Interface, arguments: Sequence[Any], run: Callable[[Any, Any], Any]) -> list[Array]:
    written = _written(interface.signature)
    leaves = [adapter_for(x, "an input").copy(x) if i in written else x for i, x in enumerate(arguments)]
    results = result_arrays(interface, run(*interface.signature.unflatten(leaves)))
    return results + [on_host(leaves[i]) for i in written]


def _written(signature: Signature) -> list[int]:
    return [index for index in signature.updates if index < len(signature.argument_ports)]
