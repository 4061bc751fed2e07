"""A `torch.library.triton_op`: its Python is traced on contiguous tensors, and each launch in it becomes a kernel."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table, triton_kernel_wrapper_mutation
from torch._library.custom_ops import OPDEFS
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import _config as size_config
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from trtcore.sdk import Builder, Memory, SizeSymbols, SymbolicSize, UnsupportedFormError, Value, triton_kernel
from trtcore_torch.decomposing import decompositions
from trtcore_torch.locations import op_name
from trtcore_torch.mutating_ops import with_new_values
from trtcore_torch.tensors import TORCH_DTYPES

Values = dict[fx.Node, Any]


def triton_function(op: Any) -> Any:
    """The Python of a `triton_op`, and None for any other op."""
    backend: Any = getattr(OPDEFS.get(getattr(op, "_name", "")), "_init_fn", None)
    is_triton = getattr(backend, "__module__", "") == "torch._library.triton"
    return inspect.getclosurevars(backend).nonlocals.get("fn") if is_triton else None


def convert_triton(b: Builder, op: Any, call: Any, device: Any, convert: Callable[[fx.Node, Values], Any]) -> Any:
    """What a converter would give for `call`, the args and kwargs. `convert` takes the torch ops inside."""
    graph, values, symbols = _traced(b, op, call, device)
    for node in (each for each in graph.nodes if each.op not in ("placeholder", "output")):
        written: Values = {}
        if node.op == "get_attr":
            raise UnsupportedFormError("its Python uses a tensor that is not an argument")
        if node.target is triton_kernel_wrapper_mutation:
            written = _launched(b, node.kwargs, values, symbols)
        elif isinstance(node.meta.get("val"), torch.SymInt):
            values[node] = symbols.size_of(node.meta["val"])
        elif getattr(getattr(node.target, "_schema", None), "is_mutable", False):
            written = _written_in_place(node, values, convert)
        else:
            values[node] = convert(node, values)
        for base, contents in written.items():
            values[base], base.meta["is_written"] = contents, True
            for view in (each for each in _sharing(base, values) if each > base):
                values[view] = convert(view, values)
    results: Any = fx.node.map_arg(graph.output_node().args[0], values.get)
    return results[0] if len(results) == 1 and not str(op._schema).endswith("[]") else results


def _traced(b: Builder, op: Any, call: Any, device: Any) -> tuple[fx.Graph, Values, SizeSymbols]:
    """Sizes of 0 and 1 are not set apart, so that torch records each test that the Python makes of a size."""
    leaves, structure = pytree.tree_flatten(call)
    given = [each for each in leaves if isinstance(each, Value | SymbolicSize)]
    mode, symbols, traced = FakeTensorMode(shape_env=(env := ShapeEnv(duck_shape=False))), SizeSymbols(), {}

    def function(*fakes: Any) -> list[Any]:
        remaining = iter(fakes)
        filled = [next(remaining) if isinstance(each, Value | SymbolicSize) else each for each in leaves]
        args, kwargs = pytree.tree_unflatten(filled, structure)
        return with_new_values(op, triton_function(op)(*args, **kwargs), kwargs)

    def fake(item: Any) -> Any:
        if isinstance(item, Value):
            shape = list(map(fake, item.shape))
            with mode:
                return torch.empty(shape, dtype=TORCH_DTYPES[item.dtype], device=device)
        if isinstance(item, SymbolicSize) and item not in traced:
            traced[item] = mode.from_tensor(torch.empty(symbols.example_of(item), device="meta")).shape[0]
            symbols.learn(traced[item], item)
        return traced.get(item, item)

    config: Any = size_config
    try:
        with config.patch(backed_size_oblivious=True), torch.no_grad():
            graph = make_fx(function, decompositions(), tracing_mode="symbolic")(*map(fake, given)).graph
    except Exception as error:
        raise UnsupportedFormError(f"torch cannot trace its Python ({type(error).__name__}: {error})") from error
    symbols.require_known([str(guard.expr) for guard in env.guards], b.guards)
    return graph, dict(zip(graph.find_nodes(op="placeholder"), given, strict=True)), symbols


def _sharing(node: fx.Node, values: Values) -> list[fx.Node]:
    """The nodes so far whose tensors share a node's memory: the one that made it, and then its views."""
    storage = node.meta["val"].untyped_storage()._cdata
    tensors = ((each, x) for each in values for x in pytree.tree_leaves(each.meta.get("val")) if torch.is_tensor(x))
    return list(dict.fromkeys(each for each, tensor in tensors if tensor.untyped_storage()._cdata == storage))


def _written_in_place(node: Any, values: Values, convert: Callable[[fx.Node, Values], Any]) -> Values:
    name, _, overload = op_name(node).removeprefix("aten.").partition("_.")
    functional = getattr(getattr(torch.ops.aten, name, None), overload, None) if name.isidentifier() else None
    if functional is None or functional.is_view or node.args[0] is not _sharing(node, values)[0]:
        raise UnsupportedFormError(f"its Python calls {op_name(node)}, which writes into a view or an out argument")
    node.replace_all_uses_with(node.args[0])
    node.target = functional
    return {node.args[0]: convert(node, values)}


def _launched(b: Builder, launch: Any, values: Values, symbols: SizeSymbols) -> Values:
    """The new value of each node whose memory the kernel writes."""
    arguments = kernel_side_table.get_constant_args(launch["constant_args_idx"]) | launch["kwargs"]
    memories: dict[fx.Node, Memory] = {}
    for name, given in arguments.items():
        if isinstance(given, fx.Node) and isinstance(tensor := given.meta["val"], torch.Tensor):
            base = next(each for each in _sharing(given, values) if torch.is_tensor(each.meta["val"]))
            strides = list(map(symbols.size_of, base.meta["val"].stride()))
            is_blank = op_name(base).startswith(("aten.empty", "aten.new_empty")) and "is_written" not in base.meta
            memory = memories.setdefault(base, Memory(values[base], strides, is_blank))
            arguments[name] = memory.at(symbols.size_of(tensor.storage_offset()))
        elif isinstance(given, fx.Node):
            arguments[name] = values[given]
    kernel = kernel_side_table.get_kernel(launch["kernel_idx"])
    contents = triton_kernel(b, kernel, arguments, fx.node.map_arg(launch["grid"], values.get))
    return {base: contents[memory] for base, memory in memories.items() if memory in contents}
