"""One step of engines: its chain and the static ones beside it, loaded onto each GPU at their first call."""

from __future__ import annotations

import contextlib
import logging
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from trtcore.errors import InputError
from trtcore.options import BuildOptions
from trtcore.runtime.call import Route, call_engine
from trtcore.runtime.gpu import cuda
from trtcore.runtime.launcher import Launcher, Shapes
from trtcore.runtime.tensors import CallTensors, find_adapter
from trtcore.storage.chain import Built, Chain
from trtcore.target import tensorrt_release
from trtcore.target.architectures import listed
from trtcore.target.libraries import library_of, problem_with

HOT_CALLS = 100
_MOST_SHAPES_REMEMBERED = 4096
_log = logging.getLogger("trtcore.runtime")

Rebuild = Callable[[Mapping[str, int] | None], Built]  # for the GPU at hand; static, if it is given dims


class Dispatcher:
    """With a rebuild for each engine, it can get more plans: for another TensorRT release or GPU, and for hot shapes.

    Those of hot shapes may total `hot_bytes`. Dispatchers that share the lock `building` build one at a time.
    """

    def __init__(
        self,
        chain: Chain,
        options: BuildOptions,
        rebuilds: Sequence[Rebuild] = (),
        statics: Sequence[Chain] = (),
        hot_bytes: int = 0,
        building: contextlib.AbstractContextManager[Any] | None = None,
    ) -> None:
        self.chain = chain
        self.statics = {tuple(each.interface.input_shapes({})): each for each in statics}
        self._options = options
        self._rebuilds = rebuilds
        self._building = building or contextlib.nullcontext()
        self._loaded: dict[tuple[Shapes | None, int], Launcher] = {}
        self._loading = threading.RLock()
        self._routes: dict[tuple[Any, ...], tuple[Route, Shapes | None]] = {}  # with shapes that may get hot
        self._calls: Counter[Shapes] = Counter()
        self._spare_bytes = hot_bytes if rebuilds and chain.interface.dim_sources else 0
        for shapes, static in self.statics.items():
            dims = chain.interface.bind_dims(shapes)
            if not any(dims.items() <= each.items() for each in options.specialise):  # it was hot before a save
                self._spare_bytes -= static.plan_bytes
        self._builder: threading.Thread | None = None

    @property
    def loaded(self) -> list[Launcher]:
        return list(self._loaded.values())

    def __call__(self, given: CallTensors, device: int | None) -> list[Any]:
        # Read first: a static engine that arrives during this call replaces the table, and so drops this route.
        routes = self._routes
        engine = self.engine_for(given, device)
        results, route = call_engine(engine, given)
        if may_get_hot := self._spare_bytes >= self.chain.plan_bytes and given.shapes not in self.statics:
            self._count(given.shapes, engine.gpu.index)
        if route is not None:
            if len(routes) >= _MOST_SHAPES_REMEMBERED:
                routes.clear()
            routes[device, given.adapter, *given.infos] = route, given.shapes if may_get_hot else None
        return results

    def on_tensors(self, device: int | None, tensors: Sequence[Any]) -> list[Any]:
        return self(CallTensors(self.chain.interface, tensors), device)

    def repeat(self, tensors: Sequence[Any], device: int | None) -> list[Any] | None:
        """The results, if a call on tensors just like these has been checked and made before."""
        are_alike = len(tensors) == 1 or len(set(map(type, tensors))) == 1
        if not (self._routes and are_alike) or (adapter := find_adapter(tensors[0])) is None:
            return None
        route, counted = self._routes.get((device, adapter, *map(adapter.describe, tensors)), (None, None))
        if counted is not None:
            with self._loading:
                if self._calls[counted] + 1 >= HOT_CALLS:  # only a full call starts a build
                    return None
                self._calls[counted] += 1
        return None if route is None else route.call(tensors)

    def forget_calls(self) -> None:
        with self._loading:
            self._calls.clear()
            self._routes = {}
        for engine in self.loaded:
            engine.forget_calls()

    def engine_for(self, given: CallTensors, device: int | None) -> Launcher:
        if None not in (given.gpu, device) and given.gpu != device:
            raise InputError(f"the model is on GPU {device}, and its inputs are on GPU {given.gpu}")
        index = given.gpu if given.gpu is not None else device if device is not None else cuda.current_gpu()
        key = given.shapes if given.shapes in self.statics else None, index
        if key not in self._loaded:
            with self._loading:
                if key not in self._loaded:
                    check_device(index, cuda.gpu_count())
                    gpu = cuda.gpu(index)
                    with gpu:  # which a build is then for
                        self._loaded[key] = Launcher(self._current_chain(key[0]), self._options, gpu)
        return self._loaded[key]

    def wait_for_builds(self) -> None:
        if (builder := self._builder) is not None:
            builder.join()

    def _current_chain(self, shapes: Shapes | None) -> Chain:
        chain = self.chain if shapes is None else self.statics[shapes]
        architecture = cuda.architecture(cuda.current_gpu())
        if not self._rebuilds or any(architecture < plan.oldest_architecture for plan in chain.plans):
            return chain
        if not (change := next(_misfits(chain, architecture), None)):
            return chain
        warnings.warn(f"the plan was built {change}; save the model again to keep the new one", stacklevel=2)
        if shapes is None:
            self.chain = self._rebuilt(None)
            return self.chain
        self.statics[shapes] = self._rebuilt(shapes)
        return self.statics[shapes]

    def _rebuilt(self, shapes: Shapes | None) -> Chain:
        dims = None if shapes is None else self.chain.interface.bind_dims(shapes)
        return self.chain.with_parts([rebuild(dims) for rebuild in self._rebuilds], dims)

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
            with self._building, cuda.gpu(gpu), cuda.beside_captures():
                chain = self._rebuilt(shapes)
                engine = Launcher(chain, self._options, cuda.gpu(gpu))
                engine.warm_up(engine.layout(shapes))
        except Exception as error:  # of any kind, or the next call would start the build again
            _log.warning("no more static engines will be built, since that for %s failed: %s", shapes, error)
            self._spare_bytes = 0
            return
        self._spare_bytes -= chain.plan_bytes
        self._loaded[shapes, gpu] = engine
        self.statics, self._routes = self.statics | {shapes: chain}, {}


def _misfits(chain: Chain, architecture: int) -> Iterator[str]:
    for plan in chain.plans:
        if plan.tensorrt_release != tensorrt_release():
            yield f"by {plan.tensorrt_release}, so it is built again for {tensorrt_release()}"
        if not plan.is_built_for(architecture):
            yield f"for {listed(plan.architectures)}, so it is built again for sm{architecture}"
    if architecture < chain.oldest_architecture:
        yield f"with kernels for sm{chain.oldest_architecture} and later, so it is built again for sm{architecture}"
    for library in filter(None, map(library_of, chain.calls)):
        if problem := problem_with(library):
            yield f"with kernels, but {problem}. It is built again without those"


def check_device(index: object, count: int) -> None:
    """`count` is that of the GPUs, or 0 if it is not known."""
    if index is not None and (type(index) is not int or index < 0 or 0 < count <= index):
        raise InputError(f"the device must be None or the number of one of the {count} GPUs, not {index!r}")
