"""Attention on [batch, tokens, width], in the ways that models write it."""

import math
from dataclasses import dataclass

import numpy as np

from trtcore.sdk import size_max

CUTS = ("apart", "columns", "by_part", "parts_first", "by_head", "head_columns", "interleaved", "strided", "cross")
MASKS = ("none", "causal", "window", "padding", "bias", "causal_padding")
FORMS = ("fused", "added", "filled", "merged_batch", "sequence_first")
REPEATS = ("grouped", "repeated", "tiled", "gathered")


@dataclass(frozen=True)
class Attention:
    heads: int = 4
    size: int = 16
    key_heads: int = 4
    cut: str = "apart"  # how the projections become queries, keys and values
    order: str = "qkv"  # of the parts in one projection
    mask: str = "none"
    form: str = "fused"
    repeat: str = "repeated"  # how key heads come to be shared
    rotary: bool = False
    queries: int | None = None  # only so many of the last tokens ask

    @classmethod
    def drawn(cls, draws, width):
        size = draws.pick(4, 7, 8, 12, 16, 20, 24, 26, 32, 32, 40, 48, 64, 64, 64, 72, 80, 96, 128, 160, 256, 288)
        heads = draws.choice([each for each in (1, 2, 3, 4, 4, 6, 8, 8, 12, 16) if each * size <= 768])
        if draws.chance(0.6):  # the heads make up the width, which some of TensorRT's rewrites look for
            heads = draws.choice([each for each in (1, 2, 2, 3, 4, 4, 6, 8, 8, 12, 16) if width % each == 0])
            size = width // heads
        divisors = [each for each in range(1, heads + 1) if heads % each == 0]
        return cls(
            heads,
            size,
            draws.choice(divisors) if draws.chance(0.4) else heads,
            draws.pick(*CUTS, "apart", "apart"),
            draws.pick("qkv", "qkv", "qkv", "kvq", "qvk"),
            draws.pick(*MASKS, "none"),
            draws.pick(*FORMS, "fused", "fused"),
            draws.choice(REPEATS),
            size % 2 == 0 and draws.chance(0.25),
            draws.pick(None, None, None, None, 1, 4),
        )

    def __call__(self, b, draws, x, flags):
        """`flags` is [batch, any]: numbers that no rounding has touched, of which a padding mask is made."""
        query, key, value = self._projected(b, draws, x)
        if self.rotary:
            is_interleaved = draws.chance(0.5)
            query, key = (_rotated(b, each, is_interleaved) for each in (query, key))
        if self.queries:
            query = b.slice(query, 2, -self.queries)
        mixed = self._attended(b, query, key, value, self._mask(b, draws, flags, query, key), draws)
        joined = b.flatten(b.transpose(mixed, (0, 2, 1, 3)), 2)
        return b.linear(joined, draws.weights(x.shape[2], self.heads * self.size), draws.bias(x.shape[2]))

    def _projected(self, b, draws, x):
        size, lead = self.size, x.shape[:2]
        counts = [self.heads if name == "q" else self.key_heads for name in self.order]

        def linear(x, heads):
            return b.linear(x, 1.5 * draws.weights(heads * size, x.shape[2]), draws.bias(heads * size))

        def heads_first(y):
            return b.transpose(b.reshape(y, (*y.shape[:2], -1, size)), (0, 2, 1, 3))

        cut = self.cut
        if self.heads != self.key_heads and cut in ("by_part", "parts_first", "interleaved", "strided"):
            cut = "columns"
        if cut in ("apart", "cross"):
            memory = b.activation("tanh", b.slice(x, 1, step=2)) if cut == "cross" else x
            parts = [linear(x if name == "q" else memory, n) for name, n in zip(self.order, counts, strict=True)]
        else:
            whole, shares = linear(x, sum(counts)), [count // self.key_heads for count in counts]
            parts = {
                "columns": lambda: b.split(whole, [count * size for count in counts], 2),
                "by_part": lambda: b.split(b.reshape(whole, (*lead, 3, -1, size)), [1] * 3, 2),
                "parts_first": lambda: b.split(
                    b.transpose(b.reshape(whole, (*lead, 3, -1, size)), (2, 0, 3, 1, 4)), [1] * 3, 0
                ),
                "by_head": lambda: b.split(b.reshape(whole, (*lead, self.key_heads, -1, size)), shares, 3),
                "head_columns": lambda: b.split(
                    b.reshape(whole, (*lead, self.key_heads, -1)), [share * size for share in shares], 3
                ),
                "interleaved": lambda: b.split(b.reshape(whole, (*lead, -1, 3)), [1] * 3, 3),
                "strided": lambda: [b.slice(whole, 2, start, step=3) for start in range(3)],
            }[cut]()
        parts = [b.squeeze(each, 0) if cut == "parts_first" else heads_first(each) for each in parts]
        return (parts[self.order.index(name)] for name in "qkv")

    def _mask(self, b, draws, flags, query, key):
        """True attends, and every query has a key."""
        asked, keys = query.shape[2], key.shape[2]
        places = b.iota(keys)
        distance = b.subtract(
            b.unsqueeze(b.add(b.iota(asked), size_max(keys - asked, 0) if self.queries else 0), 1), places
        )
        causal = b.greater(distance, -1)
        is_real = b.greater(b.gather(flags, b.remainder(places, flags.shape[1]), 1), -0.5)
        padding = b.unsqueeze(b.logical_or(is_real, b.equal(places, 0)), (1, 2))
        if self.mask == "bias":
            slopes = np.abs(draws.normal(1, self.heads, 1, 1, scale=0.05))
            return b.multiply(b.cast(b.unary("abs", distance), "float32"), -slopes)
        return {
            "none": lambda: None,
            "causal": lambda: causal,
            "window": lambda: b.logical_or(b.less(b.unary("abs", distance), 6), b.equal(places, 0)),
            "padding": lambda: padding,
            "causal_padding": lambda: b.logical_and(causal, padding),
        }[self.mask]()

    def _attended(self, b, query, key, value, mask, draws):
        copies = self.heads // self.key_heads
        broadcasts = self.key_heads == 1 and self.form in ("added", "filled")
        if copies > 1 and (self.repeat != "grouped" or not (self.form == "fused" or broadcasts)):
            share = {
                "tiled": lambda x: b.tile(x, (1, copies, 1, 1)),
                "gathered": lambda x: b.gather(x, np.arange(self.heads) // copies, 1),
            }.get(self.repeat, lambda x: b.repeat(x, copies, 1))
            key, value = share(key), share(value)
        if self.form == "fused":
            is_flag = self.mask == "causal" and not self.queries and draws.chance(0.7)
            return b.attention(query, key, value, None if is_flag else mask, causal=is_flag)
        shape = query.shape
        if self.form in ("merged_batch", "sequence_first"):
            query, key, value = (self._merged(b, each) for each in (query, key, value))
        if draws.chance(0.5):
            scores = b.divide(b.matmul(query, b.move_axis(key, -1, -2)), math.sqrt(self.size))
        else:
            scores = b.matmul(b.multiply(query, self.size**-0.5), key, transpose_b=True)
        if mask is not None:
            whole, penalty = b.reshape(scores, (*shape[:3], key.shape[-2])), draws.pick(-1e4, -math.inf, -3.4e38)
            if mask.dtype != "bool":
                whole = b.add(whole, mask)
            elif self.form == "filled":
                whole = b.where(b.logical_not(mask), penalty, whole)
            else:
                whole = b.add(whole, b.where(mask, 0.0, penalty))
            scores = b.reshape(whole, scores.shape)
        return b.reshape(b.matmul(b.softmax(scores), value), shape)

    def _merged(self, b, x):
        if self.form == "merged_batch":
            return b.flatten(x, 0, 1)
        return b.transpose(b.flatten(b.transpose(x, (2, 0, 1, 3)), 1, 2), (1, 0, 2))


def _rotated(b, x, is_interleaved):
    half = x.shape[3] // 2
    angles = b.multiply(
        b.unsqueeze(b.iota(x.shape[2], "float32"), 1), np.float32(1e4) ** -np.linspace(0, 1, half, dtype="f")
    )
    cos, sin = b.unary("cos", angles), b.unary("sin", angles)
    u, v = (b.slice(x, 3, start, step=2) for start in (0, 1)) if is_interleaved else b.split(x, [half] * 2, 3)
    pair = b.subtract(b.multiply(u, cos), b.multiply(v, sin)), b.add(b.multiply(u, sin), b.multiply(v, cos))
    return b.flatten(b.concat([b.unsqueeze(each, 4) for each in pair], 4), 3) if is_interleaved else b.concat(pair, 3)
