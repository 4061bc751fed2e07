"""Loops and conditionals."""

from __future__ import annotations

from trtcore import ops
from trtcore.ir import Value
from trtcore.lowering.network import Network, Tensor, lowers


@lowers(ops.If)
def conditional(net: Network, op: ops.If, condition: Value) -> list[Tensor]:
    branches = net.node.regions
    construct = net.definition.add_if_conditional()
    net.named(construct.set_condition(net[condition]))
    # TensorRT runs a layer inside a branch only if it depends on one of these.
    outer = dict.fromkeys(value for branch in branches for value in branch.captures() if ops.constant_of(value) is None)
    captured = {value: net.named(construct.add_input(net[value])).get_output(0) for value in outer}
    if_true, if_false = (net.lower_region(branch, [], captured) for branch in branches)
    return [net.named(construct.add_output(*pair)).get_output(0) for pair in zip(if_true, if_false, strict=True)]


@lowers(ops.Loop)
def loop(net: Network, op: ops.Loop, *operands: Value) -> list[Tensor]:
    trt, regions = net.trt, net.node.regions
    count = len(operands) - len(op.iterators)
    construct = net.definition.add_loop()
    recurrences = [net.named(construct.add_recurrence(net[state])) for state in operands[:count]]
    states = [recurrence.get_output(0) for recurrence in recurrences]
    if op.trips is None:
        net.named(construct.add_trip_limit(net.lower_region(regions[1], states)[0], trt.TripLimit.WHILE))
    else:
        trips = net.size_scalar(op.trips)
        net.named(construct.add_trip_limit(trips, trt.TripLimit.COUNT))
    sequences = zip(operands[count:], op.iterators, strict=True)
    items = [net.named(construct.add_iterator(net[x], axis, reverse)).get_output(0) for x, (axis, reverse) in sequences]
    results = net.lower_region(regions[0], [*states, *items])
    for recurrence, result in zip(recurrences, results, strict=False):
        recurrence.set_input(1, result)
    outputs = [net.named(construct.add_loop_output(state, trt.LoopOutput.LAST_VALUE)) for state in states]
    for item, (axis, reverse, _) in zip(results[count:], op.scans, strict=True):
        order = trt.LoopOutput.REVERSE if reverse else trt.LoopOutput.CONCATENATE
        outputs.append(net.named(construct.add_loop_output(item, order, axis)))
        outputs[-1].set_input(1, trips)
    return [output.get_output(0) for output in outputs]
