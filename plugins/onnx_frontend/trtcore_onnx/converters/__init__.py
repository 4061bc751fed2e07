"""Converters for ONNX's ops. Inputs come by position (None if left out), and attributes by name, with defaults.

`Softmax-11` names the op as opset 11 defined it, and `Softmax` every other definition. A subgraph is a function.
"""

from trtcore_onnx.converters import (  # noqa: F401
    control,
    data_sizes,
    deformable,
    detection,
    elementwise,
    indexing,
    layers,
    layout,
    matrices,
    random,
    recurrent,
    reductions,
    resampling,
    signals,
    windows,
)
from trtcore_onnx.converters.common import converters

__all__ = ["converters"]
