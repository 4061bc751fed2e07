"""Which values share a buffer, where a kernel reads or writes them."""

from __future__ import annotations

from trtcore import ops
from trtcore.ir import Value


def stored(value: Value) -> Value:
    """The value whose buffer holds this one: a reshape moves nothing."""
    while value.producer is not None and isinstance(value.producer.op, ops.Reshape):
        value = value.producer.operands[0]
    return value
