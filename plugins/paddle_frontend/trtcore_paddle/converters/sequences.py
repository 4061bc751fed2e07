"""The best sequence of tags under a linear-chain CRF."""

from __future__ import annotations

import math

from trtcore.sdk import Builder, Iterate, Scan, UnsupportedFormError, Value
from trtcore_paddle.converters.common import register


@register("viterbi_decode")
def viterbi_decode(
    b: Builder, emissions: Value, transitions: Value, lengths: Value, *, include_bos_eos_tag: bool
) -> tuple[Value, Value]:
    """A path is 0 beyond its length. A length beyond the emissions gives a score of NaN."""
    if (emissions.rank, transitions.rank, lengths.rank) != (3, 2, 1):
        raise UnsupportedFormError("it needs emissions of [batch, steps, tags], a matrix, and a vector of lengths")
    batch, count, tags = emissions.shape
    steps, column = b.iota(count), b.unsqueeze(lengths, 1)

    def advance(scores: Value, step: Value, emission: Value) -> list[Value]:
        routes = b.add(b.unsqueeze(scores, 2), transitions)
        later = b.where(b.less(step, column), b.add(b.reduce("max", routes, 1), emission), scores)
        return [b.materialise(b.where(b.equal(step, 0), b.add(scores, emission), later)), b.argmax(routes, 1)]

    def retrace(tag: Value, step: Value, sources: Value) -> list[Value]:
        is_inside = b.less(step, column)
        return [b.where(is_inside, b.gather_elements(sources, tag, 1), tag), b.squeeze(b.where(is_inside, tag, 0), 1)]

    # The last row of the transitions scores the first tag, and the row before it the last tag.
    first = b.full((batch, tags), b.select(transitions, 0, -1) if include_bos_eos_tag else 0, emissions.dtype)
    scores, sources = b.loop(advance, [first], iterate=[Iterate(steps), Iterate(emissions, 1)], scans=[Scan()])
    if include_bos_eos_tag:
        scores = b.where(b.greater(column, 0), b.add(scores, b.select(transitions, 0, -2)), scores)
    backwards = [Iterate(each, reverse=True) for each in (steps, sources)]
    paths = b.loop(retrace, [b.argmax(scores, 1, keepdim=True)], iterate=backwards, scans=[Scan(1, reverse=True)])[1]
    used = b.squeeze(b.nonzero(b.reduce("any", b.less(steps, column), 0)), 1)
    return b.where(b.greater(lengths, count), math.nan, b.reduce("max", scores, 1)), b.gather(paths, used, 1)
