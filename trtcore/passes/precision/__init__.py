"""Half precision and quantisation."""

from trtcore.passes.precision.half import HalfPrecision, fits_half, is_pinned, set_precision

__all__ = ["HalfPrecision", "fits_half", "is_pinned", "set_precision"]
