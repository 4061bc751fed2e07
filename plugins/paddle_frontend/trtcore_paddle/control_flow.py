"""`while` and `if`. Outer variables that a block writes become states of the loop, or results of the branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from trtcore.sdk import DType, Size, UnsupportedFormError, Value, provably_at_most
from trtcore_paddle.counting import Count, Numbers, count_trips
from trtcore_paddle.program import Operation
from trtcore_paddle.unrolling import grows, unrolled
from trtcore_paddle.variables import TensorArray

if TYPE_CHECKING:
    from trtcore_paddle.importer import Walker


def convert_if(walker: Walker, operation: Operation, condition: Value) -> tuple[Value, ...]:
    written = walker.outer_writes(operation)

    def branch(index: int) -> list[Value]:
        yielded, scope = walker.run_block(operation.blocks[index], {})
        results = [*yielded, *(scope[variable] for variable in written)]
        if not all(isinstance(each, Value) for each in results):
            raise UnsupportedFormError("a branch changes a tensor array, or uses an op that is refused")
        return results

    if not written and not operation.results:
        return ()
    results = walker.b.conditional(condition, lambda: branch(0), lambda: branch(1))
    walker.scope.update(zip(written, results[len(operation.results) :], strict=True))
    return tuple(results[: len(operation.results)])


def convert_while(walker: Walker, operation: Operation, condition: Value, *carried: Any) -> tuple[Any, ...]:
    b, (body,) = walker.b, operation.blocks
    written = walker.outer_writes(operation)
    states = dict(zip(body.arguments, carried, strict=True)) | {
        variable: walker.scope[variable] for variable in written
    }
    fixed: Numbers = {}

    def run_body(values: Sequence[Value]) -> tuple[Value, dict[int, Any]]:
        return run_from(_unflatten(states, values))

    def run_from(before: dict[int, Any]) -> tuple[Value, dict[int, Any]]:
        (goes_on, *yielded), scope = walker.run_block(body, before)
        after = dict(zip(body.arguments, yielded, strict=True)) | {variable: scope[variable] for variable in written}
        if not all(isinstance(each, Value | TensorArray) for each in (goes_on, *after.values())):
            raise UnsupportedFormError("its body uses an op that is refused")
        local = {walker.variables[each.results[0].id] for each in body.operations if each.results}
        for variable in local - {*walker.variables.written_in(body), *states}:
            fixed[variable] = walker.number_in(scope[variable])
        return goes_on, after

    # A first pass, which is thrown away, shows the types that only the body knows.
    seen: dict[int, Any] = {}
    b.region([each.type for each in _flatten(walker, states)], lambda *values: seen.update(run_body(values)[1]) or [])
    read = {operand for each in body.walk() for operand in each.operands}
    if any(variable in read and grows(state, seen[variable]) for variable, state in states.items()):
        last = unrolled(b, condition, states, run_from)
        walker.scope.update({variable: last[variable] for variable in written})
        return tuple(last[variable] for variable in body.arguments)
    count = _count(walker, operation, condition, states, fixed)
    for variable, state in states.items():
        if isinstance(state, TensorArray):
            states[variable] = _with_room(walker, state, seen[variable], count.finals.get(variable) if count else None)
        elif state.type != seen[variable].type and variable not in read and count and provably_at_most(1, count.trips):
            states[variable] = b.full(seen[variable].shape, 0, seen[variable].dtype)  # a name first bound in the loop

    def step(flag: Value, *values: Value) -> list[Value]:
        goes_on, after = run_body(values)
        return [b.reshape(goes_on, ()), *_flatten(walker, after)]

    initial = [b.reshape(condition, ()), *_flatten(walker, states)]
    if count:
        finals = b.loop(lambda *values: step(condition, *values)[1:], initial[1:], trips=count.trips)
    else:
        finals = b.loop(step, initial, condition=lambda flag, *values: flag)[1:]
    after = _unflatten(states, finals)
    for variable, number in count.finals.items() if count else ():
        state = after[variable]
        if isinstance(state, TensorArray):
            after[variable] = TensorArray(state.items, number)
        elif state.dtype.is_integer:
            after[variable] = b.full(state.shape, number, state.dtype)
    walker.scope.update({variable: after[variable] for variable in written})
    return tuple(after[variable] for variable in body.arguments)


def _count(
    walker: Walker, operation: Operation, condition: Value, states: dict[int, Any], fixed: Numbers
) -> Count | None:
    margin, (body,) = walker.margins.get(condition), operation.blocks
    if margin is None:
        return None
    used = {walker.variables[operand] for each in body.walk() for operand in each.operands}
    visible = {variable: walker.scope.get(variable) for variable in used} | states
    start = {variable: walker.number_in(value) for variable, value in visible.items()}
    return count_trips(body, walker.variables, start, fixed, margin, list(states))


def _with_room(walker: Walker, array: TensorArray, seen: TensorArray, length: Size | None) -> TensorArray:
    if length is None or seen.items is None or isinstance(array.length, Value):
        raise UnsupportedFormError(
            "a loop may only append to a tensor array, and its trips must follow from input shapes"
        )
    room = walker.b.full((length - array.length, *seen.items.shape[1:]), 0, seen.items.dtype)
    return TensorArray(room if array.items is None else walker.b.concat([array.items, room]), array.length)


def _flatten(walker: Walker, states: dict[int, Any]) -> list[Value]:
    values = []
    for state in states.values():
        is_array = isinstance(state, TensorArray)
        values += [walker.b.tensor(state.length, DType.INT64), *filter(None, [state.items])] if is_array else [state]
    return values


def _unflatten(like: dict[int, Any], values: Sequence[Value]) -> dict[int, Any]:
    remaining, states = iter(values), dict(like)
    for variable, state in like.items():
        states[variable] = value = next(remaining)
        if isinstance(state, TensorArray):
            states[variable] = TensorArray(None if state.items is None else next(remaining), value)
    return states
