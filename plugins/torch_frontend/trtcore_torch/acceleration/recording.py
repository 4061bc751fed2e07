"""Records the outermost calls that take only tensors and plain values."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch

from trtcore.sdk import ConversionError
from trtcore_torch.acceleration.building import reason_in
from trtcore_torch.acceleration.calls import Call, Samples
from trtcore_torch.acceleration.methods import Method, Replacement, joined, method_names
from trtcore_torch.acceleration.snapshots import Snapshot

MethodKey = tuple[int, str]

_MOST_KINDS = 4
_running: ContextVar[tuple[Record, ...]] = ContextVar("running", default=())
_is_inside_a_sample: ContextVar[bool] = ContextVar("is_inside_a_sample", default=False)


@dataclass
class Record:
    method: Method
    kinds: dict[str, Samples] = field(default_factory=dict)
    obstacle: str = ""  # why a call could not be recorded
    calls_modules: bool = False
    writes_parameters: bool = False
    is_trained: bool = False  # it was called in training mode, with gradients on
    changed: dict[str, None] = field(default_factory=dict)  # the paths of values that changed between calls
    snapshot: Snapshot | None = None

    def note_changes(self) -> list[str]:
        earlier = self.snapshot
        if earlier is not None and earlier.is_current():
            return []
        self.snapshot = Snapshot(self.method)
        return [] if earlier is None else list(self.snapshot.new_values(earlier))


class _Recorder(Replacement):
    def __init__(self, method: Method, records: dict[MethodKey, Record], is_wanted: bool) -> None:
        super().__init__(method)
        self._records, self._is_wanted = records, is_wanted

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        method = self.method
        for outer in (running := _running.get()):
            outer.calls_modules |= method.name == "forward"
        if _is_inside_a_sample.get() or not self._is_wanted:
            return method.original(*args, **kwargs)
        record = self._records.setdefault((id(method.owner), method.name), Record(method))
        try:
            call = Call.of(method.positions, args, kwargs).copy()
        except ConversionError as error:
            record.obstacle = reason_in(error)
            call = None
        record.changed |= dict.fromkeys(record.note_changes() if call else ())
        tokens = _running.set((*running, record)), _is_inside_a_sample.set(call is not None)
        try:
            result = method.original(*args, **kwargs)
        finally:
            _running.reset(tokens[0])
            _is_inside_a_sample.reset(tokens[1])
        if call is None:
            return result
        if written := record.note_changes():
            record.writes_parameters |= not dict(method.owner.named_parameters()).keys().isdisjoint(written)
        record.is_trained |= method.owner.training and torch.is_grad_enabled()
        if call.kind in record.kinds or len(record.kinds) < _MOST_KINDS:
            record.kinds.setdefault(call.kind, Samples()).add(call)
        return result


@contextlib.contextmanager
def recording(
    roots: Mapping[str, torch.nn.Module], skipped: Container[MethodKey] = ()
) -> Iterator[dict[MethodKey, Record]]:
    records: dict[MethodKey, Record] = {}
    recorders: dict[MethodKey, _Recorder] = {}
    for root_path, root in roots.items():
        for path, module in root.named_modules():
            for name in () if isinstance(module, torch.jit.ScriptModule) else method_names(module.__class__):
                method, key = Method(module, joined(root_path, path), name), (id(module), name)
                if isinstance(method.original, Replacement):
                    raise ConversionError(f"{method.title} is accelerated already; call restore() on its handle first")
                if callable(method.original):
                    recorders.setdefault(key, _Recorder(method, records, key not in skipped))
    try:
        for each in recorders.values():
            each.install()
        yield records
    finally:
        for each in recorders.values():
            each.remove()
