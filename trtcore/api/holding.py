"""`holding`: a model that reads its last arguments where they are."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from trtcore.api.model import CompiledModel
from trtcore.compiler.linking import link
from trtcore.errors import FileError, InputError
from trtcore.ir import Interface
from trtcore.ir.trimming import trimmed_interface
from trtcore.runtime.bound import address_in_place
from trtcore.runtime.effects import Effects
from trtcore.runtime.tensors import CallTensors, adapter_for
from trtcore.storage.chain import Chain
from trtcore.storage.contents import Contents, ProgramContents


def holding(model: CompiledModel, *tensors: Any) -> CompiledModel:
    """A model without its last arguments. Each call reads what these tensors hold then; on a GPU, with no copy.

    It is for weights that change. The arguments must be tensors of static shapes, and the model must have no state.
    """
    if not isinstance(model, CompiledModel) or isinstance(model, _Holding):
        raise InputError("holding takes a model from compile or load, and all the tensors that it is to hold")
    return _Holding(model, tensors) if tensors else model


class _Holding(CompiledModel):
    def __init__(self, model: CompiledModel, tensors: Sequence[Any]) -> None:
        vars(self).update(vars(model))
        self._whole, self._tensors = model, tensors
        self._interface = _without_last(model._interface, len(tensors))
        self._callers_interface = trimmed_interface(self._interface)
        self._effects, self._reference_effects = Effects(self._interface), Effects(self._interface)
        self._gpu, self._places = _places_of(tensors, model._interface)
        self._sole = self._repeater = None
        # An engine that branches is primed on the call's own inputs, so it needs them all.
        if self._places and isinstance(self._saved, Contents) and not Chain.of(self._saved.plan).branches_on_data:
            addresses = tuple(address for address, _ in self._places)
            self._program, self._engines = link(self._saved, functools.partial(_held_in, addresses))
            self._sole = self._repeater = self._engines[0]
        self.device = model.device if self._gpu is None else self._gpu

    @property
    def device(self) -> int | None:
        return self._device

    @device.setter
    def device(self, index: int | None) -> None:
        if self._gpu is not None and index != self._gpu:
            raise InputError(f"the model holds tensors on GPU {self._gpu}, and runs only there")
        vars(CompiledModel)["device"].fset(self, index)

    def contents(self, *, lean: bool = False) -> Contents | ProgramContents:
        raise FileError("a model that holds tensors cannot be saved; save the one that it was made from")

    def _runner(self) -> Callable[[CallTensors], list[Any]]:
        if self._sole is not None:
            return super()._runner()
        whole = self._whole.with_fresh_state()
        whole.device = self._device
        return functools.partial(_with_tensors, whole._on_gpu, whole._interface, self._tensors)

    def _on_evaluator(self, given: CallTensors) -> list[Any]:
        return _with_tensors(self._whole._on_evaluator, self._whole._interface, self._tensors, given)


def _with_tensors(
    run: Callable[[CallTensors], list[Any]], whole: Interface, tensors: Sequence[Any], given: CallTensors
) -> list[Any]:
    return run(CallTensors(whole, [*given.tensors, *tensors]))


def _without_last(interface: Interface, count: int) -> Interface:
    signature, tree = interface.signature, interface.signature.arguments
    if signature.updates:
        raise InputError("a model that changes its arguments or its state, or is random, cannot hold tensors")
    are_tensors = [each.kind for each in tree.children[-count:]] == ["tensor"] * count
    if not are_tensors or not all(each.is_static for each in interface.inputs[-count:]):
        raise InputError(f"to be held, the last {count} arguments must be tensors of static shapes: {interface}")
    held = set(tree.keys[-count:])
    signature = dataclasses.replace(
        signature,
        arguments=dataclasses.replace(tree, keys=tree.keys[:-count], children=tree.children[:-count]),
        positional=tuple(name for name in signature.positional if name not in held),
        inputs=signature.inputs[:-count],
    )
    return dataclasses.replace(interface, signature=signature, inputs=interface.inputs[:-count])


def _places_of(tensors: Sequence[Any], interface: Interface) -> tuple[int | None, list[tuple[int, Any]]]:
    """Their GPU, and each address with what keeps it valid. There are no addresses if the tensors need a copy."""
    ports, types = interface.signature.inputs[-len(tensors) :], interface.inputs[-len(tensors) :]
    adapters = [adapter_for(each, port.name) for each, port in zip(tensors, ports, strict=True)]
    infos = [adapter.describe(each) for adapter, each in zip(adapters, tensors, strict=True)]
    for info, port, wanted in zip(infos, ports, types, strict=True):
        if (info.shape, info.dtype) != (wanted.shape, port.dtype):
            raise InputError(
                f"{port.name!r} must be {wanted.with_dtype(port.dtype)}, but is {info.dtype}{list(info.shape)}"
            )
    if len(gpus := {info.gpu for info in infos}) > 1:
        raise InputError("the tensors to be held must be on one device")
    if (gpu := gpus.pop()) is None or any(port.dtype is not x.dtype for port, x in zip(ports, types, strict=True)):
        return gpu, []
    found = zip(ports, adapters, tensors, strict=True)
    return gpu, [address_in_place(port.name, x, adapter.current_stream(gpu) or 1) for port, adapter, x in found]


def _held_in(addresses: tuple[int, ...], chain: Chain) -> Chain:
    """The last inputs become the last buffers."""
    count, interface = len(addresses), _without_last(chain.interface, len(addresses))
    first = len(interface.inputs)
    end = first + len(interface.outputs) + len(chain.inner) + len(chain.weights)

    def moved(numbers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(x if x < first else x - first + end if x < first + count else x - count for x in numbers)

    links = tuple(dataclasses.replace(x, inputs=moved(x.inputs), outputs=moved(x.outputs)) for x in chain.links)
    held = tuple(zip(addresses, (each.shape_at({}) for each in chain.interface.inputs[first:]), strict=True))
    return dataclasses.replace(chain, interface=interface, links=links, held=held)
