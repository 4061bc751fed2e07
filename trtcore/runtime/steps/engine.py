"""A TensorRT engine as a step: one execution context."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from trtcore.errors import ExecutionError
from trtcore.runtime.engine.loaded_plan import LoadedPlan
from trtcore.runtime.steps.step import Shapes, Step
from trtcore.target import collect_errors


class ContextStep(Step):
    def __init__(self, loaded: LoadedPlan) -> None:
        self.context = loaded.create_context()
        self._loaded, self._signature = loaded, loaded.signature
        self._shapes: Shapes = ()
        self._scratch_size = 0
        self._is_idle = False  # all its outputs are empty, so TensorRT is not asked

    def resize(self, shapes: Shapes, dims: Mapping[str, int]) -> int:
        interface = self._loaded.plan.interface  # which has an image's axes in another order than its buffer
        shapes = [each.shape_at(dims) for each in (*interface.inputs, *interface.outputs)]
        self._is_idle = all(0 in shape for shape in shapes[len(interface.inputs) :])
        if self._is_idle:
            return 0
        with collect_errors() as errors:
            for port, shape in zip(self._signature.inputs, shapes, strict=False):
                self.context.set_input_shape(port.name, shape)
            fixed = self._loaded.fixed_scratch_size
            self._scratch_size = self.context.update_device_memory_size_for_shapes() if fixed is None else fixed
        given = [list(each) for each in shapes[: len(self._signature.inputs)]]
        _raise_logged(errors, f"TensorRT refused the input shapes {given}")
        self._shapes = shapes
        return self._scratch_size

    def bind(self, addresses: Sequence[int], scratch: int) -> None:
        if self._is_idle:
            return
        inputs, outputs = self._signature.inputs, self._signature.outputs
        with collect_errors() as errors:
            for port, address in zip((*inputs, *outputs), addresses, strict=True):
                self.context.set_tensor_address(port.name, address)
            self.context.set_device_memory(scratch, self._scratch_size)
        _raise_logged(errors, "TensorRT refused the buffers")
        for port, wanted in zip(outputs, self._shapes[len(inputs) :], strict=True):
            if (shape := tuple(self.context.get_tensor_shape(port.name))) != wanted:
                raise ExecutionError(f"the engine gives {port.name!r} shape {shape}, not {wanted}")

    def enqueue(self, stream: int) -> None:
        if self._is_idle:
            return
        with collect_errors() as errors:
            if not self.context.execute_async_v3(stream) and not errors:
                errors.append("TensorRT gave no reason")
        _raise_logged(errors, "the engine failed to launch")

    def can_be_captured(self, stream: int) -> bool:
        return self._is_idle or self._loaded.allows_capture(self.context, stream)

    def release(self) -> None:
        self.context = None


def _raise_logged(errors: list[str], summary: str) -> None:
    if errors:
        raise ExecutionError(f"{summary}:\n" + "\n".join(errors))
