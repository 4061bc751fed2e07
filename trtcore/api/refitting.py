"""`refit`: new weights in a built model."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from trtcore import ops
from trtcore.api.conversion import imported_like
from trtcore.api.model import CompiledModel, model_of
from trtcore.compiler.building import plan_for
from trtcore.compiler.preparation import Preparation
from trtcore.compiler.refitting import refitted
from trtcore.errors import ConversionError, NoGpuError
from trtcore.ir import Graph, Node
from trtcore.passes import extend, refuse_unbuildable
from trtcore.passes.pipeline import Forms
from trtcore.target import gpu_count


def refit(model: CompiledModel, source: Any) -> CompiledModel:
    """A model like this one, with the weights of `source`, which must be the same model in all else.

    `model` must be built with `BuildOptions(refittable=True)`, and stays as it is.
    """
    if not isinstance(model, CompiledModel) or not model.options.refittable:
        raise ConversionError("refit takes a model that was compiled with options=BuildOptions(refittable=True)")
    if not gpu_count():
        raise NoGpuError("refitting needs a CUDA GPU; compile the source again to do without one")
    old, saved = model.graph, model.contents()
    refuse_unbuildable(imported := imported_like(model, source))
    extended, differences = extend(imported), []
    preparations = (Preparation(extended, model.precision, model.scales, model.options, x) for x in (True, False))
    for preparation, new in ((each, new) for each in preparations for new in _in_all_forms(each)):
        differences.append(_difference(old, new))
        if differences[-1] is None:
            statics = tuple(plan_for(preparation.final(dims=dims), model.options) for dims in model.options.specialise)
            fresh = model_of(
                dataclasses.replace(
                    saved, plan=refitted(saved.plan, old, new, model.options.float32_sums), graph=new, statics=statics
                )
            )
            fresh.device = model.device
            return fresh
    raise ConversionError(
        f"the source differs from the model in more than its weights, {differences[0]}; compile it again"
    )


def _in_all_forms(preparation: Preparation) -> Iterator[Graph]:
    """The usual ones first. The model may have others from tuning, or from a release that lacked some."""
    yield (usual := preparation.in_forms(Forms()))
    flips = [(name, not choice) for name, choice in dataclasses.asdict(Forms()).items()]
    telling = [flip for flip in flips if _difference(usual, preparation.in_forms(Forms(**dict([flip]))))]
    for count in range(1, len(telling) + 1):
        for chosen in itertools.combinations(telling, count):
            yield preparation.in_forms(Forms(**dict(chosen)))


def _difference(old: Graph, new: Graph) -> str | None:
    if str(old.interface) != str(new.interface):
        return f"as {new.interface} from {old.interface}"
    pairs = itertools.zip_longest(_structure(old), _structure(new), fillvalue=("its end", None))
    return next((f"at {theirs[0]}" for ours, theirs in pairs if ours[1] != theirs[1]), None)


def _structure(graph: Graph) -> list[tuple[Node | str, Any]]:
    """For each node and then the outputs, all but the contents of constants."""
    numbers = {value: number for number, value in enumerate(graph.inputs)}
    nodes = list(graph.body.walk())
    for node in nodes:
        for value in (*(each for region in node.regions for each in region.parameters), *node.results):
            numbers[value] = len(numbers)

    def described(node: Node) -> Any:
        op = node.op
        if isinstance(op, ops.Constant | ops.QuantizeDequantize):
            form: Any = op.name, *(getattr(op, name, None) for name in ("format", "axis", "block"))
        else:
            form = op.name, repr(op.attributes)
        reads = (*node.operands, *(each for region in node.regions for each in region.results))
        return form, [numbers[each] for each in reads], [str(each.type) for each in node.results]

    return [*((node, described(node)) for node in nodes), ("its outputs", [numbers[each] for each in graph.outputs])]
