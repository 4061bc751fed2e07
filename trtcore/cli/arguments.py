"""The arguments that several commands take."""

from __future__ import annotations

import enum
from pathlib import Path
from typing import Annotated

import typer

import trtcore
from trtcore.api.conversion import PRECISIONS
from trtcore.storage.atomic import check_writable

Precision = enum.StrEnum("Precision", list(PRECISIONS))  # type: ignore[misc]
_SOURCE_HELP = (
    "A model file, or a graph or model that trtcore saved. Loading a .pt2 can run code, as torch.export.load does: "
    "use only files you trust."
)
Source = Annotated[Path, typer.Argument(help=_SOURCE_HELP)]
Model = Annotated[Path, typer.Argument(help="A model saved by `trtcore convert`.")]
InputFiles = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", help="NAME=FILE.npy, FILE.npy or FILE.npz; repeatable. Default: random values."),
]
InputSpecs = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", help="NAME:SHAPE[:DTYPE], as in x:1..8..32x3x224x224:float32; repeatable."),
]
EndAt = Annotated[
    list[str] | None,
    typer.Option("--end-at", help="An ONNX tensor, or a torch or Paddle layer, to end the model at; repeatable."),
]


def check_output(output: Path, read: Path) -> None:
    if output.exists() and read.exists() and output.samefile(read):
        raise trtcore.FileError(f"the output would overwrite {read}; name another file")
    check_writable(output)
