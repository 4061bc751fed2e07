"""Compiles CUDA C++ with NVRTC, which needs no GPU."""

from __future__ import annotations

import functools

from trtcore.errors import BuildError
from trtcore.target.libraries import NVRTC, load_library

_MOST_CUBINS_KEPT = 512


def nvrtc_release() -> str:
    return "NVRTC {}.{}".format(*load_library(NVRTC).nvrtcVersion()[1:])


@functools.lru_cache(_MOST_CUBINS_KEPT)
def compile_cuda(source: str, architecture: int) -> bytes:
    """A cubin. PTX would be refused by any driver that is older than NVRTC."""
    return _compiled(source, architecture, "CUBIN")


def ptx_of(source: str, architecture: int) -> str:
    """To read, not to load."""
    return _compiled(source, architecture, "PTX").decode().rstrip("\0")


def _compiled(source: str, architecture: int, form: str) -> bytes:
    nvrtc = load_library(NVRTC)
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        options = [f"--gpu-architecture=sm_{architecture}".encode(), b"--std=c++17"]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            message = log.decode(errors="replace").rstrip("\0\n")
            raise BuildError(f"NVRTC could not compile a kernel for sm{architecture}:\n{message}")
        code = bytearray(getattr(nvrtc, f"nvrtcGet{form}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{form}")(program, code)
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
