"""Functions and bound methods as sources. torch.export takes only modules."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from trtcore_torch.isolation import stand_in


class FunctionModule(torch.nn.Module):
    """It holds the modules that the function uses, so that their weights and buffers are traced as such."""

    def __init__(self, function: Callable[..., Any], module: torch.nn.Module) -> None:
        super().__init__()
        self.function, self.module = function, module

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def traceable(source: Any) -> torch.nn.Module:
    """The module to trace or run in place of a source. It is a copy, unless a function reaches for the original."""
    if isinstance(source, torch.nn.Module):
        return stand_in(source)
    if isinstance(owner := getattr(source, "__self__", None), torch.nn.Module):
        return stand_in(FunctionModule(source, owner))
    modules = torch.nn.ModuleDict()
    for name, each in _modules_used_by(source):
        if not any(each is known for known in modules.values()):
            modules[f"{name}_{len(modules)}" if hasattr(modules, name) else name] = each
    return FunctionModule(source, modules)


def uses_torch(function: Any) -> bool:
    """Whether it uses a module, or its file has imported a part of torch. Another frontend may take any other."""
    inner = inspect.unwrap(getattr(function, "func", function))
    held = (inner, *getattr(inner, "__globals__", {}).values())
    homes = (each.__name__ if inspect.ismodule(each) else each.__module__ for each in held if _is_code(each))
    return any(str(each).partition(".")[0] == "torch" for each in homes) or any(_modules_used_by(function))


def _is_code(item: object) -> bool:
    return inspect.ismodule(item) or inspect.isfunction(item) or inspect.isbuiltin(item) or inspect.isclass(item)


def function_of(module: torch.nn.Module) -> Callable[..., Any]:
    """What takes the call's arguments."""
    return module.function if type(module) is FunctionModule else module.forward


def title_of(module: torch.nn.Module) -> str:
    if not isinstance(module, FunctionModule):
        return type(module).__name__
    return getattr(module.function, "__qualname__", type(module.function).__name__)


def _modules_used_by(function: Any) -> Iterator[tuple[str, torch.nn.Module]]:
    """Those that it names, and those that are attributes of what it names."""
    named: dict[str, Any] = {}
    while isinstance(function, functools.partial):
        named |= {f"args_{index}": each for index, each in enumerate(function.args)} | function.keywords
        function = function.func
    named["self"] = getattr(function, "__self__", function)
    with contextlib.suppress(TypeError, ValueError):  # it is no Python function, or has an empty cell
        variables = inspect.getclosurevars(inspect.unwrap(function))
        named |= {**variables.globals, **variables.nonlocals}
    for name, item in named.items():
        item = item.__self__ if inspect.ismethod(item) else item
        if isinstance(item, torch.nn.Module):
            yield name, item
        elif not inspect.ismodule(item) and not inspect.isclass(item):
            held = getattr(item, "__dict__", {}).items()
            yield from ((key, each) for key, each in held if isinstance(each, torch.nn.Module))
