"""The ops of the IR. Each is declared once, with its type rule, its NumPy evaluation and its cost."""

from trtcore.ops.activations import ACTIVATIONS, Activation
from trtcore.ops.control import If, Loop, Segment
from trtcore.ops.elementwise import DIVISIONS, Binary, Cast, Elementwise, Unary, Where
from trtcore.ops.indexing import CacheUpdate, Gather, GatherElements, GatherND, NonZero, ScatterElements, ScatterND
from trtcore.ops.kernels import EncodeFp8, Kernel
from trtcore.ops.layout import Broadcast, Concat, Pad, Padding, Reshape, Slice, Transpose
from trtcore.ops.normalisation import BatchNorm, GroupNorm, LayerNorm, Normalisation, RmsNorm, Softmax
from trtcore.ops.products import Attention, Linear, MatMul
from trtcore.ops.quantisation import QuantizeDequantize
from trtcore.ops.reductions import ArgExtreme, CumulativeSum, Moments, Reduce, TopK
from trtcore.ops.resampling import AdaptivePool, Resize
from trtcore.ops.sources import (
    PARAMETER,
    Constant,
    Iota,
    MissingWeight,
    Opaque,
    Sizes,
    constant_of,
    is_parameter,
    refuse_opaque_nodes,
)
from trtcore.ops.windows import Conv, ConvTranspose, Pool

__all__ = [
    "ACTIVATIONS",
    "DIVISIONS",
    "PARAMETER",
    "Activation",
    "AdaptivePool",
    "ArgExtreme",
    "Attention",
    "BatchNorm",
    "Binary",
    "Broadcast",
    "CacheUpdate",
    "Cast",
    "Concat",
    "Constant",
    "Conv",
    "ConvTranspose",
    "CumulativeSum",
    "Elementwise",
    "EncodeFp8",
    "Gather",
    "GatherElements",
    "GatherND",
    "GroupNorm",
    "If",
    "Iota",
    "Kernel",
    "LayerNorm",
    "Linear",
    "Loop",
    "MatMul",
    "MissingWeight",
    "Moments",
    "NonZero",
    "Normalisation",
    "Opaque",
    "Pad",
    "Padding",
    "Pool",
    "QuantizeDequantize",
    "Reduce",
    "Reshape",
    "Resize",
    "RmsNorm",
    "ScatterElements",
    "ScatterND",
    "Segment",
    "Sizes",
    "Slice",
    "Softmax",
    "TopK",
    "Transpose",
    "Unary",
    "Where",
    "constant_of",
    "is_parameter",
    "refuse_opaque_nodes",
]
