"""Einstein summation, as matmuls."""

from __future__ import annotations

import string

from trtcore.builder.control import Control
from trtcore.builder.core import Operand
from trtcore.errors import GraphError
from trtcore.ir import Value, product

Labelled = tuple[Value, str]  # a tensor, and a letter for each axis


class Contraction(Control):
    def einsum(self, equation: str, *operands: Operand) -> Value:
        """NumPy's `einsum`. The operands are multiplied from left to right."""
        tensors = self.promote(*operands)
        inputs, arrow, output = equation.replace(" ", "").partition("->")
        terms = inputs.split(",")
        if not arrow:
            output = "..." + "".join(sorted(each for each in inputs if each.isalpha() and inputs.count(each) == 1))
        hidden = [tensor.rank - len(term.replace("...", "")) for tensor, term in zip(tensors, terms, strict=False)]
        spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(hidden)]
        terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=False)]
        output = output.replace("...", spare)
        fits = inputs.count(",") + 1 == len(tensors) and [len(term) for term in terms] == [x.rank for x in tensors]
        if not fits or len(set(output) & set("".join(terms))) < len(output):
            raise GraphError(f"the equation {equation} does not fit operands of ranks {[x.rank for x in tensors]}")
        result, *others = (_without_repeats(self, *each) for each in zip(tensors, terms, strict=True))
        for index, operand in enumerate(others, 2):
            result = _contracted(self, result, operand, output + "".join(terms[index:]))
        return _arranged(self, result, output)


def _without_repeats(b: Control, x: Value, letters: str) -> Labelled:
    distinct = "".join(dict.fromkeys(letters))
    if distinct == letters:
        return x, letters
    trailing = {letter: [1] * (len(distinct) - 1 - place) for place, letter in enumerate(distinct)}
    return b.index(
        x, [b.reshape(b.iota(size), (size, *trailing[each])) for size, each in zip(x.shape, letters, strict=True)]
    ), distinct


def _arranged(b: Control, operand: Labelled, wanted: str) -> Value:
    """Summed over the axes that are not wanted, with the others in order."""
    x, letters = operand
    kept = [letter for letter in letters if letter in wanted]
    summed = b.reduce("sum", x, [axis for axis, letter in enumerate(letters) if letter not in wanted])
    return b.transpose(summed, map(kept.index, wanted))


def _contracted(b: Control, left: Labelled, right: Labelled, needed: str) -> Labelled:
    def letters(own: str, other: str, is_shared: bool, is_needed: bool) -> str:
        return "".join(each for each in own if (each in other, each in needed) == (is_shared, is_needed))

    batch, inner = (letters(left[1], right[1], True, is_needed) for is_needed in (True, False))
    rows, columns = letters(left[1], right[1], False, True), letters(right[1], left[1], False, True)
    x, y, count = _arranged(b, left, batch + rows + inner), _arranged(b, right, batch + columns + inner), len(batch)
    x, y = _stretched(b, x, y, len(inner)), _stretched(b, y, x, len(inner))
    row_sizes, column_sizes = x.shape[count : count + len(rows)], y.shape[count : count + len(columns)]
    x, y = (
        b.reshape(each, (*each.shape[:count], product(sizes), product(each.shape[count + len(sizes) :])))
        for each, sizes in ((x, row_sizes), (y, column_sizes))
    )
    result = b.matmul(x, y, transpose_b=True)
    return b.reshape(result, (*result.shape[:count], *row_sizes, *column_sizes)), batch + rows + columns


def _stretched(b: Control, x: Value, other: Value, count: int) -> Value:
    """The last `count` axes are summed over, and a size of 1 among them broadcasts too."""
    pairs = zip(x.shape[x.rank - count :], other.shape[other.rank - count :], strict=True)
    return b.broadcast_to(x, (*x.shape[: x.rank - count], *(theirs if own == 1 else own for own, theirs in pairs)))
