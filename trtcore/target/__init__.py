"""Finding TensorRT, hearing what it says, and what it can do."""

from trtcore.target.library import LIMITS, load_tensorrt, tensorrt_release
from trtcore.target.messages import collect_errors, tensorrt_logger

__all__ = ["LIMITS", "collect_errors", "load_tensorrt", "tensorrt_logger", "tensorrt_release"]
