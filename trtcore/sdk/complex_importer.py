"""The importer of a frontend whose converters know complex tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trtcore.ir import Array, Graph, Tree, Value
from trtcore.ir.pairs import ComplexType
from trtcore.sdk.arguments import Arguments, flatten_tensors
from trtcore.sdk.complex_arithmetic import Complex, array_pairs
from trtcore.sdk.fallback import map_leaves
from trtcore.sdk.importer import Importer


class ComplexImporter(Importer):
    """Complex arguments, weights, state and results are a `Complex` here, and pairs in the graph."""

    def inputs(self, arguments: Arguments) -> list[Any]:
        dtypes = [each.dtype if isinstance(each.dtype, ComplexType) else None for each in arguments.tensors]
        tensors = [
            dataclasses.replace(each, shape=(*each.shape, 2), dtype=dtype.part, example=None) if dtype else each
            for each, dtype in zip(arguments.tensors, dtypes, strict=True)
        ]
        tree = arguments.tree.with_complex(iter(dtypes))
        values = super().inputs(dataclasses.replace(arguments, tree=tree, tensors=tensors))
        return [Complex.of_pairs(self.b, x) if dtype else x for x, dtype in zip(values, dtypes, strict=True)]

    def state(self, name: str, initial: Array) -> Any:
        if ComplexType.named(initial.dtype):
            return Complex.of_pairs(self.b, super().state(name, array_pairs(initial)))
        return super().state(name, initial)

    def weight(self, name: str, contents: Array, *, is_parameter: bool = True) -> Any:
        if ComplexType.named(contents.dtype):
            return Complex.of_pairs(self.b, self.b.weight(name, array_pairs(contents), is_parameter=is_parameter))
        return super().weight(name, contents, is_parameter=is_parameter)

    def in_pairs(self, item: Any) -> Any:
        """The item with pairs in place of each `Complex`. Lists, tuples and dicts are searched."""
        return map_leaves(lambda each: each.pairs(self.b) if isinstance(each, Complex) else each, item)

    def finish(
        self,
        outputs: Iterable[Any],
        result: Tree | None = None,
        *,
        updates: Mapping[Any, Any] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> Graph:
        listed = list(outputs)
        dtypes = [each.dtype if isinstance(each, Complex) else None for each in listed]
        values: list[Value] = [self.output(self.in_pairs(each)) for each in listed]
        result = result or flatten_tensors(values[0] if len(values) == 1 else values)[1]
        if len(list(result.leaf_paths())) == len(values):  # else the error follows
            result = result.with_complex(iter(dtypes))
        self.names = self.in_pairs(dict(self.names))
        new = {self.in_pairs(old): self.in_pairs(value) for old, value in (updates or {}).items()}
        return super().finish(values, result, updates=new, output_names=output_names)
