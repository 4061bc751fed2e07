"""One call of an engine: from the caller's tensors to addresses, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtcore.ir import Interface
from trtcore.runtime import cuda
from trtcore.runtime.engine import Engine
from trtcore.runtime.tensors import CallTensors


def call_engine(engine: Engine, interface: Interface, given: CallTensors) -> list[Any]:
    """GPU tensors of a library with streams are queued and returned at once; any other call waits for its result."""
    binding = engine.binding(given.shapes)
    adapter, signature = given.adapter, interface.signature
    callers_stream = None if given.gpu is None else adapter.current_stream(given.gpu)
    stream = engine.stream.handle if callers_stream is None else callers_stream
    must_wait = callers_stream is None

    inputs = []
    for tensor, own_adapter, info, wanted in zip(
        given.tensors, given.adapters, given.infos, interface.inputs, strict=True
    ):
        # Another library's own stream is not the call's, so its tensors take the way through the host.
        is_ordered = own_adapter is adapter or info.gpu is None or own_adapter.current_stream(info.gpu) is None
        is_direct = info.gpu is not None and info.dtype == wanted.dtype and is_ordered
        located = own_adapter.device_address(tensor, stream) if is_direct else None
        if located is None:
            array = np.asarray(own_adapter.to_numpy(tensor), wanted.dtype.numpy, order="C")
            located = array.ctypes.data, array
        must_wait = must_wait or own_adapter is not adapter or isinstance(located[1], np.ndarray)
        inputs.append(located)

    outputs = []
    for port, made, shape in zip(signature.outputs, interface.outputs, binding.output_shapes, strict=True):
        if given.gpu is not None and port.dtype is made.dtype:
            outputs.append(adapter.allocate(shape, made.dtype, given.gpu))
        else:
            array = np.empty(shape, made.dtype.numpy)
            outputs.append((array.ctypes.data, array))
            must_wait = True

    with engine.gpu:
        engine.launch(binding, [address for address, _ in inputs], [address for address, _ in outputs], stream)
        if must_wait:
            cuda.synchronise(stream)
    return [
        adapter.from_numpy(result.astype(port.dtype.numpy, copy=False), given.like)
        if isinstance(result, np.ndarray)
        else adapter.publish(result, given.like)
        for port, (_, result) in zip(signature.outputs, outputs, strict=True)
    ]
