"""The ops of the IR. Each is declared once, with its type rule, its NumPy evaluation and its cost."""

from trtcore.ops.activations import ACTIVATIONS, Activation
from trtcore.ops.control import If, Loop, Segment
from trtcore.ops.data_sizes import CountUp, RaggedIf, Trim
from trtcore.ops.detection import MatrixDecay, NonMaxSuppression
from trtcore.ops.elementwise import DIVISIONS, Binary, Cast, Elementwise, Unary, Where
from trtcore.ops.indexing import CacheUpdate, Gather, GatherElements, GatherND, NonZero, ScatterElements, ScatterND
from trtcore.ops.kernels import EncodeFp8, Kernel
from trtcore.ops.layout import Broadcast, Concat, Pad, Padding, Reshape, Slice, Transpose
from trtcore.ops.matrices import Cholesky, Householder, Lu, MatrixOp, Reflect, Svd, TriangularSolve
from trtcore.ops.normalisation import BatchNorm, GroupNorm, LayerNorm, Normalisation, RmsNorm, Softmax
from trtcore.ops.products import Attention, Linear, MatMul
from trtcore.ops.quantisation import QuantizeDequantize
from trtcore.ops.reductions import ArgExtreme, CumulativeSum, Moments, Reduce, TopK
from trtcore.ops.resampling import AdaptivePool, Resize
from trtcore.ops.scattering import ScatterReduce
from trtcore.ops.signals import Fourier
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
from trtcore.ops.weights import PackedWeight, SharedWeight, is_shared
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
    "Cholesky",
    "Concat",
    "Constant",
    "Conv",
    "ConvTranspose",
    "CountUp",
    "CumulativeSum",
    "Elementwise",
    "EncodeFp8",
    "Fourier",
    "Gather",
    "GatherElements",
    "GatherND",
    "GroupNorm",
    "Householder",
    "If",
    "Iota",
    "Kernel",
    "LayerNorm",
    "Linear",
    "Loop",
    "Lu",
    "MatMul",
    "MatrixDecay",
    "MatrixOp",
    "MissingWeight",
    "Moments",
    "NonMaxSuppression",
    "NonZero",
    "Normalisation",
    "Opaque",
    "PackedWeight",
    "Pad",
    "Padding",
    "Pool",
    "QuantizeDequantize",
    "RaggedIf",
    "Reduce",
    "Reflect",
    "Reshape",
    "Resize",
    "RmsNorm",
    "ScatterElements",
    "ScatterND",
    "ScatterReduce",
    "Segment",
    "SharedWeight",
    "Sizes",
    "Slice",
    "Softmax",
    "Svd",
    "TopK",
    "Transpose",
    "TriangularSolve",
    "Trim",
    "Unary",
    "Where",
    "constant_of",
    "is_parameter",
    "is_shared",
    "refuse_opaque_nodes",
]
