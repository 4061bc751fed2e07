"""Special functions."""

from __future__ import annotations

from trtcore.sdk import Builder, DType, Value, with_kind
from trtcore_torch.converters.elementwise import in_float32
from trtcore_torch.converters.registry import converters

for _kind in ("erfc", "erfinv", "i0"):
    converters.register(f"aten.{_kind}")(with_kind(Builder.special, _kind))
for _kind in ("erfcx", "ndtri", "i0e", "i1", "i1e"):
    converters.register(f"aten.special_{_kind}")(with_kind(Builder.special, _kind))
for _kind in ("i0", "i1"):
    converters.register(f"aten.special_modified_bessel_{_kind}")(with_kind(Builder.special, _kind))


@converters.register("aten.ldexp.Tensor")
def times_power_of_two(b: Builder, x: Value, exponent: Value) -> Value:
    def scaled(x: Value, exponent: Value) -> Value:
        """In two steps, since the power alone may overflow where the product does not."""
        first = b.unary("trunc", b.multiply(b.clamp(exponent, -254, 254), 0.5))
        return b.multiply(b.multiply(x, b.power(2.0, first)), b.power(2.0, b.subtract(exponent, first)))

    return in_float32(
        b, scaled, x if x.dtype.is_float or exponent.dtype.is_float else b.cast(x, DType.FLOAT32), exponent
    )
