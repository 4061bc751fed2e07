import numpy as np

from tests.graph_cases.case import M, N, bools, case, fixed, floats, ints, weights
from trtcore.sdk import Iterate, Location, Scan

f32 = np.float32
W = weights(4, 4)


def recurrent(b, x, axis, backwards, stack_axis, stack_backwards):
    def step(state, item):
        state = b.activation("tanh", b.add(b.linear(state, W), item))
        return [state, b.multiply(state, 2)]

    start = b.full(b.select(x, axis, 0).shape, 0.5)
    with b.at(Location("rnn", "encoder.cell")):
        return b.loop(step, [start], iterate=[Iterate(x, axis, backwards)], scans=[Scan(stack_axis, stack_backwards)])


def recurrent_in_numpy(x, axis, backwards, stack_axis, stack_backwards):
    state, items = f32(0.5) + 0 * np.take(x, 0, axis), []
    for item in np.moveaxis(x, axis, 0)[:: -1 if backwards else 1]:
        state = np.tanh(state @ W.T + item)
        items.append(state * 2)
    return [state, np.stack(items[:: -1 if stack_backwards else 1], stack_axis)]


for layout in [(0, False, 0, False), (1, True, 1, True), (1, True, -1, False), (-3, False, 1, True)]:
    case(
        "recurrence_" + "_".join(map(str, layout)),
        lambda b, x, layout=layout: recurrent(b, x, *layout),
        lambda x, layout=layout: recurrent_in_numpy(x, *layout),
        floats(N, M, 4),
    )

case(
    "count_loop",
    lambda b, x: [b.loop(lambda v: [b.add(b.multiply(v, 2), 1)], [x], trips=trips)[0] for trips in (3, x.shape[0])],
    lambda x: [x * 8 + 7, (x + 1) * 2 ** len(x) - 1],
    floats(N, 2),
)
case(
    "loop_that_may_make_no_trip",
    lambda b, x: b.loop(lambda v: [b.add(v, 1), v], [x], trips=x.shape[0] - 1, scans=[Scan()]),
    lambda x: [x + (len(x) - 1), x + f32(np.arange(len(x) - 1))[:, None]],
    floats(N),
)
case("loop_of_no_trips", lambda b, x: b.loop(lambda v: [b.add(v, 1)], [x], trips=0), lambda x: x, floats(3))
for count in (0, 4):
    case(
        f"loop_counted_by_a_tensor_{count}",
        lambda b, x, k: b.loop(lambda v: [b.add(v, 1.5)], [x], trips=k),
        lambda x, k: x + f32(1.5 * k),
        floats(N, 2),
        fixed(count, "int64"),
    )
case(
    "map_over_two_tensors",
    lambda b, x, k: b.loop(
        lambda u, v: [b.multiply(u, v), v], iterate=[Iterate(x, -1), Iterate(k, reverse=True)], scans=[Scan(1), Scan()]
    ),
    lambda x, k: [x * f32(k[::-1]), k[::-1]],
    floats(3, M),
    ints(0, 9, M),
)
case(
    "fewer_trips_than_items",
    lambda b, x: b.loop(
        lambda s, u, v: [b.add(s, b.multiply(u, v))], [0.0], trips=2, iterate=[Iterate(x), Iterate(x, reverse=True)]
    ),
    lambda x: x[0] * x[-1] + x[1] * x[-2],
    floats(M),
)
case(
    "states_that_swap_stay_or_reset",
    lambda b, x, y, on: b.loop(
        lambda p, q, same, reset, flag: [q, p, same, y, b.logical_not(flag), x],
        [x, y, x, x, on],
        trips=3,
        scans=[Scan()],
    ),
    lambda x, y, on: [y, x, x, y, ~on, np.stack([x] * 3)],
    floats(N),
    floats(N),
    bools(2),
)


def collatz(b, start):
    def step(value, count):
        is_even = b.equal(b.remainder(value, 2), 0)
        (value,) = b.conditional(is_even, lambda: [b.floor_divide(value, 2)], lambda: [b.add(b.multiply(value, 3), 1)])
        return [value, b.add(count, 1)]

    return b.loop(step, [start, 0], condition=lambda value, count: b.greater(value, 1))[1]


case("while_with_a_conditional", collatz, lambda start: 111, fixed(27, "int64"))
case("while_that_never_starts", collatz, lambda start: 0, fixed(1, "int64"))


def sum_until(b, x, limit):
    def step(total, item):
        return [b.add(total, item)] * 3

    def goes_on(total):
        return b.less(b.reduce("sum", total), limit)

    iterate, scans = [Iterate(x, 1, reverse=True)], [Scan(1), Scan(0, reverse=True)]
    return b.loop(step, [b.full((2,), 0)], condition=goes_on, iterate=iterate, scans=scans)


def sum_until_in_numpy(x, limit):
    total, history = np.zeros(2, np.int64), np.zeros_like(x)
    for trip, item in enumerate(x.T[::-1]):
        if total.sum() >= limit:
            break
        history[:, trip] = total = total + item
    return [total, history, history.T[::-1]]


case("while_with_iterators_and_scans", sum_until, sum_until_in_numpy, ints(2, 5, 2, M), fixed(20, "int64"))


def nested(b, x):
    def row_step(total, row):
        return b.loop(lambda inner, item: [b.add(b.multiply(inner, 0.5), item)], [total], iterate=[Iterate(row)])

    return b.loop(row_step, [0.0], iterate=[Iterate(x)])


case("nested_loops", nested, lambda x: f32(x.ravel() @ 0.5 ** np.arange(x.size)[::-1]), floats(N, M))


def branches(b, flag, x):
    def repeated():
        return [*b.loop(lambda v: [b.linear(v, W)], [x], trips=2), x, 1]

    return b.conditional(flag, repeated, lambda: [b.unary("negative", x), b.full(x.shape, 2.0), x.shape[0]])


for flag in (True, False):
    case(
        f"conditional_{flag}",
        branches,
        lambda flag, x: [x @ W.T @ W.T, x, 1] if flag else [-x, np.full_like(x, 2), len(x)],
        fixed([flag], "bool"),
        floats(N, 4),
    )
case(
    "conditional_on_a_size",
    lambda b, x: b.conditional(b.greater(x.shape[0], 2), lambda: [b.add(x, 1)], lambda: [b.multiply(x, 3)]),
    lambda x: x + 1 if len(x) > 2 else x * 3,
    floats(N),
)
case(
    "loop_in_fp16",
    lambda b, x: recurrent(b, x, 1, False, 1, False),
    lambda x: recurrent_in_numpy(x, 1, False, 1, False),
    floats(N, M, 4),
    precision="fp16",
    tolerance=4e-3,
)


def rotate(b, x, y, **limit):
    def step(count, p, q, u, v):
        return [b.add(count, 1), q, b.add(p, q), b.add(v, 1), b.transpose(u, (1, 0))]

    return b.loop(step, [0, x, y, x, y], **limit)


def rotate_in_numpy(x, y):
    p, q, u, v = x, y, x, y
    for _ in range(5):
        p, q, u, v = q, p + q, v + 1, u.T
    return [5, p, q, u, v]


squares = floats(M, M), floats(M, M)
case("states_read_old_states", lambda b, x, y: rotate(b, x, y, trips=5), rotate_in_numpy, *squares)
case(
    "while_states_read_old_states",
    lambda b, x, y: rotate(b, x, y, condition=lambda count, *others: b.less(count, 5)),
    rotate_in_numpy,
    *squares,
)
case(
    "one_state_that_moves_within_itself",
    lambda b, x: b.loop(lambda v: [b.flip(b.transpose(v, (1, 0)), 0), v], [x], trips=3, scans=[Scan()]),
    lambda x: [np.rot90(x, 3), np.stack([np.rot90(x, turns) for turns in range(3)])],
    floats(300, 300),
)


def guarded(b, x, index, divisor):
    """Each branch would fail, or never end, on the inputs that take the other."""

    def inside():
        (left,) = b.loop(lambda left: [b.subtract(left, 1)], [b.subtract(8, index)], condition=lambda left: left)
        return [b.add(b.gather(x, index, 1), b.add(left, b.floor_divide(7, divisor)))]

    return b.conditional(b.less(index, 2), inside, lambda: [b.select(x, 1, 0)])


for index, divisor in ((1, 2), (99, 0)):
    case(
        f"branch_that_guards_index_{index}",
        guarded,
        lambda x, index, divisor: x[:, index] + np.float32(7 // divisor) if index < 2 else x[:, 0],
        floats(N, M),
        fixed(index, "int64"),
        fixed(divisor, "int64"),
    )
