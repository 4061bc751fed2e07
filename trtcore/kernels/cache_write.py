"""Writes tokens into their caches in place. The cheap ops that make them, and the queries, are part of the kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Node, Value, ceil_divide, product, size_max
from trtcore.ir.launches import Argument, Launch
from trtcore.kernels.expressions import STORED_TYPES, Expressions, is_indexable
from trtcore.kernels.source import C_TYPES, buffer, cuda_source, emit_kernel

_THREADS = 128


class Write(NamedTuple):
    """The operands of a `CacheUpdate`."""

    cache: Value
    tokens: Value
    starts: Value


def is_supported(node: Node) -> bool:
    return isinstance(node.op, ops.CacheUpdate) and is_indexable(node.operands[1])


def cache_write(b: Builder, writes: Sequence[Write], others: Sequence[Value], reason: str = "") -> list[Value]:
    """The new caches, and then `others`, each in a buffer of its own."""
    roots = [*(each.tokens for each in writes), *others]
    made = Expressions(roots)
    operands = [*made.leaves, *(each.starts for each in writes), *(each.cache for each in writes)]
    first_start, first_cache = len(made.leaves), len(operands) - len(writes)
    cases = []
    for number, root in enumerate(roots):
        lines, place, element = made.statements(root)
        store = f"out_{number}[index] = {element};"
        if number < len(writes):
            _, heads, length, size = map(made.size, writes[number].cache.shape)
            row = f"((long long){place[0]} * {heads} + {place[1]}) * {length}"
            start = f"inside(starts_{number}[{place[0]}], {made.size(root.shape[2])}, {length})"
            store = f"out_{number}[({row} + {start} + {place[2]}) * {size} + {place[3]}] = {element};"
        count = made.size(product(root.shape))
        cases.append(f"case {number}: if (index < {count}) {{ {' '.join([*lines, store])} }} break;")
    parameters = [
        *(f"const {STORED_TYPES[x.dtype]}* in_{i}" for i, x in enumerate(made.leaves)),
        *(f"const {C_TYPES[each.starts.dtype]}* starts_{i}" for i, each in enumerate(writes)),
        *(f"{STORED_TYPES[x.dtype]}* out_{i}" for i, x in enumerate(roots)),
        *(f"int size_{i}" for i in range(len(made.sizes))),
    ]
    source = cuda_source(
        "cache_write.cu",
        DType.FLOAT16,
        threads=_THREADS,
        parameters=", ".join(parameters),
        cases=" ".join(cases),
        overlaps=True,
    )
    buffers = map(buffer, (*range(first_cache), *range(len(operands), len(operands) + len(roots))))
    arguments = *buffers, *(Argument("int32", each) for each in made.sizes)
    grid = ceil_divide(functools.reduce(size_max, (product(each.shape) for each in roots)), _THREADS), len(roots)
    launch = Launch("cuda", source, "cache_write", grid, (_THREADS,), arguments, overlaps=True)

    def meaning(*values: Value) -> list[Value]:
        tokens = made.replayed(b, values[:first_start], roots)
        parts = zip(values[first_cache:], tokens, values[first_start:first_cache], strict=False)
        return [*(b.emit(ops.CacheUpdate(), *each) for each in parts), *tokens[len(writes) :]]

    in_place = [(first_cache + number, number) for number in range(len(writes))]
    return emit_kernel(b, "cache write", [launch], operands, meaning, reason, in_place=in_place)
