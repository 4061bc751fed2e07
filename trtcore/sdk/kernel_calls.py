"""Lets the evaluator run a source op in place of the kernel that it was converted to."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore import ops
from trtcore.builder.buffers import stored
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Array, Node, SymbolicSize, Value, resolve
from trtcore.sdk.fallback import Absent, Run, leaves_of, map_leaves
from trtcore.sdk.sizes import SizeCondition
from trtcore.sdk.tensors import TensorAdapter


@dataclass(frozen=True)
class SourceCall:
    """The `call` of a kernel node. `places` says which of the node's operands or results holds each of the op's."""

    node: Node
    run: Run
    operands: Sequence[Any]
    results: Sequence[Any]
    places: Mapping[Value, int]
    framework: str
    adapter: TensorAdapter | None
    dims: Mapping[str, int] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, run: Run, operands: Sequence[Any], results: Sequence[Any], framework: str, adapter: TensorAdapter | None
    ) -> SourceCall | None:
        """None unless the op is one kernel with no meaning, with only reshapes before and after it."""
        tensors = {each: stored(each) for each in results if isinstance(each, Value)}
        node = next((each.producer for each in tensors.values()), None)
        if node is None or not isinstance(node.op, ops.Kernel) or node.regions or node.op.call is not None:
            return None
        leaves, taken = list(leaves_of(operands)), list(map(stored, node.operands))
        read = {each: stored(each) for each in leaves if isinstance(each, Value)}
        if set(tensors.values()) != set(node.results) or any(isinstance(x, Absent | SizeCondition) for x in leaves):
            return None
        if not all(each in taken or ops.constant_of(each) is not None for each in read.values()):
            return None
        places = {x: taken.index(base) for x, base in read.items() if base in taken}
        places |= {y: node.results.index(base) for y, base in tensors.items()}
        return cls(node, run, operands, results, places, framework, adapter)

    def at(self, dims: Mapping[str, int]) -> SourceCall:
        return dataclasses.replace(self, dims={**dims, **self.dims})

    def __call__(self, *arrays: Array) -> list[Array]:
        def operand(each: Any) -> Any:
            if not isinstance(each, Value):
                return resolve(each, self.dims) if isinstance(each, SymbolicSize) else each
            array = arrays[self.places[each]] if each in self.places else ops.constant_of(stored(each))
            return np.array(array).reshape(each.type.shape_at(self.dims))  # a copy, which the op may write into

        try:
            computed = self.run(*map_leaves(operand, self.operands))
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise UnsupportedFormError(
                f"the kernel of {self.node.location.op} has no meaning in the IR, and {self.framework} cannot run "
                f"the op in its place here ({type(error).__name__}: {cause})"
            ) from error
        found = {self.places[y]: each for y, each in zip(self.results, computed, strict=True) if isinstance(y, Value)}
        as_array = np.asarray if self.adapter is None else self.adapter.to_numpy
        return [as_array(found[i]).reshape(y.type.shape_at(self.dims)) for i, y in enumerate(self.node.results)]
