"""Every error that trtcore raises on purpose, and its warning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

_PLACES_SHOWN = 5
NO_VALUES = "it has no values"  # why a missing weight is refused


class TrtcoreError(Exception):
    """Base of all trtcore errors."""


class ConversionError(TrtcoreError):
    """A source, or an option given with it, cannot be converted."""


class GraphError(ConversionError):
    """An op was given operands that break its type rule, or a graph is malformed."""


class UnsupportedFormError(ConversionError):
    """Raised by a converter or a rewrite to refuse one node. The message is the reason."""


def with_preposition(place: str) -> str:
    """A place that has no source line starts with its own, as in "in layer1"."""
    return place if place.startswith("in ") else f"at {place}"


@dataclass(frozen=True)
class UnsupportedOp:
    """All uses of one source op that were refused for one reason."""

    name: str
    reason: str
    count: int
    places: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"  {self.name} ({self.count} {'use' if self.count == 1 else 'uses'}): {self.reason}"]
        lines += [f"    {with_preposition(place)}" for place in self.places[:_PLACES_SHOWN]]
        if len(self.places) > _PLACES_SHOWN:
            lines.append(f"    and {len(self.places) - _PLACES_SHOWN} more places")
        return "\n".join(lines)


class UnsupportedOpError(ConversionError):
    """The model uses ops that cannot be converted. `ops` lists every one.

    `untried` counts the ops that could not be tried, since they read a refused one's result of unknown type.
    """

    def __init__(self, ops: Sequence[UnsupportedOp], untried: int = 0, suggests_fallback: bool = True) -> None:
        super().__init__(tuple(ops))
        self.ops, self.untried, self.suggests_fallback = tuple(ops), untried, suggests_fallback

    def __str__(self) -> str:
        if missing := next((op for op in self.ops if op.reason == NO_VALUES), None):
            return (
                f"the model cannot be converted, since {NO_VALUES} for {missing.count} of its weights, as on a meta "
                f"device (the first: {', '.join(missing.places[:1]).removeprefix('in ')}). Load them first: only "
                "`estimate` and `trtcore inspect` do without"
            )
        heading = f"{len(self.ops)} unsupported {'op' if len(self.ops) == 1 else 'ops'}:"
        remedies = [
            "Write these lines with other ops",
            "register a converter (docs/custom-ops.md)",
            "end the graph before them (end_at, or --end-at)",
            *["pass fallback=True (--fallback) to run what can be run outside TensorRT"] * self.suggests_fallback,
        ]
        untried = f"{self.untried} later {'op was' if self.untried == 1 else 'ops were'} not tried, for lack of types."
        remedy = f"{', '.join(remedies[:-1])}, or {remedies[-1]}."
        return "\n".join([heading, *map(str, self.ops), *[untried] * bool(self.untried), remedy])


class PluginError(TrtcoreError):
    """A plugin failed while it worked on a graph."""


class BuildError(TrtcoreError):
    """TensorRT rejected the network or failed to build it."""


class InputError(TrtcoreError):
    """The arguments of a call do not fit the model."""


class ExecutionError(TrtcoreError):
    """An engine could not be loaded or run."""


class NoGpuError(ExecutionError):
    """The call needs a CUDA GPU and there is none."""


class FileError(TrtcoreError):
    """A file cannot be read or written, or is not what it should be."""


class MissingDependencyError(TrtcoreError):
    """An optional package is needed and not installed."""


class AccuracyWarning(UserWarning):
    """`compile` checked the model that it built, and a result departs from the source's."""
