"""An accelerated method. For each call it picks an engine, builds one, or runs the original."""

from __future__ import annotations

import contextlib
import math
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from trtcore.sdk import ConversionError
from trtcore_torch.acceleration.building import Job, NoGainError, reason_in
from trtcore_torch.acceleration.calls import Call, Samples, Shapes
from trtcore_torch.acceleration.engines import Engine
from trtcore_torch.acceleration.filling import as_the_method
from trtcore_torch.acceleration.gradients import with_gradients
from trtcore_torch.acceleration.held_layers import is_inside
from trtcore_torch.acceleration.live_weights import live_inputs, live_paths, low_rank_factors
from trtcore_torch.acceleration.methods import Method, Replacement
from trtcore_torch.acceleration.settings import Settings
from trtcore_torch.acceleration.snapshots import Snapshot
from trtcore_torch.locations import depth_of_user
from trtcore_torch.modules import device_of

MOST_BUILDS = 8  # for one state of the weights, since each engine has its own copy of them
_MOST_CHANGES_IN_A_ROW = 8  # that each come after one call, as in training
_GLOBAL_HOOKS = torch.nn.modules.module._global_forward_hooks, torch.nn.modules.module._global_forward_pre_hooks


class Site(Replacement):
    def __init__(self, method: Method, settings: Settings, live: Sequence[str], is_trained: bool) -> None:
        super().__init__(method)
        self.settings, self.is_trained = settings, is_trained
        self.engines: list[Engine] = []
        self.shapes: dict[str, dict[Shapes, None]] = {}  # by kind, those that engines were built for
        self.unchecked: list[Engine] = []  # from a folder, until their first call
        self.reasons: dict[str, None] = {}  # why calls ran the original
        self.engine_calls = self.eager_calls = 0
        self.is_removed = self.is_slower = False
        self.changed: dict[str, None] = {}  # the paths of values that have changed, and so may become live
        self._outdated: list[Engine] = []  # those that may be refitted
        self._failed: set[tuple[str, Shapes | None]] = set()  # with None, for all shapes
        self._builds = self._changes = 0
        self._news = ""  # the last change, until a warning has told it
        self._lock = threading.RLock()
        self.snapshot: Snapshot
        self._take(Snapshot(method, live))

    def prepare(self, samples: Samples) -> bool:
        """Build for recorded calls, the largest first, as a trace at size 1 says least. False if no engine fits any."""
        calls = sorted(samples.calls, key=lambda call: -sum(map(math.prod, call.shapes)))
        self.shapes.setdefault(calls[0].kind, {}).update(samples.shapes)
        self._choose_live(calls[0])
        for place, call in enumerate(calls):
            if not self._fitting(call) and (self._builds >= MOST_BUILDS or not self._built(calls[place:])):
                return place > 0
        return True

    def remove(self) -> None:
        super().remove()
        self.is_removed = True
        self.engines, self.unchecked, self._outdated = [], [], []

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_removed:
            return self.method.original(*args, **kwargs)
        try:
            call = Call.of(self.method.positions, args, kwargs)
            self._check_modes(call)
            # The GPU works while the module is compared with its snapshot.
            guess = None if self.snapshot.live or self._changes else self._fitting(call)
            result = None if guess is None else guess(call, ())
            with self._lock:
                engine, live, parameters = self._engine_for(call), self._live_inputs, self._parameters
            result = result if engine is None or engine is guess else engine(call, live)
        except Warning:  # the user has made it an error
            raise
        except Exception as error:
            engine = None
            self._note(reason_in(error), warn=True)
        with self._lock:
            self.engine_calls += engine is not None
            self.eager_calls += engine is None
        if engine is None:
            return self.method.original(*args, **kwargs)
        if torch.is_grad_enabled():
            result = with_gradients(result, self.method, call, [each for each in parameters if each.requires_grad])
        return as_the_method(result, call, args, kwargs)

    def follow_changes(self) -> None:
        """Afterwards no engine has anything that the module no longer has."""
        if self.snapshot.is_current():
            self._changes = 0
            return
        now = Snapshot(self.method, self.snapshot.live)
        differences = now.differences(self.snapshot)
        self._changes = self._changes + 1 if differences else 0
        if differences:
            self.outdate(differences, now)
            self.changed |= dict.fromkeys(now.new_values(self.snapshot))
        self._take(now)

    def outdate(self, differences: Sequence[str], now: Snapshot) -> None:
        more = f" and {len(differences) - 1} more" * (len(differences) > 1)
        self._news = f"{differences[0] or 'its layers'}{more} changed"
        engines, self._outdated = (*self.engines, *self.unchecked, *self._outdated)[:MOST_BUILDS], []
        for each in engines:
            held = each.layers.paths if each.layers else set()
            holders = {now.holder_of_setting(x, self.snapshot) for x in differences if not is_inside(x, held)}
            # An outline shows nothing of a module that its call did not run, such as an expert that was not chosen.
            if (each.layers and holders <= each.layers.ancestors) or each.model.options.refittable:
                each.trusted = set() if holders and each.layers else each.trusted
                self._outdated.append(each)
        self.engines, self.unchecked, self._failed, self._builds = [], [], set(), 0

    def _choose_live(self, call: Call) -> None:
        """All engines take the same live weights, so those are chosen while there is none."""
        changed = [*self.snapshot.live, *self.changed]
        if self.engines or self.unchecked or not (changed or low_rank_factors(self.method.owner)):
            return
        outline = Job(self.method, [call], (), (), self.settings).outline()
        live = live_paths(self.method.owner, changed, outline.maps if outline else ())
        if live != self.snapshot.live:
            self._outdated = []
            self._take(Snapshot(self.method, live))

    def _take(self, snapshot: Snapshot) -> None:
        owner = self.method.owner
        self._live_inputs = live_inputs(snapshot.contents, snapshot.live, device_of(owner, ()))
        self.snapshot, self._parameters = snapshot, list(owner.parameters())

    def _check_modes(self, call: Call) -> None:
        if torch.is_autocast_enabled(call.tensors[0].device.type):
            raise ConversionError("torch.autocast is on; ask for half with precision= instead")
        if self.method.owner.training and torch.is_grad_enabled() and not self.is_trained:
            raise ConversionError("it is being trained")
        if any(_GLOBAL_HOOKS) or torch._C._are_functorch_transforms_active():
            raise ConversionError("a hook on all modules or a function transform is on")

    def _engine_for(self, call: Call) -> Engine | None:
        """None if a warning has told why there is none. A new reason is raised."""
        self.follow_changes()
        if engine := self._fitting(call):
            if engine.trusted is None or call.shapes in engine.trusted:
                return engine
            if engine := self._passing(self.engines, call, Job.checked):
                return engine
        if (call.kind, call.shapes) in self._failed or (call.kind, None) in self._failed:
            return None
        if self._changes > _MOST_CHANGES_IN_A_ROW:
            raise ConversionError("its weights or attributes change before each call")
        engine = self._passing(self.unchecked, call, Job.adopted)  # the module's code may have changed since the save
        if engine := engine or self._passing(self._outdated, call, Job.refitted):
            self._news = ""
            return engine
        if self._builds >= MOST_BUILDS:
            raise ConversionError(f"the call fits no engine, and {MOST_BUILDS} builds are the most")
        cause, self._news = self._news or f"no engine fits a call with {_shapes_in_words(call)}", ""
        self._warn(f"{cause}. It gets a new engine now, or else runs in torch; print the handle to see which")
        self.shapes.setdefault(call.kind, {})[call.shapes] = None
        self._choose_live(call := call.copy())
        return self._built([call])

    def _fitting(self, call: Call) -> Engine | None:
        return next((each for each in self.engines if each.fits(call, self._live_inputs)), None)

    def _job(self, calls: Sequence[Call]) -> Job:
        return Job(self.method, calls, self.snapshot.live, self._live_inputs, self.settings)

    def _passing(self, engines: list[Engine], call: Call, trial: Callable[[Job, Engine], Engine]) -> Engine | None:
        """The first that fits the call is taken from the list. If it passes the trial, it comes into use."""
        place = next((i for i, each in enumerate(engines) if each.fits(call, self._live_inputs)), None)
        if place is not None:
            with contextlib.suppress(Exception):  # more than its weights has changed
                self.engines.insert(0, engine := trial(self._job([call.copy()]), engines.pop(place)))
                if engine.trusted is not None:
                    engine.trusted.add(call.shapes)
                return engine
            self._outdated = []  # the others have hardly a better chance, and they take memory
        return None

    def _built(self, calls: Sequence[Call]) -> Engine | None:
        self._builds += 1
        try:
            self.engines.append(self._job(calls).built(self.shapes[calls[0].kind]))
        except Exception as error:  # of any kind, since the original may well work
            if self.snapshot.live and not self.engines and not self.unchecked:
                self._take(Snapshot(self.method))
                return self._built(calls)
            self.is_slower |= isinstance(error, NoGainError)
            kind = calls[0].kind
            is_refused = isinstance(error, ConversionError) and all(each.kind != kind for each in self.engines)
            self._failed.add((kind, None if is_refused else calls[0].shapes))
            self.shapes[kind].pop(calls[0].shapes, None)
            self._note(reason_in(error, calls[0].names), warn=False)
            return None
        return self.engines[-1]

    def _note(self, reason: str, warn: bool) -> None:
        is_new = reason not in self.reasons and len(self.reasons) < 4 * MOST_BUILDS
        if is_new:
            self.reasons[reason] = None
        if is_new and warn:
            self._warn(f"it runs in torch, since {reason}")

    def _warn(self, message: str) -> None:
        warnings.warn(f"trtcore: {self.method.title}: {message}", stacklevel=depth_of_user())


def _shapes_in_words(call: Call) -> str:
    return ", ".join(f"{name}: {x.dtype}{list(x.shape)}" for name, x in zip(call.names, call.tensors, strict=True))
