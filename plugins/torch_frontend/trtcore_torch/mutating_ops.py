"""Custom ops that write into their arguments. Their converters return the new values, after the op's own results.

torch wraps such a call in a node that takes the bases of the written tensors, with a description of each view, and
gives the op's results and then the new bases.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops import auto_functionalize
from torch._higher_order_ops.auto_functionalize import AsStridedViewInfo, SliceViewInfo
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from trtcore.sdk import Builder, UnsupportedFormError, Value, product, provably_equal
from trtcore_torch.converters.layout import as_strided, as_strided_scatter, slice_scatter
from trtcore_torch.locations import op_of


def convert_mutating(
    b: Builder, node: fx.Node, given: Mapping[str, Any], convert: Callable[[dict[str, Any]], Any]
) -> list[Any]:
    """The wrapping node's results, from its keyword arguments. `convert` takes the op's arguments by name."""
    op = op_of(node)
    if any(each.alias_info for each in op._schema.returns):
        raise UnsupportedFormError("it returns an argument that it writes into")
    known = memory_orders(node)
    _, traced_views, traced_bases = _unwrapped(op, node.kwargs)
    _refuse_overlaps(traced_views, traced_bases)
    orders = [known.get(each, []) for each in traced_bases]
    named, views, bases = _unwrapped(op, given)
    before = pytree.tree_map(lambda view: view and _read(b, bases[(i := view.base_index)], orders[i], view), views)
    results, after = split_results(op, convert(named | before), before)
    for view, value in zip(pytree.tree_leaves(views), after, strict=True):
        if view is not None:
            bases[view.base_index] = _written(b, bases[view.base_index], orders[view.base_index], view, value)
    return [*(results or [None]), *bases]


def memory_orders(node: fx.Node) -> dict[fx.Node, list[int]]:
    """For each operand that a node writes a view of, its axes as torch lays them out, outermost first."""
    if op_of(node) is node.target or not node.kwargs["_all_bases"]:
        return {}
    _, views, bases = _unwrapped(op_of(node), node.kwargs)
    parts = (view for view in pytree.tree_leaves(views) if isinstance(view, AsStridedViewInfo | SliceViewInfo))
    return {(base := bases[view.base_index]): _memory_order(base.meta["val"]) for view in parts}


def written_names(op: OpOverload) -> list[str]:
    return auto_functionalize.get_mutable_args(op)[0]


def with_new_values(op: OpOverload, returned: Any, named: Mapping[str, Any]) -> list[Any]:
    """What a call with these arguments by name has given and written, flat, in a converter's order."""
    return pytree.tree_leaves([[] if returned is None else returned, [named[name] for name in written_names(op)]])


def split_results(op: OpOverload, returned: Any, before: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """What a converter returned, as the op's own results and the flat new values of the arguments in `before`."""
    count = sum(not isinstance(each.type, torch.NoneType) for each in op._schema.returns)
    flat, old = pytree.tree_leaves(returned), pytree.tree_leaves(before)
    if len(flat) != count + len(old):
        own = "the op's results, then " if count else ""
        raise UnsupportedFormError(f"its converter must return {own}the new values of {', '.join(before)}")
    for was, now in zip(old, flat[count:], strict=True):
        if was is not None and not (isinstance(now, Value) and now.type.provably_equals(was.type)):
            raise UnsupportedFormError(f"its converter gives {getattr(now, 'type', now)} to write into {was.type}")
    return flat[:count], flat[count:]


def _unwrapped(op: OpOverload, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any], list[Any]]:
    """The arguments that are only read, the views that are written, and their bases."""
    named = dict(given)
    bases = list(named.pop("_all_bases"))
    names, types = auto_functionalize.get_mutable_args(op)
    return named, auto_functionalize.read_view_information_from_args(names, types, named, bases), bases


def _traced(number: int | torch.SymInt) -> int:
    if (value := number if isinstance(number, int) else number.node.hint) is None:
        raise UnsupportedFormError("it writes into a view whose place in memory depends on data")
    return int(value)


def _blank(example: torch.Tensor, device: str) -> torch.Tensor:
    shape, strides = (list(map(_traced, sizes)) for sizes in (example.shape, example.stride()))
    return torch.empty_strided(shape, strides, dtype=torch.bool, device=device)


def _memory_order(example: torch.Tensor) -> list[int]:
    blank = _blank(example, "meta")
    order = sorted(range(blank.dim()), key=blank.stride, reverse=True)
    if _traced(example.storage_offset()) or not blank.permute(order).is_contiguous():
        raise UnsupportedFormError("it writes into a view of a tensor that is not dense in memory")
    return order


def _refuse_overlaps(views: dict[str, Any], bases: list[fx.Node]) -> None:
    """New values say nothing of the order of the writes. It is judged at the traced sizes."""
    for index, base in enumerate(bases):
        if len(own := [view for view in pytree.tree_leaves(views) if view and view.base_index == index]) < 2:
            continue
        marks = _blank(base.meta["val"], "cpu").zero_()
        for view in own:
            vars(view).update(fx.node.map_arg(vars(view), lambda size: _traced(size.meta["val"])))
            if (part := view.regenerate_view({index: marks})).any():
                raise UnsupportedFormError("two of the tensors that it writes into overlap")
            part.fill_(True)


def _read(b: Builder, base: Value, order: list[int], view: Any) -> Value:
    if isinstance(view, SliceViewInfo):
        bounds: Any = (view.dim, view.start, view.end)
        return b.slice(base, *bounds)
    if not isinstance(view, AsStridedViewInfo):
        return base
    stored, (shape, strides, offset) = b.transpose(base, order), _strided(view)
    return b.reshape(stored, shape) if _is_reshape(view, base) else as_strided(b, stored, shape, strides, offset)


def _written(b: Builder, base: Value, order: list[int], view: Any, value: Value) -> Value:
    if isinstance(view, SliceViewInfo):
        bounds: Any = (view.dim, view.start, view.end, 1)
        return slice_scatter(b, base, value, *bounds)
    if not isinstance(view, AsStridedViewInfo):
        return value
    stored = b.transpose(base, order)
    is_whole = _is_reshape(view, base)
    stored = b.reshape(value, stored.shape) if is_whole else as_strided_scatter(b, stored, value, *_strided(view))
    return b.transpose(stored, list(map(order.index, range(base.rank))))


def _strided(view: Any) -> tuple[Any, Any, Any]:
    return view.size, view.stride, view.storage_offset


def _is_reshape(view: Any, base: Value) -> bool:
    contiguous = (product(view.size[axis + 1 :]) for axis in range(len(view.size)))
    return provably_equal(product(view.size), product(base.shape)) and all(map(provably_equal, view.stride, contiguous))
