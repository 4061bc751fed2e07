"""What calibration measured, as a file."""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtcore.errors import ConversionError, FileError
from trtcore.passes.precision.ranges import Ranges
from trtcore.storage.atomic import replacing

_FORMAT, _VERSION = "trtcore-scales", 1
_KEYS = ("format", "version", "spared", "cut_offs", "largest")
_LARGEST_FLOAT32 = 3.4e38


@dataclass(frozen=True)
class Scales(Ranges):
    """`compile` takes it as `calibration=`, in place of the data."""

    def __post_init__(self) -> None:
        for numbers, least in ((self.largest, 0), (self.cut_offs, math.ulp(0))):
            if not isinstance(numbers, Mapping):
                raise ConversionError(f"scales map names to numbers, and cannot be a {type(numbers).__name__}")
            for name, number in numbers.items():
                if (
                    not isinstance(number, int | float)
                    or isinstance(number, bool)
                    or not least <= number <= _LARGEST_FLOAT32
                ):
                    raise ConversionError(f"the scale of {name!r} must be positive and finite, not {number!r}")
        if strangers := self.cut_offs.keys() - self.largest.keys():
            raise ConversionError(f"there is a cut-off for {min(strangers, key=str)!r}, which `largest` does not name")
        is_listed = isinstance(self.spared, tuple | list) and all(isinstance(name, str) for name in self.spared)
        if not is_listed or not self.cut_offs.keys() >= set(self.spared):
            raise ConversionError(f"`spared` must list names that have cut-offs, and is {self.spared!r}")
        object.__setattr__(self, "spared", tuple(self.spared))

    def save(self, path: str | os.PathLike[str]) -> None:
        contents = {"spared": self.spared, "cut_offs": {**self.cut_offs}, "largest": {**self.largest}}
        with replacing(Path(path)) as partial:
            partial.write_text(json.dumps({"format": _FORMAT, "version": _VERSION, **contents}, indent=1), "utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Scales:
        try:
            contents = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
            if (contents["format"], contents["version"]) != (_FORMAT, _VERSION):
                raise FileError(f"{path} has scales of another format or a newer version; calibrate again")
            if unknown := contents.keys() - _KEYS:
                raise ConversionError(f"{min(unknown)!r} is no key of scales; they are {', '.join(_KEYS)}")
            return cls(contents["largest"], contents["cut_offs"], contents.get("spared", ()))
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror or error}") from error
        except json.JSONDecodeError as error:
            raise FileError(f"{path} is not a file of scales, since its JSON is broken: {error}") from error
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise FileError(f"{path} is not a file of scales; write one with model.scales.save") from error
        except ConversionError as error:
            raise FileError(f"in {path}, {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ConversionError(f"{key!r} is given {count} times")
    return dict(pairs)
