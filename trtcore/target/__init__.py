"""Finding TensorRT, hearing what it says, and what it can do."""

from trtcore.target.capability_table import capabilities
from trtcore.target.devices import gpu_count
from trtcore.target.library import LIMITS, load_tensorrt, tensorrt_release
from trtcore.target.messages import collect_errors, tensorrt_logger
from trtcore.target.workarounds import Workaround

__all__ = [
    "LIMITS",
    "Workaround",
    "capabilities",
    "collect_errors",
    "gpu_count",
    "load_tensorrt",
    "tensorrt_logger",
    "tensorrt_release",
]
