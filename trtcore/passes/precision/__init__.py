"""Half precision and quantisation."""

from trtcore.passes.precision.half import is_pinned, set_precision

__all__ = ["is_pinned", "set_precision"]
