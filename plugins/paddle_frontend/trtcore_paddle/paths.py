"""Finds a saved program from a file, a prefix or a folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trtcore.sdk import FileError

_SUFFIXES = (".json", ".pdmodel")
OLDEST_PROGRAM = "__model__"  # as Paddle 1 names it


def program_files(path: Path) -> list[Path]:
    """The programs that `path` may mean. Where one is saved in both formats, its JSON."""
    if path.name == OLDEST_PROGRAM and path.is_file():
        return [path]
    if path.is_dir():
        prefixes = [
            each.with_suffix("") for suffix in (".pdiparams", ".pdmodel") for each in sorted(path.glob(f"*{suffix}"))
        ]
        prefixes = prefixes or [path / "inference", path / "model"]
    elif path.suffix in _SUFFIXES and path.is_file():
        return [path]
    else:
        prefixes = [path.with_suffix("") if path.suffix == ".pdiparams" else path]
    found = (
        [file for suffix in _SUFFIXES if (file := Path(f"{prefix}{suffix}")).is_file()]
        for prefix in dict.fromkeys(prefixes)
    )
    others = (sorted(path.glob(OLDEST_PROGRAM)) or sorted(path.glob("*.json"))) if path.is_dir() else []
    return [files[0] for files in found if files] or others


def program_file(path: Path) -> Path:
    files = program_files(path)
    if len(files) != 1:
        raise FileError(f"{path} holds {len(files)} programs ({', '.join(file.name for file in files)}); name one")
    return files[0]


def weight_files(program: Path, names: Sequence[str]) -> list[Path]:
    """One file that has all these parameters, or as Paddle 1 could save them, a file for each."""
    if program.name != OLDEST_PROGRAM:
        return [program.with_suffix(".pdiparams")]
    if joint := [file for name in ("__params__", "params") if (file := program.with_name(name)).is_file()]:
        return joint[:1]
    if outside := [name for name in names if Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name]:
        raise FileError(f"{program} names a parameter {outside[0]!r}, whose file would be outside its folder")
    return [program.parent / name for name in names]
