"""A model for other programs: the bare plan, and a repository for Triton Inference Server."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from trtcore import ops
from trtcore.api.model import CompiledModel
from trtcore.compiler.building import plan_for
from trtcore.compiler.final_graphs import final_graph, variants_of
from trtcore.errors import ConversionError, FileError
from trtcore.ir import DType, Graph, Interface, Signature
from trtcore.ir.trimming import PaddedSignature, trimming_of
from trtcore.storage.atomic import replacing
from trtcore.storage.contents import Contents
from trtcore.storage.plan import Plan
from trtcore.target.library import RTX

_TRITON_TYPES = {DType.FLOAT32: "FP32", DType.FLOAT16: "FP16", DType.BFLOAT16: "BF16"}
_TRITON_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


def export_engine(model: CompiledModel, path: str | os.PathLike[str], *, numbered_outputs: bool = False) -> None:
    """The plan alone, for trtexec, C++ or DeepStream. Its inputs and outputs are the flat ones of `model.interface`.

    Where sizes come from data, the results are padded, and their counts follow them. With `numbered_outputs`, they
    are named `output.0` and so on, whatever the source calls them.
    """
    plan = _plan_of(model, numbered_outputs)
    with replacing(Path(path)) as partial:
        partial.write_bytes(plan.data)
    _warn_of_duties(plan)


def export_triton(
    model: CompiledModel,
    repository: str | os.PathLike[str],
    name: str,
    version: int = 1,
    *,
    numbered_outputs: bool = False,
) -> Path:
    """Adds `NAME/config.pbtxt` and `NAME/VERSION/model.plan` to a model repository, and gives the folder `NAME`.

    If a configuration is there already with numbered outputs, the new version has those names, for its clients.
    """
    if not _TRITON_NAME.fullmatch(name) or not isinstance(version, int) or version < 1:
        raise ConversionError(
            f"a Triton model needs a plain name and a version of 1 or more, not {name!r} and {version!r}"
        )
    plan, folder = _plan_of(model, numbered_outputs), Path(repository, name)
    if plan.in_place:
        raise ConversionError("Triton cannot run a model that writes a cache in place; return the new cache instead")
    config, plan_path = _config(name, plan.interface), folder / str(version) / "model.plan"
    try:
        if plan_path.exists():
            raise FileError(f"{plan_path} exists already; remove it, or give another version")
        has_config = (folder / "config.pbtxt").exists()
        deployed = (folder / "config.pbtxt").read_text("utf-8", "replace") if has_config else config
        if not _has_ports(deployed, plan.interface):
            numbered = dataclasses.replace(plan.interface, signature=_numbered(plan.interface.signature))
            if not _has_ports(deployed, numbered):
                raise FileError(
                    f"{folder / 'config.pbtxt'} has other inputs or outputs; remove it, or give another name"
                )
            plan = _plan_of(model, True)
        plan_path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot write in {folder}: {error.strerror or error}") from error
    with replacing(plan_path) as partial:
        partial.write_bytes(plan.data)
    if not has_config:  # what was added to one by hand stays
        with replacing(folder / "config.pbtxt") as partial:
            partial.write_text(config, "utf-8")
    _warn_of_duties(plan)
    if plan.tensorrt_release.startswith(RTX):
        warnings.warn(
            f"Triton's TensorRT backend cannot load a plan of {plan.tensorrt_release}; build with the release of "
            "standard TensorRT that your Triton has",
            stacklevel=2,
        )
    return folder


def _config(name: str, interface: Interface) -> str:
    return "\n".join([*_config_lines(name, interface), ""])


def _has_ports(config: str, interface: Interface) -> bool:
    return _config("", interface).partition("max_batch_size: 0\n")[2] in config


def _numbered(signature: Signature) -> Signature:
    source = signature.source if isinstance(signature, PaddedSignature) else signature
    return signature.with_result_names(source.numbered_names)


def _plan_of(model: CompiledModel, numbered_outputs: bool) -> Plan:
    if not isinstance(model, CompiledModel):
        raise ConversionError(f"only a compiled model can be exported, not a {type(model).__name__}")
    saved = model.contents(lean=True) if model.partition is None or model.partition.is_whole else None
    if not isinstance(saved, Contents):
        raise FileError(f"only a model that is one engine can be exported, and this one is not:\n{model.partition}")
    signature = saved.plan.interface.signature
    renames = numbered_outputs and _numbered(signature) != signature
    return saved.plan if isinstance(saved.plan, Plan) and not renames else _rebuilt(model, renames)


def _rebuilt(model: CompiledModel, numbered_outputs: bool) -> Plan:
    """With no kernels."""
    saved = model.contents()
    assert isinstance(saved, Contents)
    if saved.graph is None:
        raise FileError(
            f"a plain plan {'with numbered outputs' if numbered_outputs else 'for a model with kernels'} is built from "
            "its graph, which lean=True leaves out; export the model before it is saved so"
        )
    options, final = dataclasses.replace(model.options, kernels=False, shared_weights=False), saved.graph
    if saved.recipe is not None and saved.recipe.graph is not None:
        final = final_graph(saved.recipe.graph, variants_of(saved.recipe), options, None)
    if titles := sorted({node.op.title for node in final.nodes if isinstance(node.op, ops.Kernel)}):
        raise FileError(
            f"a plain plan cannot hold {', '.join(titles)}: only a kernel with a meaning in the IR has layers"
        )
    if numbered_outputs:
        final = Graph(final.body, _numbered(final.signature), final.guards)
    return plan_for(final, options)


def _warn_of_duties(plan: Plan) -> None:
    """What trtcore's runtime would have seen to."""
    duties = [f"check that {guard}" for guard in plan.interface.guards_beyond_profile]
    duties += [
        f"keep {dim.name} to multiples of {dim.multiple_of}"
        for dim in plan.interface.dim_sources
        if dim.multiple_of > 1
    ]
    primer = plan.primer({dim.name: dim.lowest or dim.multiple_of for dim in plan.interface.dim_sources})
    duties += [f"run it first at {primer}, since kernels compiled for a tiny image are wrong for others"] * bool(primer)
    inputs, outputs = plan.interface.signature.inputs, plan.interface.signature.outputs
    duties += [f"give {outputs[new].name!r} the address of {inputs[old].name!r}" for old, new in plan.in_place[:1]]
    duties += ["do the same for the other caches"] * (len(plan.in_place) > 1)
    if (trimming := trimming_of(plan.interface.signature)) is not None:
        counts = outputs[len(trimming.types)].name
        cuts = zip(outputs, trimming.counted_axes, strict=False)
        ends = [f"axis {axis} of {port.name!r} to {counts}[{place}]" for port, axes in cuts for axis, place in axes]
        duties += [f"cut {', '.join(ends)}"] * bool(ends)
        duties += [f"drop the results unless {counts}[{len(trimming.sizes)}] is 0"] * bool(trimming.failures)
    if duties:
        warnings.warn(f"whatever runs this engine must {'; '.join(duties[-5:])}", stacklevel=3)


def _config_lines(name: str, interface: Interface) -> Iterator[str]:
    """Triton does not batch: nothing says that the model treats the rows of its first axis apart."""
    yield from (f'name: "{name}"', 'platform: "tensorrt_plan"', "max_batch_size: 0")
    signature = interface.signature
    for side, pairs in (
        ("input", (signature.inputs, interface.inputs)),
        ("output", (signature.outputs, interface.outputs)),
    ):
        for port, tensor in zip(*pairs, strict=True):
            if not tensor.rank or 0 in tensor.shape:
                raise ConversionError(f"Triton takes no 0-d or empty tensor, and the {side} {port.name!r} is {tensor}")
            dims = [size if isinstance(size, int) else -1 for size in tensor.shape]
            kind = _TRITON_TYPES.get(tensor.dtype, tensor.dtype.name)
            yield f"{side} {{ name: {json.dumps(port.name, ensure_ascii=False)} data_type: TYPE_{kind} dims: {dims} }}"
