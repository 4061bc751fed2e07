"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trtcore.sdk import Builder, Iterate, Scan, UnsupportedFormError, Value
from trtcore_onnx.converters.common import register, sizes_in

Subgraph = Callable[..., list[Value]]


@register("If")
def conditional(b: Builder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    if (known := b.known_contents(condition)) is not None:
        return then_branch() if known.any() else else_branch()
    return b.conditional(condition, then_branch, else_branch)


@register("Loop")
def loop(
    b: Builder, trips: Value | None = None, condition: Value | None = None, *states: Value, body: Subgraph
) -> list[Value]:
    initial = [b.constant(0), b.reshape(condition, ()) if condition else b.constant(True), *states]

    def step(trip: Value, flag: Value, *values: Value) -> list[Value]:
        goes_on, *results = body(trip, flag, *values)
        return [b.add(trip, 1), b.reshape(goes_on, ()), *results]

    # A first pass, which is thrown away, shows whether the loop has scans and can stop early.
    trial = b.region([each.type for each in initial], lambda trip, _, *values: step(trip, b.constant(True), *values))
    scan_count = len(trial.results) - len(initial)
    flags = [b.known_contents(each) for each in (initial[1], trial.results[1])]
    runs_out = condition is None or all(flag is not None and flag.all() for flag in flags)
    if (scan_count and not runs_out) or (runs_out and trips is None):
        raise UnsupportedFormError("a loop must end, and one with scan outputs must make all its trips")
    limit = b.sizes(sizes_in(b, trips)) if trips and scan_count else trips
    goes_on = None if runs_out else lambda trip, flag, *values: flag
    return b.loop(step, initial, trips=limit, condition=goes_on, scans=[Scan()] * scan_count)[2:]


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

    states, sequences = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
    pairs = zip(sequences, layouts(num_scan_inputs, scan_input_axes, scan_input_directions), strict=True)
    iterate = [Iterate(x, *layout) for x, layout in pairs]
    items = [b.reduce("sum", each.tensor, each.axis).type.with_dtype(each.tensor.dtype) for each in iterate]
    scan_count = len(b.region([*(each.type for each in states), *items], body).results) - len(states)
    scans = [Scan(*layout) for layout in layouts(scan_count, scan_output_axes, scan_output_directions)]
    return b.loop(body, states, iterate=iterate, scans=scans)
