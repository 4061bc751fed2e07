"""The public names, parameters and flags, a line each. `python -m tests.public_api` prints them."""

import dataclasses
import importlib
import inspect

import typer

from trtcore.cli.commands import app

MODULES = ("trtcore", "trtcore.sdk", "trtcore.cost", "trtcore.conformance")


def lines():
    seen = set()
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            item = getattr(module, name)
            yield _line(f"{module.__name__}.{name}", item)
            if _is_ours(item) and inspect.isclass(item) and item not in seen:
                seen.add(item)
                yield from (_line(f"{name}.{member}", getattr(item, member, None)) for member in _members(item))
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        flags = (flag for each in command.params for flag in (*each.opts, *each.secondary_opts))
        yield " ".join(["$ trtcore", name, *flags])


def _members(cls):
    names = {name for base in cls.__mro__ if _is_ours(base) for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    return sorted(name for name in names if not name.startswith("_"))


def _is_ours(item):
    return str(getattr(item, "__module__", "")).startswith("trtcore")


def _line(name, item):
    """Annotations are left out: no caller depends on them."""
    function = item.__init__ if inspect.isclass(item) else item
    if not (_is_ours(item) and inspect.isfunction(function) and _is_ours(function)):
        return name
    parameters = inspect.signature(function).parameters.values()
    return f"{name}{inspect.Signature([each.replace(annotation=each.empty) for each in parameters])}"


if __name__ == "__main__":
    print(*lines(), sep="\n")
