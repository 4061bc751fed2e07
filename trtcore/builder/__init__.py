"""What frontends and passes write graphs with. Each file adds one family of methods to `Builder`."""

from trtcore.builder.control import Iterate, Scan
from trtcore.builder.core import Operand, Scalar, normalise_axes, normalise_axis
from trtcore.builder.promotion import promote_types, result_type
from trtcore.builder.whole import Builder

__all__ = [
    "Builder",
    "Iterate",
    "Operand",
    "Scalar",
    "Scan",
    "normalise_axes",
    "normalise_axis",
    "promote_types",
    "result_type",
]
