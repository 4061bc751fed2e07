"""What is installed, and whether it works together."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

import numpy as np

import trtcore
from trtcore.builder import Builder
from trtcore.runtime.gpu import cuda
from trtcore.sdk.plugins import plugins
from trtcore.target import tensorrt_release

_FLAVOURS = ("tensorrt-rtx-cu12", "tensorrt-rtx-cu13")


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Literal["ok", "warning", "error"]
    detail: str


def examine() -> Iterator[Finding]:
    yield Finding("trtcore", "ok", f"{trtcore.__version__} on Python {platform.python_version()}")
    for frontend in plugins().frontends.values():
        missing = [name for name in frontend.requires if _version(name) is None]
        if missing:
            yield Finding(f"{frontend.name} frontend", "warning", f"needs {', '.join(missing)}, which is not installed")
        else:
            versions = "".join(f"{name} {_version(name)}; " for name in frontend.requires)
            yield Finding(f"{frontend.name} frontend", "ok", f"{versions}takes {frontend.sources}")
    for name, reason in plugins().failures.items():
        yield Finding(f"{name} plugin", "error", reason)
    if all(map(_version, _FLAVOURS)):
        yield Finding(
            "TensorRT", "warning", f"{' and '.join(_FLAVOURS)} overwrite each other; remove both, install one"
        )
    for index in range(cuda.gpu_count()):
        yield Finding(f"GPU {index}", "ok", str(cuda.gpu(index)))
    if not cuda.gpu_count():
        yield Finding("GPU", "warning", "none: engines can be built and saved, and only `reference` can run")
    yield from _try_an_engine()


def _try_an_engine() -> Iterator[Finding]:
    subject = "TensorRT"
    try:
        yield Finding(subject, "ok", tensorrt_release())
        subject, b = "build", Builder()
        model = trtcore.compile(b.finish(b.multiply(b.input("x", (4,)), 2)))
        yield Finding(subject, "ok", "a small engine builds")
        if cuda.gpu_count():
            subject, x = "run", np.arange(4, dtype=np.float32)
            is_right = np.array_equal(model(x), x * 2)
            yield Finding(subject, "ok" if is_right else "error", f"its result is {'right' if is_right else 'wrong'}")
    except trtcore.TrtcoreError as error:
        yield Finding(subject, "error", str(error))


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
