"""Converters for Paddle's ops. Operands come by position (None if left out), and attributes by name.

A converter gives a Value, a list for a result that is a list of tensors, or a tuple for several results.
"""

from trtcore_paddle.converters import (  # noqa: F401
    boxes,
    creation,
    data_sizes,
    deformable,
    detection,
    elementwise,
    indexing,
    layers,
    layout,
    matrices,
    products,
    quantisation,
    random,
    recurrent,
    reductions,
    sampling,
    sequences,
    signals,
    windows,
)
from trtcore_paddle.converters.common import converters

__all__ = ["converters"]
