"""Makes a named tuple or a dataclass that has given fields."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any


def record_of(cls: type, entries: Mapping[Any, Any]) -> Any:
    """The entries are what a dataclass had after its `__post_init__`, which must not change them a second time."""
    if not dataclasses.is_dataclass(cls) or issubclass(cls, Mapping):  # such a mapping fills itself from its fields
        return cls(**entries)
    try:  # for the attributes that are no fields
        record = cls(**{each.name: entries[each.name] for each in dataclasses.fields(cls) if each.init})
    except Exception:  # it takes other arguments than its fields
        record = object.__new__(cls)
    for name, item in entries.items():
        object.__setattr__(record, name, item)
    return record
