"""The ops that make complex tensors and take them apart."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from trtcore.sdk import Builder, Complex, Value, complex_numbers
from trtcore_torch.converters.registry import converters

ConverterT = TypeVar("ConverterT", bound=Callable[..., Any])
TAKE_COMPLEX = {"operator.getitem"}  # the converters that get a `Complex` as it is


def takes_complex(*names: str) -> Callable[[ConverterT], ConverterT]:
    TAKE_COMPLEX.update(names)
    return converters.register(*names)


polar = takes_complex("aten.polar.default")(complex_numbers.polar)
angle = takes_complex("aten.angle.default")(complex_numbers.angle)
conjugate = takes_complex("aten._conj", "aten._conj_copy", "aten._conj_physical")(complex_numbers.conjugate)
takes_complex("aten.conj_physical.default")(conjugate)


@takes_complex("aten.view_as_complex", "aten.view_as_complex_copy")
def view_as_complex(b: Builder, pairs: Value) -> Complex:
    return Complex.of_pairs(b, pairs)


@takes_complex("aten.view_as_real", "aten.view_as_real_copy")
def view_as_real(b: Builder, z: Complex) -> Value:
    return z.pairs(b)


@takes_complex("aten.complex.default")
def from_parts(b: Builder, real: Value, imag: Value) -> Complex:
    return Complex.of(b, real, imag)


@takes_complex("aten.real")
def real_part(b: Builder, x: Complex | Value) -> Value:
    return x.real if isinstance(x, Complex) else x


@takes_complex("aten.imag")
def imaginary_part(b: Builder, z: Complex) -> Value:
    return z.imag


@takes_complex("aten._neg_view", "aten._neg_view_copy")
def negated_view(b: Builder, x: Complex | Value) -> Complex | Value:
    return complex_numbers.partwise(lambda part: b.unary("negative", part), x)


@takes_complex("aten.resolve_conj", "aten.resolve_neg")
def resolved(b: Builder, x: Complex | Value) -> Complex | Value:
    return x
