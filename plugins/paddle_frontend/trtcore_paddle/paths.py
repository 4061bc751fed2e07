"""Finds a saved program from a file, a prefix or a folder."""

from __future__ import annotations

from pathlib import Path

from trtcore.sdk import FileError

_SUFFIXES = (".json", ".pdmodel")


def program_files(path: Path) -> list[Path]:
    """The programs that `path` may mean. Where one is saved in both formats, its JSON."""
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
    return [files[0] for files in found if files] or (sorted(path.glob("*.json")) if path.is_dir() else [])


def program_file(path: Path) -> Path:
    files = program_files(path)
    if len(files) != 1:
        raise FileError(f"{path} holds {len(files)} programs ({', '.join(file.name for file in files)}); name one")
    return files[0]
