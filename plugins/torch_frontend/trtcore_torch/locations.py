"""The user's line and layer for an FX node."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import fx

from trtcore.sdk import Location

_FRAME = re.compile(r'File "(.+)", line (\d+), in .*(?:\n(?!\s*File ")\s*(.*))?')
_NOT_THE_USERS = tuple(f"{Path(file).parent}{Path('/')}" for file in (torch.__file__, __file__))


def op_of(node: fx.Node) -> Any:
    """The op that a node calls. For one that writes into an argument, the node is torch's wrapper around it."""
    is_wrapper = getattr(node.target, "__name__", "") == "auto_functionalized_v2"
    return node.args[0] if is_wrapper and isinstance(node.args[0], torch._ops.OpOverload) else node.target


def op_name(node: fx.Node) -> str:
    """As in `aten.add.Tensor`, `operator.getitem` or `higher_order.cond`."""
    target = op_of(node)
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    module = "higher_order" if isinstance(target, torch._ops.HigherOrderOperator) else getattr(target, "__module__", "")
    return f"{(module or '').lstrip('_')}.{getattr(target, '__name__', target)}"


def layers_of(node: fx.Node, prefix: str) -> list[str]:
    """The modules whose calls hold a node, outermost first."""
    return [path.removeprefix(prefix).lstrip(".") for path, _ in node.meta.get("nn_module_stack", {}).values()]


def location_of(node: fx.Node, layer_prefix: str) -> Location:
    """Its `op` is the one that the user called, which torch may have split into others."""
    origins = node.meta.get("from_node")
    origin = str(origins[0].target) if origins else ""
    layer = (layers_of(node, layer_prefix) or [""])[-1]
    file, line, code = _innermost_user_frame(_FRAME.findall(node.meta.get("stack_trace") or ""))
    return Location(origin if re.fullmatch(r"\w+\.\w+\.\w+", origin) else op_name(node), layer, file, int(line), code)


def failing_line(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    file, line, code = _innermost_user_frame((frame.filename, str(frame.lineno), frame.line or "") for frame in frames)
    return f" at {file}:{line} ({code})" if file else ""


def depth_of_user() -> int:
    """The `stacklevel` for a warning from the caller: that of the nearest frame outside torch and trtcore."""
    packages = (
        str(frame.f_globals.get("__name__")).partition(".")[0]
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    return next((depth for depth, name in enumerate(packages) if name not in ("torch", "trtcore", "trtcore_torch")), 1)


def is_users(file: str) -> bool:
    return not file.startswith((*_NOT_THE_USERS, "<eval_with_key>", "<string>"))


def _innermost_user_frame(frames: Iterable[tuple[str, str, str]]) -> tuple[str, str, str]:
    own = [frame for frame in frames if is_users(frame[0])]
    return own[-1] if own else ("", "0", "")
