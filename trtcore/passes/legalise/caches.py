"""Writes a decoding step's keys and values into their cache in place, where a scatter would copy all of it.

A cache is an input of [batch, heads, tokens, size] that the model changes by a `cache_update`, or by a scatter of one
token. Its old contents must have no other use, which might find the new ones.
"""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Graph, Op, Size, Value, resolve
from trtcore.passes.legalise.layout import is_cache, scattered
from trtcore.passes.legalise.legaliser import LegalBuilder
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import OneOf, P, Sole, uncast
from trtcore.passes.rewrite.rules import Match, rule
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.simplify.deduplication import deduplicate

_UPDATE = P(ops.CacheUpdate, "cache", ...)
_TOKENS_FIRST, _TOKENS_BACK = ops.Transpose((2, 0, 1, 3)), ops.Transpose((1, 2, 0, 3))
_BY_ELEMENTS = P(ops.ScatterElements(2), Sole("cache"), OneOf(P(ops.Broadcast, "positions"), "positions"), "token")
_MOVED_CACHE = uncast(Sole(P(_TOKENS_FIRST, Sole("cache"))))
_BY_SLICE = P(_TOKENS_BACK, uncast(Sole(P(ops.ScatterND, _MOVED_CACHE, "position", uncast("token")))))


def update_caches_in_place(legal: Graph) -> Graph:
    updated = apply_rules(legal, [copying_update], LegalBuilder())
    if legal.signature.updates:
        updated = apply_rules(updated, [scatter_in_place, bounded_update])
    return legal if updated is legal else remove_dead_code(deduplicate(updated))


def _replaces_the_cache(match: Match) -> bool:
    graph, cache = match.uses.graph, match["cache"]
    updates = zip(graph.signature.updates, graph.outputs[len(graph.signature.result_ports) :], strict=True)
    is_update = any(graph.inputs[index] is cache and new is match.result for index, new in updates)
    return is_update and is_cache(cache) and match.uses.is_sole(cache) and graph.outputs.count(match.result) == 1


def _writes_one_token(match: Match) -> bool:
    cache, token = match["cache"], match["token"]
    if not _replaces_the_cache(match) or token.dtype != cache.dtype:
        return False
    if "position" in match.values:
        return match["position"].shape in ((1,), (1, 1))
    return token.shape == (*cache.shape[:2], 1, cache.shape[3]) and match["positions"].shape[1:] == (1, 1, 1)


@rule(_UPDATE, check=lambda match: not _replaces_the_cache(match))
def copying_update(b: Builder, op: Op, cache: Value, tokens: Value, starts: Value) -> Value:
    return scattered(b, cache, tokens, starts)


@rule(_UPDATE)
def bounded_update(b: Builder, op: Op, cache: Value, tokens: Value, starts: Value) -> Value:
    return b.emit(op, cache, tokens, _inside(b, starts, cache, tokens.shape[2]))


@rule(_BY_ELEMENTS, _BY_SLICE, check=_writes_one_token)
def scatter_in_place(
    b: Builder, op: Op, *operands: Value, cache: Value, token: Value, position: Value | None, positions: Value | None
) -> Value:
    """With one position for all rows, or one for each."""
    batch, heads, _, size = cache.shape
    positions = position or positions
    assert positions is not None
    inside = _inside(b, b.reshape(positions, positions.shape[:1]), cache, 1)
    return b.emit(ops.CacheUpdate(), cache, b.reshape(token, (batch, heads, 1, size)), b.broadcast_to(inside, (batch,)))


def _inside(b: Builder, starts: Value, cache: Value, count: Size) -> Value:
    """TensorRT would write beyond the buffer."""
    starts, length = b.cast(starts, DType.INT32), resolve(cache.shape[2], {})
    zero, whole = (b.constant([each], DType.INT32) for each in (0, length))
    last = length - count
    highest = b.constant([last], DType.INT32) if isinstance(last, int) else b.cast(b.sizes([last]), DType.INT32)
    return b.minimum(b.maximum(b.where(b.less(starts, zero), b.add(starts, whole), starts), zero), highest)
