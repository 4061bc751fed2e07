"""What a kernel's code says of its parameters, and of the GPUs that it runs on."""

from __future__ import annotations

import dataclasses
import functools
import re
import struct
from dataclasses import dataclass
from typing import Literal

from trtcore.errors import BuildError, GraphError
from trtcore.ir import DType
from trtcore.target.nvrtc import ptx_of

_TYPED_POINTERS = {
    "float": DType.FLOAT32,
    "double": DType.FLOAT64,
    "int": DType.INT32,
    "long": DType.INT64,
    "long long": DType.INT64,
}
_INTEGERS = "bool", "char", "signed char", "unsigned char"
_INTEGERS_WITH_A_SIGN = "short", "int", "long", "long long"
_PARAMETER_INFO = 0x17  # EIATTR_KPARAM_INFO, among a kernel's attributes in a cubin
_SIZED_ATTRIBUTE = 4


@dataclass(frozen=True)
class Parameter:
    """`kind` is None where the code tells only the size. `dtype` is what a pointer points to, if that is known."""

    bytes: int
    kind: Literal["pointer", "integer", "float", "object"] | None = None
    dtype: DType | None = None


@dataclass(frozen=True)
class Entry:
    """A kernel's parameters, and the architecture that its code is for; 0 for any."""

    parameters: tuple[Parameter, ...]
    architecture: int = 0


def entry_in_ptx(ptx: str, function: str) -> Entry:
    text = re.sub(r"//[^\n]*|/\*.*?\*/", "", ptx, flags=re.DOTALL)
    entries = dict(re.findall(r"\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?", text))
    target = re.search(r"\.target\s+sm_(\d+)", text)
    if target is None:
        raise GraphError("the code is not PTX: it has no .target")
    if function not in entries:
        raise GraphError(f"the PTX has no kernel {function!r}, only {list(entries)}")
    return Entry(tuple(_declared(each) for each in entries[function].split(",") if each.strip()), int(target[1]))


def _declared(text: str) -> Parameter:
    if (found := re.search(r"\.([bsuf])(8|16|32|64)\b", text)) is None or "[" in text:
        return Parameter(0, "object")
    size = int(found[2]) // 8
    if ".ptr" in text or found[1] == "f":
        return Parameter(size, "pointer" if ".ptr" in text else "float")
    return Parameter(size, "integer" if found[1] == "s" or (found[1] == "u" and size < 8) else None)


@functools.lru_cache(128)
def entry_in_cuda(source: str, function: str, architecture: int) -> Entry:
    """PTX forgets what a pointer points to, so the compiler is made to write a number for each parameter's type."""
    known = {name: Parameter(0, "float") for name in ("float", "double")}
    integers = (*_INTEGERS, *(sign + name for name in _INTEGERS_WITH_A_SIGN for sign in ("", "unsigned ")))
    known |= {name: Parameter(0, "integer") for name in integers}
    for name, dtype in _TYPED_POINTERS.items():
        known |= dict.fromkeys((f"{name}*", f"const {name}*"), Parameter(0, "pointer", dtype))
    probe = [
        "template <class T> constexpr unsigned char trtcore_code = 1;",
        "template <class T> constexpr unsigned char trtcore_code<T*> = 2;",
        *(f"template <> constexpr unsigned char trtcore_code<{name}> = {i};" for i, name in enumerate(known, 3)),
        "template <class F> struct trtcore_codes;",
        "template <class... T> struct trtcore_codes<void(T...)> {",
        "  unsigned char codes[sizeof...(T) + 1] = {trtcore_code<T>..., 1}; };",
        f'extern "C" {{ __device__ trtcore_codes<decltype({function})> trtcore_parameters; }}',
    ]
    try:
        ptx = ptx_of("\n".join([source, *probe]), architecture)
    except BuildError:
        ptx = _without_probe(source, architecture)
    if not re.search(rf"\.entry\s+{function}\b", ptx):
        raise GraphError(f'the source has no kernel {function!r}; declare it extern "C" __global__')
    parameters = entry_in_ptx(ptx, function).parameters
    if (codes := re.search(r"trtcore_parameters\[\d+\] = \{([^}]*)\}", ptx)) is None:
        return Entry(parameters)
    kinds = [Parameter(0, "object"), Parameter(0, "pointer"), *known.values()]
    pairs = zip(parameters, map(int, codes[1].split(",")), strict=False)
    return Entry(tuple(dataclasses.replace(kinds[code - 1], bytes=each.bytes) for each, code in pairs))


def _without_probe(source: str, architecture: int) -> str:
    """Its errors are about the user's own lines."""
    try:
        return ptx_of(source, architecture)
    except BuildError as error:
        raise GraphError(str(error)) from None


def entry_in_cubin(cubin: bytes, function: str) -> Entry:
    try:
        sections = _sections(cubin)
        # From version 8 of the ABI, the architecture is the second byte of the flags.
        architecture = cubin[48 + (cubin[8] >= 8)]
        if (info := sections.get(f".nv.info.{function}")) is None:
            kernels = [name.removeprefix(".nv.info.") for name in sections if name.startswith(".nv.info.")]
            raise GraphError(f"the cubin has no kernel {function!r}, only {kernels}")
        sizes, place = {}, 0
        while place < len(info):
            form, attribute, length = struct.unpack_from("<BBH", info, place)
            if attribute == _PARAMETER_INFO:
                _, ordinal, _, flags = struct.unpack_from("<IHHI", info, place + 4)
                sizes[ordinal] = flags >> 18
            place += 4 + length * (form == _SIZED_ATTRIBUTE)
    except (struct.error, IndexError, ValueError):
        raise GraphError("the bytes are not a whole cubin; write one with nvcc --cubin") from None
    return Entry(tuple(Parameter(sizes[ordinal]) for ordinal in sorted(sizes)), architecture)


def _sections(elf: bytes) -> dict[str, bytes]:
    if not elf.startswith(b"\x7fELF\x02"):
        raise ValueError
    table, step, count, names_at = struct.unpack_from("<Q10xHHH", elf, 40)
    headers = [struct.unpack_from("<I20xQQ", elf, table + step * number) for number in range(count)]
    names = elf[headers[names_at][1] :]
    return {names[name : names.index(0, name)].decode(): elf[start : start + size] for name, start, size in headers}
