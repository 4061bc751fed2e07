"""The callers' tensors, of whatever library."""

from trtcore.runtime.tensors.adapters import CallTensors, adapter_for, find_adapter, on_host, result_arrays

__all__ = ["CallTensors", "adapter_for", "find_adapter", "on_host", "result_arrays"]
