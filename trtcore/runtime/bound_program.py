"""A model with steps outside TensorRT, bound to the caller's own GPU buffers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trtcore.errors import ExecutionError, InputError
from trtcore.ir import Interface, dims_in
from trtcore.runtime.bound import check_bound_type, refuse_overlaps
from trtcore.runtime.tensors import CallTensors, adapter_for


class BoundProgram:
    """As a `BoundCall`, but for its speed: each call runs the steps, and copies their results into `outputs`."""

    def __init__(self, run: Callable[[], list[Any]], interface: Interface, given: CallTensors, out: Any) -> None:
        assert given.gpu is not None
        signature, dims = interface.signature, interface.bind_dims(given.shapes)
        made = list(zip(signature.result_ports, interface.outputs, strict=False))
        results: list[Any] = []
        if out is not None:
            signature.result.flatten(out, "out", results)
        for index, (port, tensor) in enumerate(made):
            if any(dim.name not in dims for dim in dims_in(*tensor.shape)):
                raise ExecutionError(f"the size of {port.name!r} depends on the data, so it cannot be bound; call it")
            wanted = tensor.shape_at(dims), port.dtype
            if out is None:
                results.append(given.adapter.publish(given.adapter.allocate(*wanted, given.gpu)[1], given.like))
            adapter = adapter_for(results[index], port.name)
            check_bound_type(port.name, adapter.describe(results[index]), wanted, given.gpu)
            if type(adapter) is not type(given.adapter) or not adapter.is_writable(results[index]):
                raise InputError(
                    f"a model with steps outside TensorRT copies into {port.name!r}, which takes a tensor of the "
                    "inputs' library that it can write, as torch's are; call the model instead"
                )
        tensors = [*given.tensors, *results]
        spans = [adapter_for(each, "a tensor").memory_span(each) or (0, 0) for each in tensors]
        names = [port.name for port in (*signature.inputs, *signature.result_ports)]
        refuse_overlaps(names, [x[0] for x in spans], [x[1] - x[0] for x in spans], len(given.tensors))
        self._run, self._adapter, self._results = run, given.adapter, results
        self.outputs = signature.result.build(iter(results))

    def __call__(self) -> Any:
        for target, result in zip(self._results, self._run(), strict=True):
            self._adapter.assign(target, result)
        return self.outputs
