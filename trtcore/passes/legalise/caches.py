"""Writes a decoding step's keys and values into their cache in place, where a scatter would copy all of it.

A cache is an input of [batch, heads, tokens, size] that the model changes by writing one token. Its old contents must
have no other use, which might find the new ones.
"""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Graph, Op, Value, resolve
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import OneOf, P, Sole, uncast
from trtcore.passes.rewrite.rules import Match, rule
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.simplify.deduplication import deduplicate

_TOKENS_FIRST, _TOKENS_BACK = ops.Transpose((2, 0, 1, 3)), ops.Transpose((1, 2, 0, 3))
_BY_ELEMENTS = P(ops.ScatterElements(2), Sole("cache"), OneOf(P(ops.Broadcast, "positions"), "positions"), "token")
_MOVED_CACHE = uncast(Sole(P(_TOKENS_FIRST, Sole("cache"))))
_BY_SLICE = P(_TOKENS_BACK, uncast(Sole(P(ops.ScatterND, _MOVED_CACHE, "position", uncast("token")))))


def update_caches_in_place(legal: Graph) -> Graph:
    updated = apply_rules(legal, [cache_update]) if legal.signature.updates else legal
    return legal if updated is legal else remove_dead_code(deduplicate(updated))


def _writes_one_token(match: Match) -> bool:
    graph, cache, token = match.uses.graph, match["cache"], match["token"]
    updates = zip(graph.signature.updates, graph.outputs[len(graph.signature.result_ports) :], strict=True)
    if not any(graph.inputs[index] is cache and new is match.result for index, new in updates):
        return False
    is_cache = cache.rank == 4 and cache.dtype.is_float and all(isinstance(x, int) for x in cache.shape[1:])
    if not is_cache or graph.outputs.count(match.result) > 1 or token.dtype != cache.dtype:
        return False
    if "position" in match.values:
        return match["position"].shape in ((1,), (1, 1))
    return token.shape == (*cache.shape[:2], 1, cache.shape[3]) and match["positions"].shape[1:] == (1, 1, 1)


@rule(_BY_ELEMENTS, _BY_SLICE, check=_writes_one_token)
def cache_update(
    b: Builder, op: Op, *operands: Value, cache: Value, token: Value, position: Value | None, positions: Value | None
) -> Value:
    """With one position for all rows, or one for each."""
    (batch, heads, _, size), length = cache.shape, resolve(cache.shape[2], {})
    positions = position or positions
    assert positions is not None
    positions = b.cast(b.reshape(positions, positions.shape[:1]), DType.INT32)
    zero, count, last = (b.constant([each], DType.INT32) for each in (0, length, length - 1))
    positions = b.where(b.less(positions, zero), b.add(positions, count), positions)
    inside = b.minimum(b.maximum(positions, zero), last)  # TensorRT would write beyond the buffer
    return b.emit(ops.CacheUpdate(), cache, b.reshape(token, (batch, heads, 1, size)), b.broadcast_to(inside, (batch,)))
