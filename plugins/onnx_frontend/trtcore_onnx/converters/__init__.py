"""Converters for ONNX's ops. Inputs come by position (None if left out), and attributes by name, with defaults.

`Softmax-11` names the op as opset 11 defined it, and `Softmax` every other definition. A subgraph is a function.
"""

from trtcore_onnx.converters import (  # noqa: F401
    attention,
    casts,
    control,
    data_sizes,
    deformable,
    detection,
    elementwise,
    fused_layers,
    indexing,
    integer_layers,
    layers,
    layout,
    matrices,
    quantisation,
    random,
    recurrent,
    reductions,
    resampling,
    sequences,
    signals,
    windows,
)
from trtcore_onnx.converters.common import converters

__all__ = ["converters"]
