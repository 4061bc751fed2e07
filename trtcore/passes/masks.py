"""What can be known about attention's masks."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Array, DType, Node, Value, bounds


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


def always_leaves_a_key(b: Builder, attention: Node) -> bool:
    assert isinstance(attention.op, ops.Attention)
    _, key, _, *mask = attention.operands
    if not mask:
        return bounds(key.shape[2])[0] > 0
    visible = None if attention.op.causal else known_visibility(b, mask[0])
    return visible is not None and bool(np.atleast_1d(visible).any(-1).all())


def _is_all_true(contents: Array | None) -> bool:
    return contents is not None and bool(contents.all())
