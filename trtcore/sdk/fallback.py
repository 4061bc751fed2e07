"""Runs a refused op in its framework, together with the earlier ones whose results the IR cannot hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore.errors import InputError, TrtcoreError
from trtcore.ir import Array, DType, TensorType, Value
from trtcore.sdk.tensors import TensorAdapter

# An opaque node has this type for a result that has none. It ties the ops that read the result to the node.
PLACEHOLDER = TensorType(DType.BOOL, ())
Run = Callable[..., Sequence[Any]]


@dataclass(frozen=True, eq=False)
class Absent:
    """Stands for a result that has no Value: its type is unknown, or one that the IR lacks.

    An op that reads it is refused for `reason`. That is empty if the op that made it is reported already.
    """

    reason: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Deferred(Absent):
    """An absent result that fallback can compute. Each op that reads it does so anew."""

    call: FrameworkCall
    index: int
    placeholder: Value


@dataclass(frozen=True)
class NumberOperand:
    """A dynamic size, or a condition on sizes, that travels as a 0-d tensor and reaches `run` as a Python number."""

    value: Value


class FrameworkCall:
    """The `call` of an opaque node whose operands are `inputs`, then `placeholders`."""

    def __init__(
        self,
        op: str,
        framework: str,
        run: Run,
        operands: Sequence[Any],
        types: Sequence[TensorType | None],
        adapter: TensorAdapter | None,
    ) -> None:
        self._op, self._framework, self._run = op, framework, run
        self._operands, self._types, self._adapter = tuple(operands), tuple(types), adapter
        leaves = [each.value if isinstance(each, NumberOperand) else each for each in leaves_of(operands)]
        earlier = [each for each in leaves if isinstance(each, Deferred)]
        own = [each for each in leaves if isinstance(each, Value)]
        inherited = dict.fromkeys(value for each in earlier for value in each.call.inputs if value not in own)
        self.inputs: list[Value] = [*own, *inherited]
        self.placeholders = list(dict.fromkeys(each.placeholder for each in earlier))

    def __call__(self, *tensors: Any) -> list[Any]:
        if not any(self._types):
            return [np.zeros((), bool) for _ in self._types]
        results = self._results(dict(zip(self.inputs, tensors, strict=False)))
        wants_arrays = all(isinstance(each, np.ndarray | np.generic) for each in tensors)
        return [self._checked(result, type_, wants_arrays) for result, type_ in zip(results, self._types, strict=True)]

    def _results(self, known: dict[Any, Any]) -> Sequence[Any]:
        """`known` has a tensor for each input, and gains the results of each call that is made."""
        if self in known:
            return list(known[self])
        try:
            operands = map_leaves(lambda each: self._operand(each, known), self._operands)
            known[self] = results = list(self._run(*operands))
        except Exception as error:
            if self._adapter is not None or isinstance(error, TrtcoreError):
                raise
            raise InputError(f"{self._framework} could not run {self._op}: {error}") from error
        if len(results) != len(self._types):
            raise InputError(f"{self._op} gave {len(results)} results, and its model declares {len(self._types)}")
        return results

    def _operand(self, operand: Any, known: dict[Any, Any]) -> Any:
        if isinstance(operand, Deferred):
            return operand.call._results(known)[operand.index]
        if isinstance(operand, NumberOperand):
            return known[operand.value].item()
        if not isinstance(operand, Value):
            return operand
        return known[operand] if self._adapter is not None else _host_copy(known[operand])

    def _checked(self, result: Any, type_: TensorType | None, wants_array: bool) -> Any:
        if type_ is None:
            return np.zeros((), bool)
        if self._adapter is not None:
            return self._adapter.to_numpy(result) if wants_array else result
        array = np.asarray(result)
        if array.dtype != type_.dtype.numpy:
            raise InputError(f"{self._op} gave {array.dtype}, and its model declares {type_.dtype}")
        return array


def leaves_of(item: Any) -> Iterator[Any]:
    """What is in nested tuples, lists and dicts."""
    if isinstance(item, tuple | list | dict):
        for each in item.values() if isinstance(item, dict) else item:
            yield from leaves_of(each)
    else:
        yield item


def map_leaves(function: Callable[[Any], Any], item: Any) -> Any:
    if isinstance(item, dict):
        return {key: map_leaves(function, each) for key, each in item.items()}
    if not isinstance(item, tuple | list):
        return function(item)
    entries = [map_leaves(function, each) for each in item]
    return entries if isinstance(item, list) else getattr(item, "_make", tuple)(entries)


def _host_copy(tensor: Any) -> Array:
    """A copy, so that no op can write into a weight or the caller's tensor."""
    return np.asarray(tensor.cpu() if hasattr(tensor, "cpu") else tensor).copy()
