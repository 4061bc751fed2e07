"""The modules of a target, their methods, and how something else is put in the place of one."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, cast

import torch

from trtcore_torch.functions import FunctionModule
from trtcore_torch.isolation import stand_in

_MOST_DEPTH = 3  # of the objects and containers around a module
_is_bypassed: ContextVar[bool] = ContextVar("is_bypassed", default=False)


def modules_in(target: object) -> dict[str, torch.nn.Module]:
    """The outermost ones, by their paths. A module's own path is empty."""
    found: dict[str, torch.nn.Module] = {}
    seen: set[int] = set()
    level = [("", target)]
    for _ in range(_MOST_DEPTH + 1):
        below: list[tuple[str, object]] = []
        for path, item in level:
            if id(item) in seen or inspect.ismodule(item) or inspect.isclass(item):
                continue
            if isinstance(item, torch.nn.Module):
                found[path] = item
                seen.update(map(id, item.modules()))
                continue
            seen.add(id(item))
            held = item if isinstance(item, dict) else getattr(item, "__dict__", {})
            entries = enumerate(item) if isinstance(item, list | tuple) else held.items()
            below += [(joined(path, key), each) for key, each in entries if not isinstance(each, str | int | float)]
        level = below
    return found


def joined(path: str, name: object) -> str:
    return f"{path}.{name}" if path and name != "" else path or str(name)


@functools.cache
def method_names(cls: Any) -> tuple[str, ...]:
    """`forward`, and the public methods that the class adds to torch's."""
    own = (name for name in dir(cls) if not name.startswith("_") and not hasattr(torch.nn.Module, name))
    return "forward", *(name for name in own if inspect.isfunction(inspect.getattr_static(cls, name)))


class Method:
    """One method of one module, as it is before anything is put in its place."""

    def __init__(self, owner: torch.nn.Module, path: str, name: str) -> None:
        self.owner, self.path, self.name = owner, path, name
        self.original: Callable[..., Any] = getattr(owner, name)
        self.is_own = name in vars(owner)  # another library has put it there

    @property
    def title(self) -> str:
        path = self.path or type(self.owner).__name__
        return path if self.name == "forward" else f"{path}.{self.name}"

    @functools.cached_property
    def positions(self) -> tuple[str, ...]:
        with contextlib.suppress(TypeError, ValueError):  # it has no signature
            parameters = inspect.signature(self.original).parameters.values()
            return tuple(x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD))
        return ()

    def stand_in(self) -> FunctionModule:
        """The method on a copy of the module as it is now, for runs and traces that are not the user's."""
        return cast(FunctionModule, stand_in(FunctionModule(self.original, self.owner)))

    def users_hook(self) -> str | None:
        """The path of a module with a hook that an engine would skip. A library's hooks on its own modules convert."""
        modules = dict(self.owner.named_modules())
        packages = {cls.__module__.partition(".")[0] for each in modules.values() for cls in type(each).__mro__}
        libraries = {name for name in packages if hasattr(sys.modules.get(name), "__version__")}
        for path, each in modules.items():
            for hook in (*each._forward_hooks.values(), *each._forward_pre_hooks.values()):
                package = str(getattr(getattr(hook, "func", hook), "__module__", "")).partition(".")[0]
                if package not in libraries and (path or self.name != "forward"):
                    return joined(self.path, path) or type(each).__name__
        return None


class Replacement:
    """It is set on the module itself, so the class stays. A copy or a pickle of the module gets the original."""

    def __init__(self, method: Method) -> None:
        self.method, self.__wrapped__ = method, method.original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or _is_traced() or _is_bypassed.get():
            return self.method.original(*args, **kwargs)
        return self.call(args, kwargs)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def install(self) -> None:
        vars(self.method.owner)[self.method.name] = self

    def remove(self) -> None:
        """If something has wrapped it since, that stays."""
        table, name = vars(self.method.owner), self.method.name
        if table.get(name) is self:
            del table[name]
            table.update({name: self.method.original} if self.method.is_own else {})

    def __getattr__(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__", "__func__", "__self__", "__code__", "__defaults__"):
            raise AttributeError(name)
        return getattr(self.method.original, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.method.original, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self.method.original,)


def _is_traced() -> bool:
    """In this thread: torch.export's flag is for the whole process."""
    is_exported = torch.compiler.is_compiling() and torch._C._len_torch_dispatch_stack()
    return bool(is_exported or torch._C._get_tracing_state())


@contextlib.contextmanager
def bypassed() -> Iterator[None]:
    """Inside, in this thread, each method is its original."""
    outer = _is_bypassed.set(True)
    try:
        yield
    finally:
        _is_bypassed.reset(outer)
