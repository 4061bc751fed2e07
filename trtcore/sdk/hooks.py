"""The pluggy hooks. A plugin is a module named in the `trtcore` entry-point group."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from trtcore.ir import Graph
    from trtcore.ir.containers import ContainerAdapter
    from trtcore.sdk.cases import CaseWriter
    from trtcore.sdk.composite import CompositeOp
    from trtcore.sdk.frontend import Frontend
    from trtcore.sdk.registry import ConverterRegistry
    from trtcore.sdk.tensors import TensorAdapter

# The minor number grows with each addition; the major number only if a plugin would have to change.
SDK_VERSION = "1.5"

hookimpl = pluggy.HookimplMarker("trtcore")
_hookspec = pluggy.HookspecMarker("trtcore")


@_hookspec
def trtcore_requires_sdk() -> str | None:
    """The SDK versions that the plugin works with, as in ">=1.0,<2". Asked before anything else."""


@_hookspec
def trtcore_frontend() -> Frontend | None:
    """The plugin's frontend."""


@_hookspec
def trtcore_converters(frontend: str) -> ConverterRegistry | None:
    """Converters to add to the frontend of this name. Asked once, when that frontend first converts."""


@_hookspec
def trtcore_ops() -> Iterable[type[CompositeOp]] | None:
    """The IR ops that the plugin declares."""


@_hookspec
def trtcore_passes() -> Iterable[Callable[[Graph], Graph]] | None:
    """Passes to run on every graph before it is built. They must keep its inputs, outputs and results."""


@_hookspec
def trtcore_tensor_adapter(tensor_type: type) -> TensorAdapter | None:
    """An adapter, if tensors of this class are the plugin's. Asked once per class."""


@_hookspec
def trtcore_container_adapter() -> ContainerAdapter | None:
    """An adapter for classes that hold tensors, so that they can be arguments and results. Asked once."""


@_hookspec
def trtcore_case_writer(frontend: str) -> CaseWriter | None:
    """How the framework of the frontend of this name writes the conformance cases."""
