"""The pluggy hooks. A plugin is a module named in the `trtcore` entry-point group."""

from __future__ import annotations

import pluggy

from trtcore.sdk.frontend import Frontend
from trtcore.sdk.tensors import TensorAdapter

hookimpl = pluggy.HookimplMarker("trtcore")
_hookspec = pluggy.HookspecMarker("trtcore")


@_hookspec
def trtcore_frontend() -> Frontend | None:
    """The plugin's frontend."""


@_hookspec(firstresult=True)
def trtcore_tensor_adapter(tensor_type: type) -> TensorAdapter | None:
    """An adapter, if tensors of this class are the plugin's. Asked once per class."""
