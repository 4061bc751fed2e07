"""What plugins add to the pipeline: their passes, and the decompositions of their ops."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore.builder import Builder
from trtcore.builder.rewriter import Rewriter, as_list
from trtcore.errors import GraphError, PluginError, UnsupportedFormError
from trtcore.ir import Graph, Op, Region, Value, check_graph
from trtcore.ir.graph import infer_types
from trtcore.sdk import CompositeOp
from trtcore.sdk.plugins import plugins


def run_plugin_passes(graph: Graph) -> Graph:
    for plugin, passes in plugins().passes.items():
        for each in passes:
            try:
                graph = _checked(each(graph), graph)
            except Exception as error:
                name = getattr(each, "__name__", type(each).__name__)
                raise PluginError(
                    f"the pass {name} of the plugin {plugin} failed: {type(error).__name__}: {error}"
                ) from error
    return graph


def _checked(new: object, old: Graph) -> Graph:
    if not isinstance(new, Graph):
        raise GraphError(f"it gave a {type(new).__name__}, not a Graph")
    check_graph(new)
    if (new.signature, str(new.interface)) != (old.signature, str(old.interface)):
        raise GraphError(f"it changed {old.interface} into {new.interface}")
    if not set(old.guards) <= set(new.guards):
        raise GraphError("it dropped a guard")
    return new


def decompose_composites(graph: Graph) -> Graph:
    if not any(isinstance(node.op, CompositeOp) for node in graph.body.walk()):
        return graph
    return Rewriter(_DecomposingBuilder()).run(graph)


class _DecomposingBuilder(Builder):
    """Also decomposes the composites that a decomposition makes."""

    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        if not isinstance(op, CompositeOp):
            return super().emit_all(op, operands, regions)
        types = infer_types(op, operands, regions, self.guards)
        try:
            results = as_list(op.decompose(self, *operands))
            for result, wanted in zip(results, types, strict=True):
                self.guards.same_type(result.type, wanted, "its results must have the types that `infer` gives")
        except (UnsupportedFormError, PluginError):
            raise
        except Exception as error:
            raise PluginError(f"the op {op.name} cannot be decomposed: {type(error).__name__}: {error}") from error
        return results
