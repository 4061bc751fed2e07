"""A language model written in the IR, whose next token is one more than the sum of all that it sees."""

import trtcore
from trtcore import Dim
from trtcore.builder import Builder

VOCABULARY = 11


def counting_generator(max_length=40, max_batch=3, chunk=16, **keywords):
    b = Builder()
    batch, count = Dim("batch", max=max_batch).size if max_batch > 1 else 1, Dim("tokens", max=chunk).size
    tokens, mask = b.input("tokens", (batch, count), "int32"), b.input("mask", (batch, max_length), "int32")
    start, last = b.input("start", (1,), "int32"), b.input("last", (1,), "int32")
    new = b.broadcast_to(b.reshape(b.cast(tokens, "float32"), (batch, 1, count, 1)), (batch, 1, count, 8))
    places = b.broadcast_to(b.unsqueeze(b.add(b.iota(count, "int32"), start), 1), new.shape)
    cache = b.scatter_elements(b.input("cache.0", (batch, 1, max_length, 8)), places, new, 2)
    wanted = b.add(start, b.minimum(last, b.tensor(count - 1, "int32")))
    is_seen = b.logical_and(b.cast(mask, "bool"), b.less_equal(b.iota(max_length, "int32"), wanted))
    total = b.reduce("sum", b.where(is_seen, b.select(b.squeeze(cache, 1), 2, 0), 0), 1, keepdim=True)
    following = b.remainder(b.add(b.cast(total, "int32"), 1), VOCABULARY)
    logits = b.where(b.equal(b.iota(VOCABULARY, "int32"), following), 3.0, 0.0)
    return trtcore.build_generator(b.finish(logits), **keywords)


def continued(row, count):
    row = list(row)
    for _ in range(count):
        row.append((sum(row) + 1) % VOCABULARY)
    return row
