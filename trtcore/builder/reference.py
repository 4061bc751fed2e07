"""The reference in docs/builder.md: `python -m trtcore.builder.reference docs/builder.md` writes it there."""

from __future__ import annotations

import inspect
import sys
from pathlib import Path
from typing import Any

from trtcore.builder.whole import Builder

HEADING = "## Methods\n"


def reference() -> str:
    """A section for each family of methods, from their signatures and docstrings."""
    parts = [HEADING, "`python -m trtcore.builder.reference docs/builder.md` writes this section from the code.\n"]
    for family in reversed(Builder.__mro__[1:-1]):
        if members := {name: each for name, each in vars(family).items() if not name.startswith("_")}:
            parts += [f"### {family.__name__}\n", f"{inspect.getdoc(inspect.getmodule(family))}\n"]
            parts.append("".join(f"- `{_signature(*each)}`<br>\n  {_summary(*each)}\n" for each in members.items()))
    return "\n".join(parts)


def _signature(name: str, member: Any) -> str:
    if isinstance(member, property):
        return f"{name}: {member.fget.__annotations__['return']}"
    signature = inspect.signature(member)
    parameters = [
        each.replace(annotation=_Verbatim(each.annotation), default=_default(each))
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters, return_annotation=_Verbatim(signature.return_annotation))}"


def _default(parameter: inspect.Parameter) -> Any:
    """A dtype as the string that may be given for it."""
    return str(parameter.default) if isinstance(parameter.default, str) else parameter.default


def _summary(name: str, member: Any) -> str:
    if not (text := inspect.getdoc(member)):
        raise ValueError(f"Builder.{name} has no docstring")
    return " ".join(text.split())


class _Verbatim(str):
    """An annotation that prints with no quotes."""

    __repr__ = str.__str__


if __name__ == "__main__":
    page = Path(sys.argv[1])
    page.write_text(page.read_text().partition(HEADING)[0] + reference())
