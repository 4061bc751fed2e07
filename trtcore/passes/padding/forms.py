"""The table of padded forms. A form takes the builder, the node, its op, and the padded operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from trtcore.ir import Node, Op, Region, Size, Value

Build = TypeVar("Build", bound=Callable[..., Value | Sequence[Value]])


@dataclass(frozen=True)
class Form:
    """`exact(node)` gives the sizes that must not be padded. A result may have any amount of padding."""

    build: Callable[..., Value | Sequence[Value]]
    exact: Callable[[Any], Iterable[Size]]


_FORMS: dict[type[Op], Form] = {}


def form(*kinds: type[Op], exact: Callable[[Any], Iterable[Size]] = lambda node: ()) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        _FORMS.update(dict.fromkeys(kinds, Form(build, exact)))
        return build

    return register


def form_of(op: Op) -> Form | None:
    return next((_FORMS[kind] for kind in type(op).__mro__ if kind in _FORMS), None)


def own_sizes(node: Node) -> list[Size]:
    """Those of its operands, results and attributes, without those inside its regions."""
    return [*(size for x in (*node.operands, *node.results) for size in x.shape), *node.op.symbolic_sizes]


def all_sizes(node: Node) -> list[Size]:
    return [size for each in Region(nodes=[node]).walk() for size in own_sizes(each)]
