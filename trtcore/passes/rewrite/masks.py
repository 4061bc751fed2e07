"""What can be known about attention's masks."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Array, DType, Node, Value, bounds

_SMALL_PENALTY = 16  # no larger than scores are
_ABSORBING_PENALTY = -(2.0**27)  # beside it, float32 counts in steps of 16


def narrowest(b: Builder, mask: Value) -> Value:
    """The mask before it was broadcast, or joined with one that hides nothing."""
    while (node := mask.producer) is not None:
        if isinstance(node.op, ops.Broadcast):
            mask = node.operands[0]
        elif node.op.label == "and" and (idle := [x for x in node.operands if _is_all_true(b.known_contents(x))]):
            mask = node.operands[node.operands[0] is idle[0]]
        else:
            break
    return mask


def known_visibility(b: Builder, mask: Value) -> Array | None:
    """Which keys each query sees, if the mask is a constant that does nothing else."""
    contents = b.known_contents(narrowest(b, mask))
    if contents is None or mask.dtype is DType.BOOL:
        return contents
    return np.asarray(contents == 0) if ((contents == 0) | (contents == -np.inf)).all() else None


def is_causal(visible: Array, query: Value, key: Value) -> bool:
    """Whether each query sees just the keys up to its own place."""
    is_square = query.shape[2] == key.shape[2] and visible.shape[-2:] == (query.shape[2],) * 2
    return is_square and bool((visible == np.tri(visible.shape[-1], dtype=bool)).all())


def always_leaves_a_key(b: Builder, attention: Node) -> bool:
    assert isinstance(attention.op, ops.Attention)
    query, key, _, *mask = attention.operands
    if not mask:
        return bounds(key.shape[2])[0] > 0 or key.shape[2] == query.shape[2]
    visible = None if attention.op.causal else known_visibility(b, mask[0])
    return visible is not None and bool(np.atleast_1d(visible).any(-1).all())


def without_row_penalties(b: Builder, query: Value, mask: Value) -> tuple[Value, Value]:
    """A query and a float32 additive mask that mean the same once they are narrowed.

    A row in which every key is penalised, as that of a padding token, would lose its scores to rounding. Softmax
    ignores a shift, so its best key gets none. Where float32 itself loses the scores, the query is made zero.
    """
    rows = b.with_rank(narrowest(b, mask), 4)
    contents = b.known_contents(rows)
    if 0 not in rows.shape and (contents is None or (np.abs(contents.max(-1)) > _SMALL_PENALTY).any()):
        best = b.reduce("max", rows, -1, keepdim=True)
        mask = b.subtract(rows, b.where(b.unary("isinf", best), 0, best))
        query = b.where(b.less(best, _ABSORBING_PENALTY), 0, query)
    return query, mask


def _is_all_true(contents: Array | None) -> bool:
    return contents is not None and bool(contents.all())
