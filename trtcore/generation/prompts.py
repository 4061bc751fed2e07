"""The rows that a call starts from."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore.errors import InputError
from trtcore.generation.limits import Limits
from trtcore.ir import Array
from trtcore.runtime.tensors import on_host


@dataclass(frozen=True)
class Prompt:
    """The decoder's tokens and their mask, [rows, length], and an encoder's input. Only text has a `source_mask`."""

    tokens: Array
    mask: Array
    source: Array | None = None
    source_mask: Array | None = None

    @classmethod
    def checked(
        cls, limits: Limits, tokens: Any, mask: Any, source: Any = None, source_mask: Any = None, copies: int = 1
    ) -> Prompt:
        """From the caller's tensors, with each row so many times. A mask of None hides nothing."""
        tokens = token_array(tokens, "the prompt", limits.vocabulary)
        if len(tokens) * copies > limits.batch:
            raise InputError(
                f"the call has {len(tokens) * copies} rows, beams and returned sequences included, and the generator "
                f"was compiled with max_batch={limits.batch}"
            )
        if tokens.shape[1] > limits.length:
            raise too_long(f"the prompt has {tokens.shape[1]} tokens", limits.length)
        mask, rows = _mask_for(tokens, mask), np.arange(len(tokens)).repeat(copies)
        if limits.source is None:
            return cls(tokens, mask)._of_rows(rows)
        if limits.source_is_text:
            source = token_array(source, "the encoder's input", limits.source_vocabulary)
            if source.shape[1] > limits.source[0]:
                raise too_long(f"the encoder's input has {source.shape[1]} tokens", limits.source[0])
        elif (source := array_of(source, "the encoder's input")).shape[1:] != limits.source:
            raise InputError(f"the encoder takes [rows, {str(limits.source)[1:-1]}], not {list(source.shape)}")
        if len(source) != len(tokens):
            raise InputError(f"the encoder's input has {len(source)} rows, and the decoder's {len(tokens)}")
        return cls(tokens, mask, source, _mask_for(source, source_mask) if limits.source_is_text else None)._of_rows(
            rows
        )

    @functools.cached_property
    def positions(self) -> Array:
        """Padding has no position."""
        return np.where(self.mask, self.mask.cumsum(1) - 1, 0)

    def filled_to(self, count: int) -> Prompt:
        """With copies of its last row."""
        return self._of_rows(np.minimum(np.arange(count), len(self.tokens) - 1))

    def parents_in(self, earlier: Prompt) -> list[int] | None:
        """For each row, one of `earlier` that it continues. None, unless all have one."""
        count, known = earlier.tokens.shape
        if count != len(self.tokens) or known >= self.tokens.shape[1]:
            return None
        if not all(map(_is_same, (self.source, self.source_mask), (earlier.source, earlier.source_mask))):
            return None
        fits = (self.tokens[:, None, :known] == earlier.tokens) & (self.mask[:, None, :known] == earlier.mask)
        parents = []
        for row, found in enumerate(fits.all(2)):
            others = sorted(np.flatnonzero(found).tolist(), key=row.__ne__)
            if (parent := next((each for each in others if self._shares_source(row, each)), None)) is None:
                return None
            parents.append(parent)
        return parents

    def _of_rows(self, rows: Array) -> Prompt:
        if len(rows) == len(self.tokens):
            return self
        source, source_mask = (None if each is None else each[rows] for each in (self.source, self.source_mask))
        return Prompt(self.tokens[rows], self.mask[rows], source, source_mask)

    def _shares_source(self, row: int, other: int) -> bool:
        return row == other or all(x is None or _is_same(x[row], x[other]) for x in (self.source, self.source_mask))


def too_long(what: str, limit: int) -> InputError:
    return InputError(f"{what}, and the generator holds {limit}; shorten it, or compile with a larger max_length")


def array_of(tensor: Any, name: str) -> Array:
    """A copy, since the decoder may keep it."""
    try:
        return np.array(tensor if isinstance(tensor, list | tuple) else on_host(tensor, name))
    except ValueError:
        raise InputError(f"the rows of {name} must have one length; pad them") from None


def token_array(tensor: Any, name: str, vocabulary: int) -> Array:
    tokens = array_of(tensor, name)
    if tokens.ndim != 2 or not tokens.size or tokens.dtype.kind not in "iu":
        raise InputError(f"{name} must be integers of [rows, tokens], not {tokens.dtype}{list(tokens.shape)}")
    if (outside := tokens[(tokens < 0) | (tokens >= vocabulary)]).size:
        raise InputError(f"{name} has the token {outside[0]}, and the model's vocabulary has {vocabulary}")
    return tokens.astype(np.int64, copy=False)


def _mask_for(tokens: Array, tensor: Any) -> Array:
    if tensor is None:
        return np.ones(tokens.shape, bool)
    if (mask := array_of(tensor, "the attention mask")).shape != tokens.shape:
        raise InputError(f"the attention mask is {list(mask.shape)}, and its tokens are {list(tokens.shape)}")
    return mask.astype(bool)


def _is_same(first: Array | None, second: Array | None) -> bool:
    return first is second or (first is not None and second is not None and np.array_equal(first, second))
