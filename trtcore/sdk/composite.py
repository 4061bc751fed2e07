"""How a plugin declares an IR op."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

from trtcore.ir import Op, Value


class CompositeOp(Op):
    """An op that stays whole for the evaluator, the cost model and plugins' passes, and is then decomposed.

    Make it a frozen dataclass with a `name` of its own, and give it `infer`, `evaluate`, `cost` and `decompose`.
    """

    @abc.abstractmethod
    def decompose(self, *args: Any, **kwargs: Any) -> Value | Sequence[Value]:
        """`decompose(builder, *operands)`: the same results from other ops."""
