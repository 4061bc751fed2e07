"""Loops and conditionals, written as Python functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trtcore import ops
from trtcore.builder.core import Operand, normalise_axis
from trtcore.builder.layers import Layers
from trtcore.errors import GraphError
from trtcore.ir import DType, Size, Value, bounds, size_max
from trtcore.ops.rules import replace_axis


@dataclass(frozen=True)
class Iterate:
    """Gives a loop's body one slice of `tensor` per trip, without the axis."""

    tensor: Value
    axis: int = 0
    reverse: bool = False


@dataclass(frozen=True)
class Scan:
    """Stacks one result of a loop's body per trip, along a new axis."""

    axis: int = 0
    reverse: bool = False


class Control(Layers):
    def loop(
        self,
        body: Callable[..., Sequence[Operand]],
        states: Sequence[Operand] = (),
        *,
        trips: Size | Value | None = None,
        condition: Callable[..., Operand] | None = None,
        iterate: Sequence[Iterate] = (),
        scans: Sequence[Scan] = (),
    ) -> list[Value]:
        """Repeat `body(*states, *items) -> [*next_states, *scan_items]`; give `[*last_states, *scans]`.

        It runs `trips` times (by default, over the whole of the iterated axes), or until `condition(*states)`
        is false. A scan is as long as the most trips there can be, and holds zeros where no trip was made.
        """
        if isinstance(trips, Value):
            known = self.known_sizes(self.reshape(trips, ()))
            if known is None:
                return self._loop_counted_by_tensor(body, states, trips, condition, iterate, scans)
            trips = size_max(known[0], 0)
        initial = [self.tensor(state) for state in states]
        iterators = tuple((normalise_axis(each.axis, each.tensor.rank), each.reverse) for each in iterate)
        sequences = [each.tensor if trips is None else self._first_items(each, trips) for each in iterate]
        if trips is None and iterate:
            trips = sequences[0].shape[iterators[0][0]]
        if trips is None and scans:
            raise GraphError("a while loop with scans needs a limit: give it `trips` as a size")
        items = [
            x.type.with_shape(replace_axis(x.shape, axis)) for x, (axis, _) in zip(sequences, iterators, strict=True)
        ]
        state_types = [state.type for state in initial]
        regions = [self.region([*state_types, *items], body)]
        if condition is not None:
            regions.append(self.region(state_types, lambda *values: [self._flag(condition(*values))]))
        layouts = []
        for scan, item in zip(scans, regions[0].results[len(initial) :], strict=False):
            assert trips is not None
            axis = normalise_axis(scan.axis, item.rank + 1)
            layouts.append((axis, scan.reverse, (*item.shape[:axis], trips, *item.shape[axis:])))
        if len(layouts) != len(scans):
            raise GraphError(f"the body must give {len(initial)} states and {len(scans)} scan items")
        return self.emit_all(ops.Loop(trips, iterators, tuple(layouts)), [*initial, *sequences], regions)

    def conditional(
        self,
        condition: Operand,
        if_true: Callable[[], Sequence[Operand]],
        if_false: Callable[[], Sequence[Operand]],
        *,
        ragged: bool = False,
    ) -> list[Value]:
        """The results of one of two functions, which must give the same types, but for sizes that depend on data.

        With `ragged`, one of them may also be the longer along an axis, whose size then depends on data.
        """

        def differ(a: Size, b: Size) -> bool:
            low, high = bounds(a - b)
            return (ragged and (low >= 0) != (high <= 0)) or any(map(self.depends_on_data, (a, b)))

        flag, regions = self._flag(condition), [self.region([], if_true), self.region([], if_false)]
        names: dict[tuple[Size, Size], str] = {}
        axes = tuple(
            (place, axis, names.get(pair) or names.setdefault(pair, self.new_dim_name()))
            for place, (a, b) in enumerate(zip(*(each.results for each in regions), strict=False))
            for axis, pair in enumerate(zip(a.shape, b.shape, strict=False))
            if pair[0] != pair[1] and differ(*pair)
        )
        return self.emit_all(ops.RaggedIf(axes) if axes else ops.If(), [flag], regions)

    def _flag(self, condition: Operand) -> Value:
        return self.reshape(self.tensor(condition, DType.BOOL), ())

    def _first_items(self, iterator: Iterate, count: Size) -> Value:
        start = iterator.tensor.shape[iterator.axis] - count if iterator.reverse else 0
        return self.narrow(iterator.tensor, iterator.axis, start, count)

    def _loop_counted_by_tensor(
        self,
        body: Callable[..., Sequence[Operand]],
        states: Sequence[Operand],
        trips: Value,
        condition: Callable[..., Operand] | None,
        iterate: Sequence[Iterate],
        scans: Sequence[Scan],
    ) -> list[Value]:
        def goes_on(left: Value, *values: Value) -> Value:
            more = self.greater(left, 0)
            return more if condition is None else self.logical_and(more, self._flag(condition(*values)))

        def step(left: Value, *values: Value) -> list[Operand]:
            return [self.subtract(left, 1), *body(*values)]

        return self.loop(step, [self.reshape(trips, ()), *states], condition=goes_on, iterate=iterate, scans=scans)[1:]
