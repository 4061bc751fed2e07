"""The graphs that choose each next token, and make the next step's inputs of it.

Their settings are inputs, so nothing is built for a call. None sorts the vocabulary: top-k and top-p each find the
lowest score that stays, and a token is found among blocks first and then within its block.
"""

from __future__ import annotations

import math

import numpy as np

from trtcore.builder import Builder
from trtcore.ir import DType, Graph, Value, resolve

CHOOSERS = GREEDY, FEW, ANY = "greedy", "sample_few", "sample_any"
CARRIED = ("length", "recent", "seen")  # each has a result `next.*`
RECENT = 4  # the tokens that the host fetches at once
CANDIDATES = 64  # the largest top_k of FEW

_BLOCK, _CANDIDATE_BLOCK = 256, 64
# Below the best score by this much, a probability is 0 in float32. The rounds narrow that to 4e-6.
_SEARCHED, _WAYS, _ROUNDS = 128.0, 32, 5


def chooser_graph(kind: str, batch: int, vocabulary: int, max_length: int) -> Graph:
    """`length` is the new token's place, and `offsets` are each row's position less its place.

    A token is banned while `length` is below its `not_before`. `forced` has a token for some places, and else -1.
    `draws` has two numbers from [0, 1) for each place and row.
    """
    b = Builder()
    logits, seen = b.input("logits", (batch, vocabulary)), b.input("seen", (batch, vocabulary), DType.BOOL)
    length = b.minimum(b.input("length", (1,), DType.INT32), max_length - 1)
    recent, offsets = b.input("recent", (batch, RECENT), DType.INT32), b.input("offsets", (batch, 1), DType.INT32)
    not_before, forced = b.input("not_before", (vocabulary,), DType.INT32), b.input("forced", (max_length,), "int32")
    penalty = b.input("penalty", (1,))

    penalised = b.where(b.less(logits, 0), b.multiply(logits, penalty), b.divide(logits, penalty))
    scores = b.where(b.less(length, not_before), -math.inf, b.where(seen, penalised, logits))
    if kind == GREEDY:
        token = _best(b, scores)
    else:
        draws = b.gather(b.input("draws", (max_length, 2, batch, 1)), length)
        token = _drawn(b, _kept_weights(b, kind, scores), *b.unbind(b.squeeze(draws, 0)))
    given = b.gather(forced, length)
    token = b.where(b.less(given, 0), b.clamp(token, 0, vocabulary - 1), given)
    carried = {
        "length": b.add(length, 1),
        "recent": b.concat([b.narrow(recent, 1, 1, RECENT - 1), token], 1),
        "seen": b.logical_or(seen, b.equal(b.iota(vocabulary, DType.INT32), token)),
    }
    return b.finish({"tokens": token, "positions": b.add(offsets, length), "start": length, "next": carried})


def _blocks(b: Builder, x: Value, width: int, filler: float) -> Value:
    count = resolve(x.shape[1], {})
    whole = b.pad(x, [(0, 0), (0, -count % width)], value=filler) if count % width else x
    return b.reshape(whole, (x.shape[0], -(-count // width), width))


def _picked(b: Builder, blocks: Value, indices: Value) -> Value:
    """The blocks of each row that its indices name, joined."""
    places = b.broadcast_to(b.unsqueeze(indices, 2), (*indices.shape, blocks.shape[2]))
    return b.flatten(b.gather_elements(blocks, places, 1), 1)


def _best(b: Builder, scores: Value) -> Value:
    blocks = _blocks(b, scores, _BLOCK, -math.inf)
    block = b.cast(b.argmax(b.reduce("max", blocks, 2), 1, keepdim=True), DType.INT32)
    within = b.cast(b.argmax(_picked(b, blocks, block), 1, keepdim=True), DType.INT32)
    return b.add(b.multiply(block, _BLOCK), within)


def _kept_weights(b: Builder, kind: str, scores: Value) -> Value:
    """Probabilities times a factor, and 0 for what top-k, top-p and min-p drop. Ties with the last that stays stay."""
    temperature, top_p, min_p = (b.input(name, (1,)) for name in ("temperature", "top_p", "min_p"))
    top_k = b.input("top_k", (1,), DType.INT32)
    if kind == FEW:
        ranked = _candidates(b, scores)
        best = b.narrow(ranked, 1, 0, 1)
        lowest = b.gather(ranked, b.clamp(b.subtract(top_k, 1), 0, ranked.shape[1] - 1), 1)
    else:
        ranked, best = scores, b.reduce("max", scores, 1, keepdim=True)
    below = b.divide(b.subtract(scores, best), temperature)
    if kind == FEW:
        is_kept = b.greater_equal(scores, lowest)
    else:
        is_kept = b.greater_equal(below, _searched_floor(b, below, b.tensor(1.0), b.cast(top_k, DType.FLOAT32)))
    weights = b.where(b.logical_or(is_kept, b.less(top_k, 1)), b.unary("exp", below), 0)
    wanted = b.multiply(b.reduce("sum", weights, 1, keepdim=True), top_p)
    if kind == FEW:
        each = b.unary("exp", b.divide(b.subtract(ranked, best), temperature))
        is_needed = b.less(b.cumulative_sum(each, 1, exclusive=True), wanted)
        is_kept = b.greater_equal(scores, b.reduce("min", b.where(is_needed, ranked, best), 1, keepdim=True))
    else:
        is_kept = b.greater_equal(below, _searched_floor(b, below, weights, wanted))
    is_kept = b.logical_or(is_kept, b.greater_equal(top_p, 1))
    return b.where(b.logical_and(is_kept, b.greater_equal(weights, min_p)), weights, 0)


def _candidates(b: Builder, scores: Value) -> Value:
    """The best scores, in order. They lie in the blocks that have the best maxima."""
    count = resolve(scores.shape[1], {})
    if count > CANDIDATES * _CANDIDATE_BLOCK:
        blocks = _blocks(b, scores, _CANDIDATE_BLOCK, -math.inf)
        scores = _picked(b, blocks, b.cast(b.top_k(b.reduce("max", blocks, 2), CANDIDATES)[1], DType.INT32))
    return b.top_k(scores, min(CANDIDATES, count))[0]


def _searched_floor(b: Builder, scores: Value, weights: Value, wanted: Value) -> Value:
    """The highest floor at and above which the weights sum to `wanted`. The best score is 0."""
    floor, step = b.full((scores.shape[0], 1), -_SEARCHED), _SEARCHED
    scores, weights = b.unsqueeze(scores, 1), b.unsqueeze(weights, 1) if weights.rank else weights
    for _ in range(_ROUNDS):
        step /= _WAYS
        tried = b.add(floor, np.arange(1, _WAYS, dtype=np.float32) * step)
        sums = b.reduce("sum", b.where(b.greater_equal(scores, b.unsqueeze(tried, 2)), weights, 0), 2)
        floor = b.add(floor, b.reduce("sum", b.where(b.greater_equal(sums, wanted), step, 0.0), 1, keepdim=True))
    return floor


def _drawn(b: Builder, weights: Value, first: Value, second: Value) -> Value:
    blocks = _blocks(b, weights, _BLOCK, 0)
    block = _place_of(b, b.reduce("sum", blocks, 2), first)
    return b.add(b.multiply(block, _BLOCK), _place_of(b, _picked(b, blocks, block), second))


def _place_of(b: Builder, weights: Value, draw: Value) -> Value:
    """The last place that has weight and begins at or before the draw, so rounding never gives one with none."""
    begins = b.cumulative_sum(weights, 1, exclusive=True)
    is_reached = b.less_equal(begins, b.multiply(b.reduce("sum", weights, 1, keepdim=True), draw))
    places = b.where(b.logical_and(is_reached, b.greater(weights, 0)), b.iota(weights.shape[1], DType.INT32), 0)
    return b.reduce("max", places, 1, keepdim=True)
