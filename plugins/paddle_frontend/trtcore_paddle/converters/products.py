"""Matrix products."""

from __future__ import annotations

import string

from trtcore.sdk import Builder, UnsupportedFormError, Value, product
from trtcore_paddle.converters.common import register

Labelled = tuple[Value, str]  # a tensor, and a letter for each axis


@register("matmul bmm")
def matmul(b: Builder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    return b.matmul(x, y, transpose_x, transpose_y)


@register("einsum")
def einsum(b: Builder, tensors: list[Value], *, equation: str) -> Value:
    inputs, _, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    hidden = [tensor.rank - len(term.replace("...", "")) for tensor, term in zip(tensors, terms, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(hidden)]
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    output = output.replace("...", spare)
    if "->" not in equation or len(set(output)) < len(output):
        raise UnsupportedFormError(f"the equation {equation} must name each axis of its result once")
    operands = [_without_repeats(b, *each) for each in zip(tensors, terms, strict=True)]
    result = operands[0]
    for index, operand in enumerate(operands[1:], 2):
        result = _contracted(b, result, operand, output + "".join(terms[index:]))
    return _arranged(b, result, output)


def _without_repeats(b: Builder, x: Value, letters: str) -> Labelled:
    distinct = "".join(dict.fromkeys(letters))
    if distinct == letters:
        return x, letters
    trailing = {letter: [1] * (len(distinct) - 1 - place) for place, letter in enumerate(distinct)}
    return b.index(
        x, [b.reshape(b.iota(size), (size, *trailing[each])) for size, each in zip(x.shape, letters, strict=True)]
    ), distinct


def _arranged(b: Builder, operand: Labelled, wanted: str) -> Value:
    """Summed over the axes that are not wanted, with the others in order."""
    x, letters = operand
    kept = [letter for letter in letters if letter in wanted]
    summed = b.reduce("sum", x, [axis for axis, letter in enumerate(letters) if letter not in wanted])
    return b.transpose(summed, map(kept.index, wanted))


def _contracted(b: Builder, left: Labelled, right: Labelled, needed: str) -> Labelled:
    def letters(own: str, other: str, is_shared: bool, is_needed: bool) -> str:
        return "".join(each for each in own if (each in other, each in needed) == (is_shared, is_needed))

    batch, inner = (letters(left[1], right[1], True, is_needed) for is_needed in (True, False))
    rows, columns = letters(left[1], right[1], False, True), letters(right[1], left[1], False, True)
    x, y, count = _arranged(b, left, batch + rows + inner), _arranged(b, right, batch + columns + inner), len(batch)
    row_sizes, column_sizes = x.shape[count : count + len(rows)], y.shape[count : count + len(columns)]
    x, y = (
        b.reshape(each, (*each.shape[:count], product(sizes), product(each.shape[count + len(sizes) :])))
        for each, sizes in ((x, row_sizes), (y, column_sizes))
    )
    result = b.matmul(x, y, transpose_b=True)
    return b.reshape(result, (*result.shape[:count], *row_sizes, *column_sizes)), batch + rows + columns
