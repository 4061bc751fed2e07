"""A frontend's table of converters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from trtcore.builder import Builder
from trtcore.errors import UnsupportedFormError

Converter = Callable[..., Any]
ConverterT = TypeVar("ConverterT", bound=Converter)


class ConverterRegistry:
    """A converter is `convert(builder, *operands, **attributes)`. It refuses a node with UnsupportedFormError."""

    def __init__(self) -> None:
        self._converters: dict[str, tuple[Converter, inspect.Signature]] = {}

    def register(self, *op_names: str, replace: bool = False) -> Callable[[ConverterT], ConverterT]:
        def decorate(converter: ConverterT) -> ConverterT:
            if not replace and (taken := [name for name in op_names if name in self]):
                raise ValueError(f"{', '.join(taken)} already has a converter; pass replace=True to override it")
            self._converters.update(dict.fromkeys(op_names, (converter, inspect.signature(converter))))
            return converter

        return decorate

    def convert(self, op_name: str, builder: Builder, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run the op's converter. An argument that it does not declare is refused, never ignored."""
        if op_name not in self:
            raise UnsupportedFormError("no converter takes it")
        converter, signature = self._converters[op_name]
        try:
            signature.bind(builder, *args, **kwargs)
        except TypeError as error:
            raise UnsupportedFormError(f"its converter does not take this form ({error})") from None
        return converter(builder, *args, **kwargs)

    def __getitem__(self, op_name: str) -> Converter:
        return self._converters[op_name][0]

    def __contains__(self, op_name: object) -> bool:
        return op_name in self._converters

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._converters))
