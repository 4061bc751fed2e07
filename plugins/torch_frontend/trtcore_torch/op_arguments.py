"""An op's arguments, as its converter takes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

# They say where a tensor lives, which does not change its values.
_PLACEMENT_ARGUMENTS = {"device", "layout", "pin_memory", "memory_format", "non_blocking"}


def full_arguments(
    op: Any, given: Sequence[Any], named: Mapping[str, Any], example: Any = None
) -> tuple[list[Any], dict[str, Any]]:
    """With the schema's defaults, and the dtype of the `example` result where torch would choose it."""
    args, kwargs = list(given), dict(named)
    schema = getattr(op, "_schema", None)
    for position, parameter in enumerate(schema.arguments if schema else ()):
        if parameter.kwarg_only:
            kwargs.setdefault(parameter.name, parameter.default_value)
        elif position >= len(args):
            args.append(kwargs.pop(parameter.name, parameter.default_value))
    if kwargs.get("dtype", ...) is None or isinstance(kwargs.get("dtype"), int):
        kwargs["dtype"] = getattr(example, "dtype", None)
    return args, {name: value for name, value in kwargs.items() if name not in _PLACEMENT_ARGUMENTS}
