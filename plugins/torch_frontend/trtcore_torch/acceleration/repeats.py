"""Skips a `to` or an `eval` that would change nothing. Some pipelines make both before every call.

Each walks all of the module's layers, which for a small model takes longer than its engine.
"""

from __future__ import annotations

import inspect
from typing import Any

import torch

from trtcore_torch.acceleration.methods import Method, Replacement
from trtcore_torch.acceleration.sites import Site


def repeat_skippers(site: Site) -> list[Replacement]:
    """`_apply` is what `to` calls on each layer."""
    methods = (Method(site.method.owner, site.method.path, name) for name in ("train", "_apply"))
    return [_Skipper(each, site) for each in methods if not each.is_own]


class _Skipper(Replacement):
    """A call that left the module as it was does so again, until the module changes."""

    def __init__(self, method: Method, site: Site) -> None:
        super().__init__(method)
        self._site = site
        self._idle: object = None

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        snapshot, request = self._site.snapshot, None if kwargs else _request_in(args)
        if request is None or snapshot.live:  # a snapshot does not watch live weights
            return self.method.original(*args, **kwargs)
        was_current = snapshot.is_current()
        if was_current and self._idle == (snapshot, request):
            return self.method.owner
        result = self.method.original(*args)
        if was_current and result is self.method.owner and snapshot.is_current():
            self._idle = snapshot, request
        return result


def _request_in(args: tuple[Any, ...]) -> object:
    """The mode that `train` is given, or the device, dtype and format in the function that `to` gives to `_apply`."""
    if len(args) != 1:
        return None
    if type(args[0]) is bool:
        return args[0]
    if not inspect.isfunction(args[0]) or args[0].__code__ not in torch.nn.Module.to.__code__.co_consts:
        return None
    settings = [cell.cell_contents for cell in args[0].__closure__ or ()]
    # "cuda" alone means whichever GPU is current.
    return settings, torch.cuda.current_device() if torch.cuda.is_initialized() else None
