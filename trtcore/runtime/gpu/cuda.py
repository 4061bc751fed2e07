"""The CUDA driver: devices, and the memory, streams and events that free themselves."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver

from trtcore.errors import ExecutionError
from trtcore.target import gpu_count as gpu_count

_SUCCESS = driver.CUresult.CUDA_SUCCESS
_NOT_CAPTURING = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a driver call, which gives (status, value)."""
    if result[0] != _SUCCESS:
        raise ExecutionError(f"CUDA failed with {result[0].name}")
    return result[1] if len(result) > 1 else None


def current_gpu() -> int:
    """The device of this thread's CUDA context, or else the first."""
    status, device = driver.cuCtxGetDevice()
    return int(device) if status == _SUCCESS else 0


def describe(index: int) -> str:
    """It makes no context."""
    name = checked(driver.cuDeviceGetName(256, _handle(index))).partition(b"\0")[0].decode()
    return f"{name} (compute capability {architecture(index) / 10:.1f})"


def architecture(index: int) -> int:
    """The compute capability as one number: 86 for 8.6."""
    kinds = (
        getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR")
    )
    major, minor = (int(checked(driver.cuDeviceGetAttribute(kind, _handle(index)))) for kind in kinds)
    return 10 * major + minor


def current_architecture() -> int | None:
    return architecture(current_gpu()) if gpu_count() else None


def gpu_count_if_started() -> int:
    """0 until something starts CUDA, which this does not: a process that has started it cannot fork workers."""
    try:
        status, count = driver.cuDeviceGetCount()
    except (RuntimeError, OSError):  # there is no driver
        return 0
    return int(count) if status == _SUCCESS else 0


def total_memory(index: int) -> int:
    return int(checked(driver.cuDeviceTotalMem(_handle(index))))


def _handle(index: int) -> Any:
    return checked(driver.cuDeviceGet(index))


def is_capturing(stream: int) -> bool:
    return bool(checked(driver.cuStreamIsCapturing(stream)) != _NOT_CAPTURING)


@contextlib.contextmanager
def beside_captures() -> Iterator[None]:
    """Allow allocating and waiting while another stream is being captured, which would otherwise ruin the capture."""
    outer = checked(driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        yield
    finally:
        driver.cuThreadExchangeStreamCaptureMode(outer)


class Gpu:
    """A device. `with gpu:` makes its primary context, which the frameworks share, this thread's."""

    def __init__(self, index: int) -> None:
        self.index = index
        checked(driver.cuInit(0))
        self._context = checked(driver.cuDevicePrimaryCtxRetain(_handle(index)))

    def __enter__(self) -> None:
        checked(driver.cuCtxPushCurrent(self._context))

    def __exit__(self, *exception: object) -> None:
        driver.cuCtxPopCurrent()

    def __str__(self) -> str:
        return describe(self.index)

    def release_with(self, owner: object, release: Callable[..., object], *arguments: Any) -> None:
        """Call `release(*arguments)` on this device when `owner` is dropped, or else at exit, newest first."""
        weakref.finalize(owner, self._release, release, *arguments)

    def _release(self, release: Callable[..., object], *arguments: Any) -> None:
        with self, beside_captures():
            release(*arguments)


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index)


class Memory:
    def __init__(self, device: Gpu, size: int) -> None:
        self.size = size
        with device:
            self.address = int(checked(driver.cuMemAlloc(max(size, 1))))
        device.release_with(self, driver.cuMemFree, self.address)


class PinnedMemory:
    def __init__(self, device: Gpu, size: int) -> None:
        with device:
            self.address = int(checked(driver.cuMemAllocHost(max(size, 1))))
        device.release_with(self, driver.cuMemFreeHost, self.address)


class Stream:
    def __init__(self, device: Gpu) -> None:
        with device:
            self.handle = int(checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        device.release_with(self, driver.cuStreamDestroy, self.handle)


class Event:
    def __init__(self, device: Gpu, is_timed: bool = False) -> None:
        flags = driver.CUevent_flags.CU_EVENT_DEFAULT if is_timed else driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        with device:
            self.handle = checked(driver.cuEventCreate(flags))
        device.release_with(self, driver.cuEventDestroy, self.handle)

    def record(self, stream: int) -> None:
        checked(driver.cuEventRecord(self.handle, stream))

    def wait(self) -> None:
        checked(driver.cuEventSynchronize(self.handle))

    def seconds_since(self, earlier: Event) -> float:
        """Both must be timed, and done."""
        return float(checked(driver.cuEventElapsedTime(earlier.handle, self.handle))) / 1e3

    def hold_up(self, stream: int) -> None:
        """The released name of `wait_event`."""
        wait_event(stream, self)


def wait_event(stream: int, event: Event) -> None:
    """Make the stream's later work wait for the work before the event's last `record`."""
    checked(driver.cuStreamWaitEvent(stream, event.handle, 0))


def copy(destination: int, source: int, size: int, stream: int) -> None:
    """Queue a copy between any two of host and device."""
    if size:
        checked(driver.cuMemcpyAsync(destination, source, size, stream))


def zero(address: int, size: int, stream: int) -> None:
    if size:
        checked(driver.cuMemsetD8Async(address, 0, size, stream))


def synchronise(stream: int) -> None:
    checked(driver.cuStreamSynchronize(stream))
