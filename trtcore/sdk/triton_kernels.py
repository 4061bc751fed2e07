"""Compiles a Triton kernel ahead of time, into a launch that needs only the driver. Triton is imported on first use."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtcore.builder import Builder
from trtcore.builder.kernels import Buffer, KernelLaunch, Output, Temporary
from trtcore.errors import MissingDependencyError, UnsupportedFormError
from trtcore.ir import DType, Size, SymbolicSize, Value, bounds, product, provably_equal
from trtcore.ir.launches import Launch
from trtcore.sdk.kernel_code import KernelCode, buffers_among, checked_launch
from trtcore.sdk.kernel_parameters import Entry, Parameter, entry_in_ptx
from trtcore.sdk.kernel_targets import target_architectures
from trtcore.sdk.memory import Memory, Pointer, stored_contents, stored_type, tensor_in
from trtcore.sdk.triton_writes import written_parameters
from trtcore.target.architectures import ADA, AMPERE

_OLDEST_PTX = 80  # that of CUDA 12.0, since a driver refuses PTX that is newer than itself
_SHARED_BYTES_EVERYWHERE = 99 << 10  # what a block can have on every GPU from Ampere on
_DIVISOR = 16  # Triton vectorises by it, and every buffer starts at a multiple of it
_UNTYPED = {DType.BOOL: "u1", DType.BFLOAT16: "bf16"}


def triton_kernel(
    b: Builder, function: Any, arguments: Mapping[str, Any], grids: Sequence[Sequence[Size]]
) -> dict[Memory, Value]:
    """Launch a `triton.jit` function, or a `triton.autotune` of one. Gives the new tensor in each written memory.

    `arguments` has by name a number, a size, a constexpr, an option such as `num_warps`, or for a pointer a `Memory`
    or an address in one. `grids` has a grid for each autotune configuration, or else one.
    """
    jit, configurations = _unwrapped(function)
    if len(grids) != len(configurations):
        raise UnsupportedFormError(f"{jit.__name__} needs {len(configurations)} grids, and has {len(grids)}")
    pointed = {name: each.at(0) if isinstance(each, Memory) else each for name, each in arguments.items()}
    chosen, builds = _first_that_fits(jit, pointed, configurations)
    memories = {name: each.memory for name, each in builds[0].passed.items() if isinstance(each, Pointer)}
    written = {memories[name] for name in builds[0].written() if name in memories}
    if not written:
        raise UnsupportedFormError(f"the Triton kernel {jit.__name__} writes no tensor")
    buffers = {each: _buffer(b, each, each in written) for each in dict.fromkeys(memories.values())}
    outputs = {memory: each for memory, each in buffers.items() if isinstance(each, Output)}
    reason = "the model's own Triton kernel"
    reason += f", in configuration {chosen + 1} of {len(configurations)}" * (len(configurations) > 1)
    results = b.kernel(jit.__name__, [_launch(builds, buffers, grids[chosen])], [*outputs.values()], reason=reason)
    return {memory: tensor_in(b, memory, each) for memory, each in zip(outputs, results, strict=True)}


def _buffer(b: Builder, memory: Memory, is_written: bool) -> Buffer:
    if memory.is_blank:
        return Output(stored_type(memory))
    contents = stored_contents(b, memory)
    return Output(contents.type, contents) if is_written else contents


@dataclass(frozen=True)
class _Build:
    """The kernel for one architecture. `passed` has the arguments that are not compiled into it, in order."""

    architecture: int
    is_portable: bool
    compiled: Any
    passed: dict[str, Any]

    def written(self) -> list[str]:
        flags = written_parameters(self.compiled.asm["ttir"])
        if flags is None or len(flags) != len(self.passed):
            return list(self.passed)
        return [name for name, flag in zip(self.passed, flags, strict=True) if flag]


def _triton() -> Any:
    try:
        return importlib.import_module("triton")
    except ImportError as error:
        raise MissingDependencyError(f"compiling a Triton kernel needs triton: {error}") from error


def _unwrapped(function: Any) -> tuple[Any, list[dict[str, Any]]]:
    """The `triton.jit` function, and the constexprs and options of each configuration."""
    runtime, configurations = _triton().runtime, [dict[str, Any]()]
    if isinstance(function, runtime.Autotuner):
        if function.user_defined_pre_hook or any(each.pre_hook for each in function.configs):
            raise UnsupportedFormError("its autotune has a pre_hook, which is Python that a saved model cannot run")
        function, configurations = function.fn, [each.all_kwargs() for each in function.configs]
    if not isinstance(function, runtime.JITFunction):
        raise UnsupportedFormError(
            f"only triton.jit and triton.autotune can be compiled, not {type(function).__name__}"
        )
    return function, configurations


def _first_that_fits(
    jit: Any, arguments: Mapping[str, Any], configurations: Sequence[Mapping[str, Any]]
) -> tuple[int, list[_Build]]:
    """The first configuration whose shared memory every GPU has; or else the one that needs the least."""
    found, refusals = [], []
    for number, configuration in enumerate(configurations):
        try:
            builds = _builds(jit, {**arguments, **configuration})
        except UnsupportedFormError as refusal:
            refusals.append(refusal)
            continue
        if (shared := max(each.compiled.metadata.shared for each in builds)) <= _SHARED_BYTES_EVERYWHERE:
            return number, builds
        found.append((shared, number, builds))
    if not found:
        raise refusals[0]
    return min(found, key=lambda each: each[0])[1:]


def _builds(jit: Any, settings: Mapping[str, Any]) -> list[_Build]:
    """PTX for the oldest architecture that takes the kernel, since later ones run that; then each target's cubin."""
    targets, refusals = target_architectures(), []
    natives = [_build(jit, settings, each, is_portable=False) for each in targets]
    for architecture in (each for each in (AMPERE, ADA) if not targets or each <= max(targets)):
        try:
            return [_build(jit, settings, architecture, is_portable=True), *natives]
        except UnsupportedFormError as refusal:
            refusals.append(refusal)
    if not natives:
        raise refusals[0]
    return natives


def _build(jit: Any, settings: Mapping[str, Any], architecture: int, is_portable: bool) -> _Build:
    triton, name = _triton(), jit.__name__
    signature, constants, divisible, passed = {}, {}, {}, {}
    for place, parameter in enumerate(jit.params):
        if parameter.name not in settings and not parameter.has_default:
            raise UnsupportedFormError(f"the Triton kernel {name} is given no {parameter.name}")
        given = settings.get(parameter.name, parameter.default)
        signature[parameter.name] = kind = _type_of(parameter, given, name)
        if kind == "constexpr":
            constants[parameter.name] = given
            continue
        passed[parameter.name] = float(given) if kind.startswith("fp") else given
        if _is_divisible(parameter, given, kind):
            divisible[place,] = [["tt.divisibility", _DIVISOR]]
    options = {key: each for key, each in settings.items() if key not in signature or key.startswith("num_")}
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    if (
        unknown := options.keys()
        - signature.keys()
        - vars(triton.compiler.make_backend(target).parse_options({})).keys()
    ):
        raise UnsupportedFormError(f"the Triton kernel {name} has no parameter or option {min(unknown)}")
    try:
        source = triton.compiler.ASTSource(jit, signature, constants, divisible)
        compiled = triton.compile(source, target, options | {"ptx_version": _OLDEST_PTX} if is_portable else options)
    except Exception as error:  # Triton raises many kinds
        detail = f"{error} {error.__cause__ or ''}".strip()
        raise UnsupportedFormError(f"Triton cannot compile {name} for sm{architecture}: {detail}") from error
    for option, plain in ("num_ctas", 1), ("launch_cooperative_grid", False), ("profile_scratch_size", 0):
        if getattr(compiled.metadata, option, plain) != plain:
            raise UnsupportedFormError(f"the Triton kernel {name} sets {option}, which needs Triton's own launcher")
    return _Build(architecture, is_portable, compiled, passed)


def _type_of(parameter: Any, given: Any, kernel: str) -> str:
    """As Triton names it. A size is 64 bits wide if any part of its range needs that."""
    what = f"the argument {parameter.name} of the Triton kernel {kernel}"
    if parameter.is_constexpr or given is None:
        if isinstance(given, SymbolicSize | Value | Pointer):
            raise UnsupportedFormError(f"{what} is a constexpr, and so must be known at conversion")
        return "constexpr"
    if isinstance(given, Value):
        raise UnsupportedFormError(f"{what} is a number from data, or a float computed from dynamic sizes")
    if isinstance(given, Pointer):
        dtype: DType = given.memory.tensor.dtype
        prefix = "fp" if dtype.is_float else dtype.value[0]
        return ("*k" if parameter.is_const else "*") + _UNTYPED.get(dtype, f"{prefix}{8 * dtype.itemsize}")
    if not isinstance(given, int | float | SymbolicSize):
        raise UnsupportedFormError(f"{what} is a {type(given).__name__}, and must be a tensor, a number or a constexpr")
    if declared := str(parameter.annotation_type):
        if declared[0] not in ("f" if isinstance(given, float) else "iu" if isinstance(given, SymbolicSize) else "iuf"):
            raise UnsupportedFormError(f"{what} is declared as {declared}, and cannot be passed {given}")
        return declared
    if isinstance(given, bool | float):
        return "u1" if isinstance(given, bool) else "fp32"
    if isinstance(given, int) and given == 1 and not parameter.do_not_specialize:
        return "constexpr"
    low, high = bounds(given)
    return "i32" if low >= -(2**31) and high < 2**31 else "i64"


def _is_divisible(parameter: Any, given: Any, kind: str) -> bool:
    """Over the whole range of a size."""
    if parameter.do_not_specialize or parameter.do_not_specialize_on_alignment or kind == "u1":
        return False
    number = _offset_bytes(given) if isinstance(given, Pointer) else given
    return kind[0] in "*iu" and provably_equal(number % _DIVISOR, 0)


def _offset_bytes(pointer: Pointer) -> Size:
    return pointer.offset * pointer.memory.tensor.dtype.itemsize


def _launch(builds: Sequence[_Build], buffers: Mapping[Memory, Buffer], grid: Sequence[Size]) -> KernelLaunch:
    sizes = [getattr(each.compiled.metadata, "global_scratch_size", 0) for each in builds]
    scratch = Temporary(product(grid) * max(sizes)) if any(sizes) else None
    listed = buffers_among([*buffers.values(), scratch])

    def launch(build: _Build) -> Launch:
        asm, metadata = build.compiled.asm, build.compiled.metadata
        language: Any = "ptx" if build.is_portable else "cubin"
        arguments = [buffers[x.memory] if isinstance(x, Pointer) else x for x in build.passed.values()]
        # Only their sizes are telling: PTX may declare a float as plain bits.
        parameters = tuple(Parameter(each.bytes) for each in entry_in_ptx(asm["ptx"], metadata.name).parameters)
        # Triton appends pointers of its own: to global scratch memory, and then to the profiler's.
        hidden = [scratch, None][: len(parameters) - len(arguments)]
        code, threads = KernelCode(asm[language], metadata.name, language), 32 * metadata.num_warps
        made = checked_launch(code, Entry(parameters), [*arguments, *hidden], listed, grid, threads, metadata.shared)
        moved = (
            dataclasses.replace(each, offset=_offset_bytes(given)) if isinstance(given, Pointer) else each
            for each, given in zip(made.arguments, [*build.passed.values(), *hidden], strict=True)
        )
        return dataclasses.replace(made, arguments=tuple(moved))

    natives = tuple((each.architecture, launch(each)) for each in builds[1:])
    oldest = min(each.architecture for each in builds)
    return KernelLaunch(dataclasses.replace(launch(builds[0]), natives=natives), listed, oldest)
