"""All the engines of one graph: its plan and the static ones beside it, loaded onto each GPU at their first call."""

from __future__ import annotations

import logging
import threading
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from trtcore.errors import InputError, TrtcoreError
from trtcore.ir import Graph
from trtcore.lowering import BuildOptions
from trtcore.passes.pipeline import retarget
from trtcore.runtime import cuda
from trtcore.runtime.building import plan_for
from trtcore.runtime.call import Route, call_engine
from trtcore.runtime.engine import Engine, Shapes
from trtcore.runtime.plan import Plan
from trtcore.runtime.tensors import CallTensors, find_adapter
from trtcore.target import tensorrt_release

HOT_CALLS = 100
_MOST_SHAPES_REMEMBERED = 4096
_log = logging.getLogger("trtcore.runtime")


class Engines:
    """With the final `graph`, it can build more plans: for another TensorRT release, and for shapes that are hot."""

    def __init__(self, plan: Plan, options: BuildOptions, graph: Graph | None, statics: Sequence[Plan] = ()) -> None:
        self.plan = plan
        self.statics = {tuple(each.interface.input_shapes({})): each for each in statics}
        self.device: int | None = None
        self._options = options
        self._graph = graph
        self._loaded: dict[tuple[Shapes | None, int], Engine] = {}
        self._loading = threading.RLock()
        self._routes: dict[tuple[Any, ...], Route] = {}
        self._calls: Counter[Shapes] = Counter()
        self._spare_bytes = options.hot_shape_bytes if graph is not None and plan.interface.dim_sources else 0
        self._builder: threading.Thread | None = None

    @property
    def loaded(self) -> list[Engine]:
        return list(self._loaded.values())

    def __call__(self, given: CallTensors) -> list[Any]:
        engine = self.engine_for(given)
        results, route = call_engine(engine, given)
        if self._spare_bytes >= len(self.plan.data) and given.shapes not in self.statics:
            self._count(given.shapes, engine.gpu.index)
        elif route is not None:
            if len(self._routes) >= _MOST_SHAPES_REMEMBERED:
                self._routes = {}
            self._routes[given.adapter, *given.infos] = route
        return results

    def on_tensors(self, tensors: Sequence[Any]) -> list[Any]:
        return self(CallTensors(self.plan.interface, tensors))

    def repeat(self, tensors: Sequence[Any]) -> list[Any] | None:
        """The results, if a call on tensors just like these has been checked and made before."""
        if not self._routes or len(set(map(type, tensors))) != 1 or (adapter := find_adapter(tensors[0])) is None:
            return None
        route = self._routes.get((adapter, *map(adapter.describe, tensors)))
        return None if route is None else route.call(tensors)

    def move_to(self, device: int | None) -> None:
        self.device, self._routes = device, {}

    def engine_for(self, given: CallTensors) -> Engine:
        if None not in (given.gpu, self.device) and given.gpu != self.device:
            raise InputError(f"the model is on GPU {self.device}, and its inputs are on GPU {given.gpu}")
        index = given.gpu if given.gpu is not None else self.device if self.device is not None else cuda.current_gpu()
        key = given.shapes if given.shapes in self.statics else None, index
        if key not in self._loaded:
            with self._loading:
                if key not in self._loaded:
                    self._loaded[key] = Engine(self._current_plan(key[0]), self._options, cuda.gpu(index))
        return self._loaded[key]

    def wait_for_builds(self) -> None:
        if (builder := self._builder) is not None:
            builder.join()

    def _current_plan(self, shapes: Shapes | None) -> Plan:
        plan = self.plan if shapes is None else self.statics[shapes]
        if plan.tensorrt_release == tensorrt_release() or self._graph is None:
            return plan
        warnings.warn(
            f"the plan was built by {plan.tensorrt_release}, so it is built again for {tensorrt_release()}; "
            "save the model again to keep the new one",
            stacklevel=2,
        )
        if shapes is None:
            self.plan = plan_for(retarget(self._graph), self._options)
            return self.plan
        self.statics[shapes] = self._static_plan(shapes)
        return self.statics[shapes]

    def _static_plan(self, shapes: Shapes) -> Plan:
        assert self._graph is not None
        return plan_for(retarget(self._graph, self.plan.interface.bind_dims(shapes)), self._options, _stop_at_exit)

    def _count(self, shapes: Shapes, gpu: int) -> None:
        with self._loading:
            if len(self._calls) >= _MOST_SHAPES_REMEMBERED:
                self._calls.clear()
            self._calls[shapes] += 1
            if self._calls[shapes] >= HOT_CALLS and not (self._builder and self._builder.is_alive()):
                self._builder = threading.Thread(target=self._specialise, args=(shapes, gpu), name="trtcore-build")
                self._builder.start()

    def _specialise(self, shapes: Shapes, gpu: int) -> None:
        """Calls go on with the dynamic engine until the static one is built, loaded and compiled."""
        if shapes in self.statics:
            return
        try:
            with cuda.gpu(gpu), cuda.beside_captures():
                plan = self._static_plan(shapes)
                engine = Engine(plan, self._options, cuda.gpu(gpu))
                engine.warm_up(engine.binding(shapes))
        except TrtcoreError as error:
            _log.warning("no more static engines will be built, since that for %s failed: %s", shapes, error)
            self._spare_bytes = 0
            return
        self._spare_bytes -= len(plan.data)
        self._loaded[shapes, gpu] = engine
        self.statics, self._routes = self.statics | {shapes: plan}, {}


def _stop_at_exit(step: str, done: float | None) -> None:
    if not threading.main_thread().is_alive():
        raise SystemExit
