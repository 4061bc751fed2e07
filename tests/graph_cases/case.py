from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from tests.support import assert_same
from trtcore import Dim
from trtcore.sdk import Builder, DType

N = Dim("n", min=1, opt=3, max=6)
M = Dim("m", min=2, opt=5, max=9)
H = Dim("h", min=7, opt=10, max=13)
CASES = {}
VARIANTS = []  # (name, "static" or "dynamic")


@dataclass(frozen=True)
class Spec:
    shape: tuple
    dtype: str
    make: Callable


def floats(*shape, dtype="float32", scale=1.0):
    return Spec(shape, dtype, lambda generator, shape: generator.standard_normal(shape) * scale)


def uniform(low, high, *shape, dtype="float32"):
    return Spec(shape, dtype, lambda generator, shape: generator.uniform(low, high, shape))


def ints(low, high, *shape, dtype="int64"):
    return Spec(shape, dtype, lambda generator, shape: generator.integers(low, high, shape))


def bools(*shape):
    return ints(0, 2, *shape, dtype="bool")


def fixed(values, dtype="float32"):
    return Spec(np.shape(values), dtype, lambda generator, shape: values)


def weights(*shape, seed=1):
    return (np.random.default_rng(seed).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def in_torch(function):
    """An expected result computed by torch; arrays among the arguments become tensors."""

    def expected(*arrays):
        results = function(*(torch.from_numpy(np.array(array)) for array in arrays))
        return [each.numpy() for each in as_list(results)]

    return expected


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


@dataclass(frozen=True)
class Case:
    build: Callable
    expected: Callable
    inputs: tuple
    precision: str | None
    tolerance: float | None

    def graph(self, variant, builder=None):
        b = builder or Builder()
        shapes = [spec.shape if variant == "dynamic" else _shape(spec, "opt") for spec in self.inputs]
        inputs = [
            b.input(f"x{i}", shape, spec.dtype) for i, (spec, shape) in enumerate(zip(self.inputs, shapes, strict=True))
        ]
        return b.finish(as_list(self.build(b, *inputs)))

    def calls(self, variant):
        generator = np.random.default_rng(0)
        for size in ("min", "opt", "max") if variant == "dynamic" else ("opt",):
            yield [
                np.array(spec.make(generator, _shape(spec, size))).astype(DType(spec.dtype).numpy)
                for spec in self.inputs
            ]

    def check(self, results, arrays):
        """Halves are given to the expectation as float32, and its floats are rounded to the inputs' half type."""
        half = next((array.dtype for array in arrays if DType.of(array.dtype).is_half), None)
        with np.errstate(all="ignore"):
            expected = as_list(
                self.expected(*(each.astype(np.float32) if each.dtype.name == str(half) else each for each in arrays))
            )
        assert len(results) == len(expected)
        for result, wanted in zip(results, map(np.asarray, expected), strict=True):
            assert_same(result, wanted.astype(half) if half and wanted.dtype == np.float32 else wanted, self.tolerance)


def _shape(spec, size):
    return tuple(getattr(each, size) if isinstance(each, Dim) else each for each in spec.shape)


def case(name, build, expected, *inputs, precision=None, tolerance=None):
    assert name not in CASES
    CASES[name] = Case(build, expected, inputs, precision, tolerance)
    is_dynamic = any(isinstance(size, Dim) for spec in inputs for size in spec.shape)
    VARIANTS.extend((name, variant) for variant in ("static", "dynamic")[: 1 + is_dynamic])
