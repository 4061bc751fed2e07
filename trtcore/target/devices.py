"""How many GPUs there are, and which one TensorRT builds for."""

from __future__ import annotations

import functools
from collections.abc import Callable


@functools.cache
def gpu_count() -> int:
    from cuda.bindings import driver  # slow to import, and plugins that only convert never need it

    try:
        (status,) = driver.cuInit(0)
        return int(driver.cuDeviceGetCount()[1]) if status == driver.CUresult.CUDA_SUCCESS else 0
    except (RuntimeError, OSError):  # there is no driver
        return 0


def architecture_at_hand() -> int | None:
    """The compute capability of this thread's GPU, or else of the first, as one number: 86 for 8.6."""
    if not gpu_count():
        return None
    from cuda.bindings import driver

    status, device = driver.cuCtxGetDevice()
    device = device if status == driver.CUresult.CUDA_SUCCESS else driver.cuDeviceGet(0)[1]
    kinds = (
        getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR")
    )
    major, minor = (int(driver.cuDeviceGetAttribute(kind, device)[1]) for kind in kinds)
    return 10 * major + minor


def with_current_context(work: Callable[[], None]) -> Callable[[], None]:
    """The same work, for another thread to do on this thread's GPU."""
    if not gpu_count():
        return work
    from cuda.bindings import driver

    context = driver.cuCtxGetCurrent()[1]

    def work_in_context() -> None:
        driver.cuCtxSetCurrent(context)
        work()

    return work_in_context
