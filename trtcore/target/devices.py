"""How many GPUs there are."""

from __future__ import annotations

import functools


@functools.cache
def gpu_count() -> int:
    from cuda.bindings import driver  # slow to import, and plugins that only convert never need it

    try:
        (status,) = driver.cuInit(0)
        return int(driver.cuDeviceGetCount()[1]) if status == driver.CUresult.CUDA_SUCCESS else 0
    except (RuntimeError, OSError):  # there is no driver
        return 0
