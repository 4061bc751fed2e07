"""Random numbers, fresh at each call and on each trip of a loop. The graph gets the generator's key as its state."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from trtcore import ops
from trtcore.builder.control import Control
from trtcore.builder.core import DTypeLike, Operand
from trtcore.errors import GraphError
from trtcore.ir import DType, Graph, Op, Region, Shape, Signature, Size, TensorType, Tree, Value, bounds, product
from trtcore.ir.randomness import KEY_WORDS, WORD, key_from, key_of_seed, substitution_table

_KEY = TensorType(DType.INT32, (KEY_WORDS,))
_DRAWN = WORD**2  # a draw is a whole number below this
_EVENNESS = 10**6  # no integer is more likely than another by more than one part in this many
_WIDEST_SPAN = 2**47  # times a word, it fits in int64
_SEARCH_BITS = 5
_SIGNIFICANT_BITS = {DType.FLOAT16: 11, DType.BFLOAT16: 8}


class Random(Control):
    def __init__(self) -> None:
        super().__init__()
        self._key = Value(_KEY)
        self._streams = itertools.count()
        self._draws = False

    def random_uniform(
        self, shape: Iterable[Size], low: Operand = 0.0, high: Operand = 1.0, dtype: DTypeLike = DType.FLOAT32
    ) -> Value:
        """Floats from `low` up to `high`. They reach `high` only by rounding, which those from 0 to 1 never do."""
        unit = self._unit(tuple(shape), _SIGNIFICANT_BITS.get(_float_type(dtype), 24))
        if not isinstance(low, int | float) or not isinstance(high, int | float):
            low, high = self.tensor(low, DType.FLOAT32), self.tensor(high, DType.FLOAT32)
            return self._scaled(unit, self.subtract(high, low), low, dtype)
        return self._scaled(unit, high - low, low, dtype)

    def random_normal(
        self, shape: Iterable[Size], mean: Operand = 0.0, deviation: Operand = 1.0, dtype: DTypeLike = DType.FLOAT32
    ) -> Value:
        """Normally distributed floats. The mean and the standard deviation broadcast to the shape."""
        sizes = tuple(shape)
        radius = self.unary("sqrt", self.multiply(self.random_exponential(sizes), 2.0))
        angle = self.random_uniform(sizes, -math.pi, math.pi)
        return self._scaled(self.multiply(radius, self.unary("cos", angle)), deviation, mean, _float_type(dtype))

    def random_exponential(self, shape: Iterable[Size], dtype: DTypeLike = DType.FLOAT32) -> Value:
        """Exponentially distributed floats, of mean 1. In float32 they are above 0."""
        # Small numbers keep all 30 bits of the draw, which make the tail.
        unit = self.multiply(self.add(self.cast(self._draw(tuple(shape)), DType.FLOAT32), 0.5), 1 / _DRAWN)
        return self.cast(self.maximum(self.unary("negative", self.unary("log", unit)), 2.0**-26), _float_type(dtype))

    def random_integers(self, shape: Iterable[Size], low: Size, high: Size, dtype: DTypeLike = DType.INT64) -> Value:
        """Whole numbers from `low` up to but not including `high`, which are at most 2**47 apart."""
        sizes, span = tuple(shape), high - low
        self.guards.require(1, "<=", span, "the range of a random integer cannot be empty")
        self.guards.require(span, "<=", _WIDEST_SPAN, "the range of a random integer holds at most 2**47 numbers")
        if bounds(span)[1] * _EVENNESS <= _DRAWN:
            steps = self.cast(self.fmod(self._draw(sizes), self.tensor(span, DType.INT32)), DType.INT64)
        else:
            steps = self._below(sizes, span)
        return self.cast(steps if low == 0 else self.add(steps, low), dtype)

    def random_bernoulli(self, shape: Iterable[Size], probability: Operand) -> Value:
        """Bools that are true with this probability, which broadcasts to the shape."""
        return self.less(self._unit(tuple(shape), 24), self.tensor(probability, DType.FLOAT32))

    def random_permutation(self, length: Size) -> Value:
        """0, 1, ..., length - 1 in random order."""
        return self.top_k(self._draw((length,)), length)[1]  # the numbers of one draw all differ, so nothing ties

    def random_categories(self, weights: Value, count: Size, *, replacement: bool = True) -> Value:
        """`count` positions along the last axis for each row, each as likely as its weight of 0 or more."""
        weights = self.cast(weights, DType.FLOAT32)
        if not replacement or count == 1:
            # The first to ring of clocks with these rates. A row is scaled so that small weights do not underflow.
            rates = self.divide(weights, self.reduce("max", weights, -1, keepdim=True))
            speeds = self.divide(rates, self.random_exponential(weights.shape))
            return self.argmax(speeds, -1, keepdim=True) if count == 1 else self.top_k(speeds, count)[1]
        ends = self.cumulative_sum(weights, -1)
        points = self.multiply(self._unit((*weights.shape[:-1], count), 24), self.slice(ends, -1, -1))
        return self._next_with_weight(weights, self._count_up_to(ends, points))

    def dropout(self, x: Value, probability: Operand, *, rescales: bool = True) -> list[Value]:
        """x with elements zeroed at random, and the mask of those kept. `rescales` keeps the mean as it was."""
        share = self.subtract(1, self.tensor(probability, DType.FLOAT32))
        kept = self.random_bernoulli(x.shape, share)
        factor = self.where(kept, self.divide(1, self.maximum(share, 2.0**-24)) if rescales else 1.0, 0.0)
        return [self.cast(self.multiply(x, factor), x.dtype), kept]

    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        """Add an op that has any number of results, and perhaps regions. A loop that draws gets a key to carry."""
        if not (self._draws and isinstance(op, ops.Loop) and any(self._key in each.captures() for each in regions)):
            return super().emit_all(op, operands, regions)
        outer, self._region = self._region, regions[0]
        regions[0].results.insert(0, self._next_key())
        self._region = outer
        for region in regions:
            region.parameters.insert(0, Value(_KEY))
            for node in region.walk():
                node.operands = tuple(region.parameters[0] if x is self._key else x for x in node.operands)
        return super().emit_all(op, [self._next_key(), *operands], regions)[1:]

    def finish(self, result: Any, signature: Signature | None = None) -> Graph:
        """The checked graph. `result` is a Value, or Values in containers; with a signature, a flat list."""
        if not self._draws:
            return super().finish(result, signature)
        outputs: list[Value] = []
        tree = Tree.of(result, lambda item: "tensor" if isinstance(item, Value) else None, outputs)
        if signature is None:
            names = tuple(self._input_names)
            dtypes = ([value.dtype for value in values] for values in (self._root.parameters, outputs))
            signature = Signature.of(Tree("dict", names, (Tree("tensor"),) * len(names)), names, tree, *dtypes)
        if signature.is_random:
            raise GraphError("a pass cannot add random draws to a graph that has some")
        self._root.parameters.append(self._key)
        try:
            return super().finish([*outputs, self._next_key()], signature.with_random_state(key_of_seed(0)))
        finally:
            self._root.parameters.pop()

    def _words(self, shape: Shape) -> tuple[Value, Value]:
        """Each element's position, encrypted with the key. A round looks a sum of words up in a shuffled table.

        TensorRT has no bitwise layers. Rounds of multiplying and dividing would do too, but where they are fused into a
        reduction, its build time grows exponentially with their number.
        """
        self._draws = True
        table = self.constant(substitution_table())
        keys = self.fmod(self.add(self._key, key_from("stream", next(self._streams))), WORD)
        position = self._positions(shape)
        high = self.truncate_divide(position, WORD)
        low = self.subtract(position, self.multiply(high, WORD))
        for turn in range(KEY_WORDS):
            low, high = self.gather(table, self.add(self.add(low, high), self.select(keys, 0, turn))), low
        return low, high

    def _positions(self, shape: Shape) -> Value:
        if not any(map(self.depends_on_data, shape)):
            self.guards.require(product(shape), "<=", _DRAWN, "one draw gives at most 2**30 numbers")
            return self.reshape(self.iota(product(shape), DType.INT32), shape)
        # Axis by axis, since a reshape would have to move the padding of a size from data.
        position = self.iota(shape[0], DType.INT32)
        for size in shape[1:]:
            outer = self.multiply(self.unsqueeze(position, -1), self.tensor(size, DType.INT32))
            position = self.add(outer, self.iota(size, DType.INT32))
        return position

    def _draw(self, shape: Shape) -> Value:
        low, high = self._words(shape)
        return self.add(self.multiply(low, WORD), high)

    def _next_key(self) -> Value:
        return self._words((KEY_WORDS,))[0]

    def _unit(self, shape: Shape, bits: int) -> Value:
        """Multiples of `2**-bits` from 0 up to but not including 1, in float32."""
        steps = self.unary("floor", self.multiply(self.cast(self._draw(shape), DType.FLOAT32), 2**bits / _DRAWN))
        return self.multiply(self.minimum(steps, 2.0**bits - 1), 2.0**-bits)

    def _scaled(self, x: Value, factor: Operand, offset: Operand, dtype: DTypeLike) -> Value:
        if not (isinstance(factor, int | float) and factor == 1):
            x = self.multiply(x, self.tensor(factor, DType.FLOAT32))
        if not (isinstance(offset, int | float) and offset == 0):
            x = self.add(x, self.tensor(offset, DType.FLOAT32))
        return self.cast(x, dtype)

    def _below(self, shape: Shape, span: Size) -> Value:
        """Words as the digits of one number, modulo the span. Some releases divide large int64 wrongly."""
        count = math.ceil(math.log(min(bounds(span)[1], _WIDEST_SPAN) * _EVENNESS, WORD) / 2)
        rest = self.constant(0, DType.INT64)
        for digit in (word for _ in range(count) for word in self._words(shape)):
            number = self.add(self.multiply(rest, WORD), self.cast(digit, DType.INT64))
            quotient = self.cast(self.unary("round", self.divide(number, span)), DType.INT64)
            rest = self.subtract(number, self.multiply(quotient, span))  # about half a span from 0 at most
        return self.where(self.less(rest, 0), self.add(rest, span), rest)

    def _count_up_to(self, ends: Value, points: Value) -> Value:
        """How many of a row's ascending `ends` are at most each point, digit by digit. The last does not count."""
        last = self.tensor(ends.shape[-1] - 1, DType.INT32)
        count = self.full(points.shape, 0, DType.INT32)
        for bit in reversed(range(0, int(min(bounds(ends.shape[-1])[1], _DRAWN) - 1).bit_length(), _SEARCH_BITS)):
            strides = np.arange(1, 1 << _SEARCH_BITS, dtype=np.int32) << bit
            tried = self.minimum(self.add(self.unsqueeze(count, -1), strides - 1), last)
            found = self.reshape(self.gather_elements(ends, self.flatten(tried, -2, -1), -1), tried.shape)
            passed = self.cast(self.less_equal(found, self.unsqueeze(points, -1)), DType.INT32)
            count = self.minimum(self.add(count, self.multiply(self.reduce("sum", passed, -1), 1 << bit)), last)
        return count

    def _next_with_weight(self, weights: Value, places: Value) -> Value:
        """Rounding in the sums can lead to a place of weight 0, which gives way to the heaviest."""
        has_weight = self.greater(self.gather_elements(weights, places, -1), 0)
        return self.where(has_weight, self.cast(places, DType.INT64), self.argmax(weights, -1, keepdim=True))


def _float_type(dtype: DTypeLike) -> DType:
    if not DType.of(dtype).is_float:
        raise GraphError(f"these random numbers are floats, and cannot be {dtype}")
    return DType.of(dtype)
