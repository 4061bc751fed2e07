"""What the files in `cases/` are written with: neutral ops, the values of their operands, and the cases."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from trtcore.ir import Array, Dim, DType
from trtcore.sdk import Case, CaseInput

ReferenceT = TypeVar("ReferenceT", bound=Callable[..., Any])
Maker = Callable[[np.random.Generator, tuple[int, ...]], Any]

N, M, H = Dim("n", 1, 2, 4), Dim("m", 3, 5, 7), Dim("h", 7, 10, 12)
NAN, INF = float("nan"), float("inf")


class Call(NamedTuple):
    inputs: list[Array]
    expected: list[Array]


@dataclass(frozen=True)
class Values:
    shape: tuple[int | Dim, ...]
    dtype: DType
    make: Maker
    is_constant: bool = False

    def draw(self, generator: np.random.Generator, point: str) -> Array:
        shape = tuple(getattr(size, point) if isinstance(size, Dim) else size for size in self.shape)
        return np.array(self.make(generator, shape)).reshape(shape).astype(self.dtype.numpy)


def between(name: str, smallest: int, middle: int, largest: int) -> Dim:
    return Dim(name, smallest, middle, largest)


def normal(*shape: int | Dim, dtype: str = "float32", spread: float = 1.0) -> Values:
    return Values(shape, DType(dtype), lambda generator, sizes: generator.standard_normal(sizes) * spread)


def uniform(low: float, high: float, *shape: int | Dim, dtype: str = "float32") -> Values:
    return Values(shape, DType(dtype), lambda generator, sizes: generator.uniform(low, high, sizes))


def integers(low: int, high: int, *shape: int | Dim, dtype: str = "int64") -> Values:
    return Values(shape, DType(dtype), lambda generator, sizes: generator.integers(low, high, sizes))


def distinct(length: int | Dim) -> Values:
    """A vector of floats between 0 and 1, of which no two are equal."""
    return Values((length,), DType.FLOAT32, lambda generator, sizes: (generator.permutation(*sizes) + 0.5) / sizes[0])


def flags(*shape: int | Dim) -> Values:
    return integers(0, 2, *shape, dtype="bool")


def given(values: Any, dtype: str = "float32") -> Values:
    return Values(np.shape(values), DType(dtype), lambda generator, sizes: values)


def constant(values: Values) -> Values:
    return dataclasses.replace(values, is_constant=True)


def weights(*shape: int, dtype: str = "float32") -> Values:
    return constant(normal(*shape, dtype=dtype, spread=float(np.prod(shape[1:]) ** -0.5)))


@dataclass(frozen=True)
class NeutralOp:
    """`reference` gets floats as float64. Its float64 results are rounded to the type of the first float operand."""

    name: str
    family: str
    reference: Callable[..., Any]
    meaning: str


@dataclass(frozen=True)
class Entry:
    case: Case
    op: NeutralOp
    inputs: tuple[Values, ...]

    def calls(self) -> list[Call]:
        """One call; with dynamic shapes, one each at the smallest, a middle and the largest sizes."""
        is_dynamic = any(isinstance(size, Dim) for each in self.inputs for size in each.shape)
        generator = _generator(f"inputs of {self.case.name}")
        points = ("min", "opt", "max") if is_dynamic else ("opt",)
        drawn = [[each.draw(generator, point) for each in self.inputs] for point in points]
        return [Call(inputs, self._expected(self.case.arrange(inputs, self.case.constants))) for inputs in drawn]

    def _expected(self, operands: list[Array]) -> list[Array]:
        floats = [each.dtype for each in operands if DType.of(each.dtype).is_float]
        wide = [each.astype(np.float64) if each.dtype in floats else each for each in operands]
        with np.errstate(all="ignore"):
            results = self.op.reference(*wide, **self.case.attributes)
            arrays = [np.array(each) for each in (results if isinstance(results, list) else [results])]
            return [
                each.astype(floats[0] if floats else np.float32) if each.dtype == np.float64 else each
                for each in arrays
            ]


OPS: dict[str, NeutralOp] = {}
ENTRIES: dict[str, Entry] = {}


class Family:
    def __init__(self, name: str) -> None:
        self._name = name

    def define(self, name: str, reference: Callable[..., Any], meaning: str = "") -> None:
        OPS[name] = NeutralOp(name, self._name, reference, meaning)

    def op(self, reference: ReferenceT) -> ReferenceT:
        """Define an op by a function: its name, less a trailing underscore, and its docstring."""
        self.define(reference.__name__.rstrip("_"), reference, " ".join((reference.__doc__ or "").split()))
        return reference


def case(op: str, label: str, /, *operands: Values, **attributes: Any) -> None:
    name = f"{op}/{label}"
    if name in ENTRIES:
        raise ValueError(f"there are two cases named {name}")
    generator = _generator(name)
    described = tuple(
        each.draw(generator, "opt") if each.is_constant else CaseInput(f"x{place}", each.shape, each.dtype)
        for place, each in enumerate(operands)
    )
    inputs = tuple(each for each in operands if not each.is_constant)
    ENTRIES[name] = Entry(Case(name, op, described, attributes), OPS[op], inputs)


def _generator(text: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(text.encode()))
