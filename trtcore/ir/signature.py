"""How the arguments and the result of a call map onto a graph's flat tensors."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trtcore.errors import InputError
from trtcore.ir.dtypes import Array, DType
from trtcore.ir.fixed_arguments import Constant, FixedArguments
from trtcore.ir.trees import Tree, entries_of

RANDOM_STATE = "trtcore.random_state"


@dataclass(frozen=True)
class Port:
    """One flat input or output. `dtype` is the caller's, which an engine may have to narrow."""

    name: str
    dtype: DType


@dataclass(frozen=True)
class Signature:
    """`arguments` is a dict tree keyed by parameter name; `positional` names the source's positions in order.

    After the arguments' inputs come those of the state, whose first values `state` holds. After the result's outputs
    come new values for the inputs that `updates` numbers.
    """

    arguments: Tree
    positional: tuple[str, ...]
    result: Tree
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    updates: tuple[int, ...] = ()
    state: tuple[Array, ...] = field(default=(), compare=False)
    fixed: FixedArguments | None = field(default=None, compare=False, metadata={"omit_none": True})

    @property
    def argument_ports(self) -> tuple[Port, ...]:
        return self.inputs[: len(self.inputs) - len(self.state)]

    @property
    def result_ports(self) -> tuple[Port, ...]:
        return self.outputs[: len(self.outputs) - len(self.updates)]

    @property
    def is_random(self) -> bool:
        """Whether the model draws random numbers. The generator's key is then the last of its state."""
        return bool(self.state) and self.inputs[-1].name == RANDOM_STATE

    @property
    def numbered_names(self) -> list[str]:
        """The names that the results have by their places, as `output.0`, where a source gives them none."""
        taken = [port.name for port in self.inputs]
        return _distinct([*taken, *map(_result_name, self.result.leaf_paths())])[len(taken) :]

    def with_result_names(self, names: Sequence[str]) -> Signature:
        """A name that another port has gets an underscore."""
        others = [port.name for port in (*self.inputs, *self.outputs[len(names) :])]
        own = _distinct([*others, *names])[len(others) :]
        ports = [Port(name, port.dtype) for name, port in zip(own, self.outputs, strict=False)]
        return replace(self, outputs=(*ports, *self.outputs[len(names) :]))

    def with_random_state(self, key: Array) -> Signature:
        dtype = DType.of(key.dtype)
        return replace(
            self,
            inputs=(*self.inputs, Port(RANDOM_STATE, dtype)),
            outputs=(*self.outputs, Port(f"{RANDOM_STATE}.new", dtype)),
            updates=(*self.updates, len(self.inputs)),
            state=(*self.state, key),
        )

    @classmethod
    def of(
        cls,
        arguments: Tree,
        positional: Sequence[str],
        result: Tree,
        input_dtypes: Sequence[DType],
        output_dtypes: Sequence[DType],
        *,
        updates: Sequence[int] = (),
        state: Mapping[str, Array] | None = None,
    ) -> Signature:
        """A signature whose ports are named after their places in the trees."""
        wanted = [".".join(map(str, path)) for path in arguments.leaf_paths()]
        wanted += state or ()
        wanted += map(_result_name, result.leaf_paths())
        wanted += [f"{wanted[index]}.new" for index in updates]
        ports = [Port(*pair) for pair in zip(_distinct(wanted), [*input_dtypes, *output_dtypes], strict=True)]
        count, initial = len(input_dtypes), tuple(array.copy() for array in (state or {}).values())
        return cls(
            arguments, tuple(positional), result, tuple(ports[:count]), tuple(ports[count:]), tuple(updates), initial
        )

    @functools.cached_property
    def _plain_count(self) -> int | None:
        """The number of arguments, if they are just tensors in the order of their positions."""
        names, trees = self.arguments.keys, self.arguments.children
        is_plain = names == self.positional[: len(names)] and all(tree.kind == "tensor" for tree in trees)
        return len(names) if is_plain and not (self.fixed and self.fixed.constants) else None

    @functools.cached_property
    def _roots(self) -> tuple[str, ...]:
        """The arguments that inputs such as `a.0` and `a.1` are parts of, where a frontend left them flat."""
        roots = tuple(dict.fromkeys(name.partition(".")[0] for name in self.positional))
        return roots if self._plain_count and roots != self.positional else ()

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        if self._roots and any(entries_of(each) is not None for each in (*args, *kwargs.values())):
            args, kwargs = (), dict(_by_path(name_arguments(self._roots, args, kwargs)))
        if not kwargs and len(args) == self._plain_count:
            return list(args)
        given = name_arguments(self.positional, args, kwargs)
        expected = self.arguments.keys
        given = self.fixed.settled(given, expected) if self.fixed else given
        if given.keys() != set(expected):
            problems = [f"{name!r} is missing" for name in expected if name not in given]
            problems += [f"{name!r} was not given at conversion" for name in given if name not in expected]
            raise InputError(f"the model takes {', '.join(map(str, expected)) or 'nothing'}: {'; '.join(problems)}")
        leaves: list[Any] = []
        for name, tree in zip(expected, self.arguments.children, strict=True):
            tree.flatten(given[str(name)], str(name), leaves)
        return leaves

    def unflatten(self, inputs: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The (args, kwargs) that flatten to `inputs`."""
        kwargs = self.arguments.build(iter(inputs))
        kwargs |= {name: Constant(array) for name, array in (self.fixed.constants if self.fixed else ())}
        args = []
        for name in self.positional:
            if name not in kwargs:
                break
            args.append(kwargs.pop(name))
        return tuple(args), kwargs


def name_arguments(positional: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if len(args) > len(positional):
        raise InputError(f"the model takes at most {len(positional)} positional arguments, but got {len(args)}")
    named = dict(zip(positional, args, strict=False))
    if twice := named.keys() & kwargs.keys():
        raise InputError(f"{', '.join(sorted(twice))} given both by position and by keyword")
    return {**named, **kwargs}


def _by_path(entries: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, item in entries.items():
        inner = entries_of(item)
        yield from [(f"{prefix}{key}", item)] if inner is None else _by_path(inner, f"{prefix}{key}.")


def _result_name(path: tuple[str | int, ...]) -> str:
    return ".".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))


def _distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        candidate = name
        while not candidate or candidate in taken:
            candidate += "_"
        taken[candidate] = None
    return list(taken)
