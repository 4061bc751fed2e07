"""Writes a decoding step's keys and values into their cache in place, where a scatter would copy all of it."""

from __future__ import annotations

from collections import Counter

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Graph, Node, Value, resolve
from trtcore.passes.rewrite.patterns import match
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.simplify.deduplication import deduplicate

_TOKENS_FIRST, _TOKENS_BACK = ops.Transpose((2, 0, 1, 3)), ops.Transpose((1, 2, 0, 3))


def update_caches_in_place(legal: Graph) -> Graph:
    """A cache is an input of [batch, heads, tokens, size] that the model changes by writing one token."""
    signature = legal.signature
    if not signature.updates:
        return legal
    reads = Counter([*legal.outputs, *(value for node in legal.nodes for value in node.reads())])
    writes = {}
    for index, new in zip(signature.updates, legal.outputs[len(signature.result_ports) :], strict=True):
        cache = legal.inputs[index]
        is_cache = cache.rank == 4 and cache.dtype.is_float and all(isinstance(x, int) for x in cache.shape[1:])
        # Any other reader of the old contents might find the new ones.
        if is_cache and reads[cache] == 1 == legal.outputs.count(new) and (write := _write_to(cache, new, reads)):
            writes[new] = write
    return remove_dead_code(deduplicate(_Updater(writes).run(legal))) if writes else legal


def _write_to(cache: Value, new: Value, reads: Counter[Value]) -> tuple[Value, Value, Value] | None:
    """The cache, one token's elements in any shape, and one position for all rows or for each."""
    batch, heads, _, size = cache.shape
    if new.producer is None:
        return None
    if new.producer.op == ops.ScatterElements(2):
        old, places, token = new.producer.operands
        is_spread = places.producer is not None and isinstance(places.producer.op, ops.Broadcast)
        positions = places.producer.operands[0] if places.producer and is_spread else places
        is_one_token = token.shape == (batch, heads, 1, size) and positions.shape[1:] == (1, 1, 1)
        return (cache, token, positions) if old is cache and is_one_token else None
    found = match(new, ("transpose", ("scatter_nd:written", "moved", "position", "token")))
    if found is None or new.producer.op != _TOKENS_BACK or found["position"].shape not in ((1,), (1, 1)):
        return None
    moved = found["moved"].producer
    is_plain = moved is not None and moved.op == _TOKENS_FIRST and moved.operands[0] is cache
    is_private = reads[found["moved"]] == reads[found["written"]] == 1 and found["token"].dtype == cache.dtype
    return (cache, found["token"], found["position"]) if is_plain and is_private else None


class _Updater(Rewriter):
    def __init__(self, writes: dict[Value, tuple[Value, Value, Value]]) -> None:
        super().__init__()
        self._writes = writes

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not node.results or node.results[0] not in self._writes:
            return None
        b, (cache, token, positions) = self.b, (self._new[each] for each in self._writes[node.results[0]])
        (batch, heads, _, size), length = cache.shape, resolve(cache.shape[2], {})
        positions = b.cast(b.reshape(positions, positions.shape[:1]), DType.INT32)
        zero, count, last = (b.constant([each], DType.INT32) for each in (0, length, length - 1))
        positions = b.where(b.less(positions, zero), b.add(positions, count), positions)
        inside = b.minimum(b.maximum(positions, zero), last)  # TensorRT would write beyond the buffer
        return b.emit(
            ops.CacheUpdate(), cache, b.reshape(token, (batch, heads, 1, size)), b.broadcast_to(inside, (batch,))
        )
