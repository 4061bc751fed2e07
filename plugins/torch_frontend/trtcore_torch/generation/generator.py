"""The generator of a transformers model. It imports torch and transformers only for a call that needs them."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import trtcore
from trtcore.sdk import Array


class TorchGenerator(trtcore.Generator):
    """It draws its seeds from torch, and hands to transformers' loop what the core's cannot do."""

    def __init__(self, core: trtcore.Generator, model_class: type | None = None) -> None:
        super().__init__(core.models, core.description, reference=core.reference, device=core.device)
        self._model_class = model_class
        self._shell: Any = None

    def generate(self, inputs: Any = None, generation_config: Any = None, **kwargs: Any) -> Any:
        main = kwargs.get(self.description.input_name) if inputs is None else inputs
        if main is None and (torch := sys.modules.get("torch")) is not None:  # it starts from its first token
            result = super().generate(inputs, generation_config, **kwargs)
            return torch.from_numpy(result) if isinstance(result, np.ndarray) else result
        if self.description.has_own_generate and _is_torch_tensor(main) and _has("transformers"):
            return self._in_transformers(inputs, generation_config, kwargs)
        return super().generate(inputs, generation_config, **kwargs)

    def generate_on_gpu(self, inputs: Any, stated: Mapping[str, Any]) -> Any:
        """One loop, for transformers' code around it. `stated` has all settings. None, if some cannot be followed."""
        given = {"penalise_padding": self.description.defaults.get("penalise_padding"), **stated}
        if self._unfollowed(given):
            return None
        return self._generate(self._main_input(inputs, given), given, given.get("max_new_tokens") is not None)

    def _generate_elsewhere(self, names: Sequence[str], inputs: Any, config: Any, kwargs: dict[str, Any]) -> Any:
        if not (_has("torch") and _has("transformers")):
            return super()._generate_elsewhere(names, inputs, config, kwargs)
        return self._in_transformers(inputs, config, kwargs)

    def _in_transformers(self, inputs: Any, config: Any, kwargs: dict[str, Any]) -> Any:
        from trtcore_torch.generation import shell

        with self._lock:
            if self._shell is None:
                self._shell = shell.shell_of(self.description.frontend, self._model_class)
            return shell.generate(self._shell, self, inputs, config, kwargs)

    def _fresh_seed(self) -> int:
        """So `torch.manual_seed` repeats a sample."""
        torch = sys.modules.get("torch")
        return super()._fresh_seed() if torch is None else int(torch.randint(1 << 62, (), device="cpu"))

    def _for_streamer(self, tokens: Array, like: Any) -> Any:
        return sys.modules["torch"].from_numpy(tokens) if _is_torch_tensor(like) else tokens


def load_generator(
    path: str | os.PathLike[str], *, reference: bool | None = None, device: int | None = None
) -> TorchGenerator:
    """Open a saved generator. It needs neither torch nor transformers. Open only files you trust."""
    return TorchGenerator(trtcore.load_generator(path, reference=reference, device=device))


def _is_torch_tensor(item: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(item, torch.Tensor)


def _has(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except (ImportError, ValueError):  # something keeps it from being imported
        return False
