"""A conformance case as a frontend sees it, and the frontend's part in running one."""

from __future__ import annotations

import abc
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore.errors import ConversionError, TrtcoreError
from trtcore.ir import Array, Dim, DType
from trtcore.sdk.frontend import Frontend


class NotExpressibleError(TrtcoreError):
    """The framework has no way to write a case. The message says why."""


@dataclass(frozen=True)
class CaseInput:
    name: str
    shape: tuple[int | Dim, ...]
    dtype: DType


@dataclass(frozen=True, eq=False)
class Case:
    """One neutral op, applied to operands that are inputs of the model or constants in it."""

    name: str
    op: str
    operands: tuple[CaseInput | Array, ...]
    attributes: Mapping[str, Any]

    @property
    def inputs(self) -> list[CaseInput]:
        """The model's positional arguments."""
        return [operand for operand in self.operands if isinstance(operand, CaseInput)]

    @property
    def constants(self) -> list[Array]:
        return [operand for operand in self.operands if isinstance(operand, np.ndarray)]

    def arrange(self, inputs: Sequence[Any], constants: Sequence[Any]) -> list[Any]:
        """The operands in order, given what stands for each input and each constant."""
        remaining = {True: iter(inputs), False: iter(constants)}
        return [next(remaining[isinstance(operand, CaseInput)]) for operand in self.operands]


class CaseWriter(abc.ABC):
    """Writes the conformance cases as sources of one framework."""

    @abc.abstractmethod
    def write(self, case: Case) -> Any:
        """A source that takes `case.inputs` and gives the op's results in order, or a NotExpressibleError."""

    @abc.abstractmethod
    def write_unsupported(self) -> tuple[Any, str]:
        """A source on one float32 [2, 3] input that uses an op with no converter, and that op's name."""

    def confirming_result(self, frontend: Frontend, source: Any, inputs: Sequence[Any]) -> Any:
        """The framework's own result, which shows that a case is written right: by default, `frontend.run`'s."""
        return frontend.run(source, inputs, {})

    def snapshot(self, source: Any) -> object:
        """Something that compares equal for as long as the source is unchanged: by default, its pickle."""
        try:
            return pickle.dumps(source)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise ConversionError(
                f"the suite pickles a source to see that converting leaves it unchanged, and cannot ({error}); "
                f"give {type(self).__name__} a `snapshot` method"
            ) from error
