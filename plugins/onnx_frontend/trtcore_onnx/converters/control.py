"""If, Loop and Scan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from trtcore.sdk import Builder, Iterate, Scan, UnsupportedFormError, Value, dims_in
from trtcore_onnx.converters.common import register, register_for_held, sizes_in
from trtcore_onnx.converters.held import Held, as_kind, kind_of, value_of

Subgraph = Callable[..., list[Any]]
_MOST_UNROLLED = 1024


def _tensors(body: Subgraph, *arguments: Value) -> list[Value]:
    results = body(*arguments)
    if not all(isinstance(each, Value) for each in results):
        raise UnsupportedFormError("what data steers must give tensors of supported types, and no sequences")
    return results


@register("If")
def conditional(b: Builder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    if (known := b.known_contents(condition)) is not None:
        return then_branch() if known.any() else else_branch()
    branches = (functools.partial(_tensors, each) for each in (then_branch, else_branch))
    return b.conditional(condition, *branches, ragged=True)


@register_for_held("Loop")
def loop(
    b: Builder, trips: Value | None = None, condition: Value | None = None, *states: Any, body: Subgraph
) -> list[Any]:
    if not all(isinstance(each, Value | Held) for each in states):
        return _unrolled(b, trips, condition, states, body)
    kinds = list(map(kind_of, states))
    initial = [b.constant(0), b.reshape(condition, ()) if condition else b.constant(True), *map(value_of, states)]

    def plain_body(trip: Value, flag: Value, *values: Value) -> list[Any]:
        results = body(trip, flag, *map(as_kind, values, kinds))
        return [*map(value_of, results[: 1 + len(kinds)]), *results[1 + len(kinds) :]]

    def step(trip: Value, flag: Value, *values: Value) -> list[Value]:
        goes_on, *results = _tensors(plain_body, trip, flag, *values)
        return [b.add(trip, 1), b.reshape(goes_on, ()), *results]

    # A first pass, which is thrown away, shows whether the loop has scans, grows, and can stop early.
    trial = b.region([each.type for each in initial], lambda trip, _, *values: step(trip, b.constant(True), *values))
    found = {name for node in trial.walk() for name in node.op.finds}
    is_ragged = any(dim.name in found for each in trial.results[len(initial) :] for dim in dims_in(*each.shape))
    if is_ragged or any(_grows(old, new) for old, new in zip(initial, trial.results, strict=False)):
        return _unrolled(b, trips, condition, states, body)
    scan_count = len(trial.results) - len(initial)
    flags = [b.known_contents(each) for each in (initial[1], trial.results[1])]
    runs_out = condition is None or all(flag is not None and flag.all() for flag in flags)
    if trips is None and (runs_out or scan_count):
        raise UnsupportedFormError("a loop must end, and one with scan outputs needs a trip count")
    limit = b.sizes(sizes_in(b, trips)) if trips and scan_count else trips
    goes_on = None if runs_out else lambda trip, flag, *values: flag
    made, _, *results = b.loop(step, initial, trips=limit, condition=goes_on, scans=[Scan()] * scan_count)
    scans = [each if runs_out else b.first(each, made) for each in results[len(kinds) :]]
    return [*map(as_kind, results, kinds), *scans]


def _grows(old: Value, new: Value) -> bool:
    return old.rank != new.rank or any(
        isinstance(gap := a - c, int) and gap for a, c in zip(old.shape, new.shape, strict=True)
    )


def _unrolled(
    b: Builder, trips: Value | None, condition: Value | None, states: Sequence[Any], body: Subgraph
) -> list[Any]:
    """For states that are sequences, and for results whose shapes depend on the trip."""
    reason = f"a loop with sequences or changing shapes must make a fixed number of trips, at most {_MOST_UNROLLED}"
    limit = None if trips is None else sizes_in(b, trips)[0]
    flag, scans = condition or b.constant(True), list[list[Value]]()
    while len(scans) != limit:
        known = b.known_contents(flag if condition else b.constant(True))
        if known is None or not isinstance(limit, int | None) or len(scans) == _MOST_UNROLLED:
            raise UnsupportedFormError(reason)
        if not known.all() or (limit or 0) < 0:
            break
        flag, *results = body(b.constant(len(scans)), flag, *states)
        states = results[: len(states)]
        scans.append(results[len(states) :])
    return [*states, *map(b.stack, zip(*scans, strict=True))]


@register("Scan-8")
def batched_scan(b: Builder, *operands: Value | None, **settings: object) -> list[Value]:
    raise UnsupportedFormError("Scan needs opset 9 or later")


@register("Scan")
def scan(
    b: Builder,
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    def layouts(count: int, axes: Sequence[int], directions: Sequence[int]) -> list[tuple[int, bool]]:
        return list(zip(axes or [0] * count, map(bool, directions or [0] * count), strict=True))

    body = functools.partial(_tensors, body)
    states, sequences = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
    pairs = zip(sequences, layouts(num_scan_inputs, scan_input_axes, scan_input_directions), strict=True)
    iterate = [Iterate(x, *layout) for x, layout in pairs]
    items = [b.reduce("sum", each.tensor, each.axis).type.with_dtype(each.tensor.dtype) for each in iterate]
    scan_count = len(b.region([*(each.type for each in states), *items], body).results) - len(states)
    scans = [Scan(*layout) for layout in layouts(scan_count, scan_output_axes, scan_output_directions)]
    return b.loop(body, states, iterate=iterate, scans=scans)
