"""The cache that a model is traced on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from trtcore.sdk import ConversionError


class FixedCache(Cache):
    """Keys and values of a fixed length, to which each layer writes once, from `start`.

    With no tensors it keeps what it is given. With no `start` it is full, as for cross-attention. A layer with a
    sliding window has the whole length too, and its mask hides the rest.

    Some models take the last keys for the newest. With `shown`, the places of the keys in that order, it looks to them
    like a growing cache with padding on its left, and `past` is its length before the write.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor] | None = None,
        start: Tensor | None = None,
        shown: Tensor | None = None,
        past: int = 0,
    ) -> None:
        super().__init__(layers=[])
        self._start, self._shown, self._past = start, shown, past
        self._length = next((each.shape[2] for each in (tensors or {}).values()), 0)
        self._written: set[int] = set()
        for name, tensor in (tensors or {}).items():
            index, _, kind = name.partition(".")
            setattr(self._layer(int(index)), kind, tensor)

    def tensors(self) -> dict[str, Tensor]:
        pairs = ((index, kind) for index in sorted(self._written) for kind in ("keys", "values"))
        return {f"{index}.{kind}": getattr(self.layers[index], kind) for index, kind in pairs}

    def update(self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any) -> Any:
        if layer_idx in self._written or (self._length and self._start is None):
            raise ConversionError(f"the model writes the keys of layer {layer_idx} again, which a generator cannot")
        if key_states.dim() != 4 or value_states.dim() != 4:
            raise ConversionError("the model's keys and values are not [batch, heads, tokens, size]")
        self._written.add(layer_idx)
        layer = self._layer(layer_idx)
        if self._start is not None:
            places = (torch.arange(key_states.shape[2], device=key_states.device) + self._start)[:, None]
            key_states = layer.keys.scatter(2, places.expand_as(key_states), key_states)
            value_states = layer.values.scatter(2, places.expand_as(value_states), value_states)
        layer.keys, layer.values = key_states, value_states
        if self._shown is None:
            return key_states, value_states
        return key_states.index_select(2, self._shown), value_states.index_select(2, self._shown)

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        if self._start is None:
            return self._length
        return self._start if self._shown is None else self._past

    def get_mask_sizes(self, query_length: int, layer_idx: int = 0) -> tuple[int, int]:
        return self._length or query_length, 0

    def get_max_length(self, layer_idx: int | None = None) -> int:
        return self._length or -1

    @property
    def is_compileable(self) -> bool:
        """So a step of one token keeps its mask."""
        return self._start is not None

    def __bool__(self) -> bool:
        return True

    def _layer(self, index: int) -> Any:
        while len(self.layers) <= index:
            self.layers.append(DynamicLayer())
            self.layers[-1].is_initialized = True  # type: ignore[union-attr]
        return self.layers[index]
