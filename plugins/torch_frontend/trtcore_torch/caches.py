"""transformers' caches as arguments and results. It imports neither torch nor transformers.

A cache's entries are `class`, and for each layer `0.class`, `0.keys`, `0.values` and what else it has of `_NUMBERS`.
Those of an encoder-decoder's two caches begin with `self.` and `cross.`.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from trtcore.sdk import ContainerAdapter

_MODULE, _PAIR = "transformers.cache_utils", "EncoderDecoderCache"
_HALVES = {"self": "self_attention_cache", "cross": "cross_attention_cache"}
_CACHES = ("DynamicCache", "StaticCache")
_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer", "StaticLayer", "StaticSlidingWindowLayer")
_NUMBERS = ("sliding_window", "max_cache_len", "cumulative_length", "cumulative_length_int")


class TransformersCaches(ContainerAdapter):
    name = "transformers.Cache"

    def entries(self, item: Any) -> Mapping[str, Any] | None:
        if (kind := _kind(item)) == _PAIR:
            halves = {half: self.entries(getattr(item, name)) for half, name in _HALVES.items()}
            if None in halves.values():
                return None
            return {"class": kind} | {f"{half}.{k}": x for half, own in halves.items() for k, x in (own or {}).items()}
        if kind not in _CACHES or item.offloading or not all(_kind(each) in _LAYERS for each in item.layers):
            return None
        layers = enumerate(map(_layer_entries, item.layers))
        return {"class": kind} | {f"{index}.{key}": x for index, own in layers for key, x in own.items()}

    def build(self, entries: Mapping[str, Any]) -> Any:
        if (module := sys.modules.get(_MODULE)) is None:
            return dict(entries)
        if entries["class"] == _PAIR:
            return module.EncoderDecoderCache(*(self.build(_under(half, entries)) for half in _HALVES))
        kinds = {name: getattr(module, name) for name in (*_CACHES, *_LAYERS)}
        cache, layers = object.__new__(kinds[entries["class"]]), list[Any]()
        while own := _under(str(len(layers)), entries):
            layers.append(_layer(kinds[own["class"]], own))
        # With no layers, it makes them as they are written.
        module.Cache.__init__(
            cache, **{"layers": layers} if layers else {"layer_class_to_replicate": module.DynamicLayer}
        )
        return cache

    def update(self, item: Any, entries: Mapping[str, Any]) -> None:
        built = self.build(entries)
        if entries["class"] != _PAIR:
            item.layers[:] = built.layers
            return
        for name in _HALVES.values():
            getattr(item, name).layers[:] = getattr(built, name).layers
        item.is_updated = built.is_updated


def _kind(item: Any) -> str | None:
    return type(item).__name__ if type(item).__module__ == _MODULE else None


def _under(prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(f"{prefix}."): x for key, x in entries.items() if key.startswith(f"{prefix}.")}


def _layer_entries(layer: Any) -> dict[str, Any]:
    entries = {"class": _kind(layer), "keys": layer.keys, "values": layer.values}
    entries |= {name: getattr(layer, name) for name in _NUMBERS if hasattr(layer, name)}
    if entries["class"] == "DynamicSlidingWindowLayer":
        # A Python number is fixed at conversion. This one stays 0 until the window is full.
        entries["dropped"] = entries.pop("cumulative_length") - _length(layer.keys)
    return entries


def _layer(kind: Any, entries: Mapping[str, Any]) -> Any:
    sizes = {name: entries[name] for name in ("sliding_window", "max_cache_len") if name in entries}
    if kind.__name__ == "StaticSlidingWindowLayer":
        sizes["sliding_window"] = sizes["max_cache_len"]
    layer = kind(**sizes)
    for name in entries.keys() & {"keys", "values", *_NUMBERS}:
        setattr(layer, name, _as_torch(entries[name]))
    if "dropped" in entries:
        layer.cumulative_length = entries["dropped"] + _length(layer.keys)
    if (keys := layer.keys) is not None:
        layer.is_initialized, layer.dtype, layer.device = True, keys.dtype, getattr(keys, "device", None)
        if "max_cache_len" in entries:
            layer.batch_size, layer.num_heads, _, layer.k_head_dim = keys.shape
            layer.v_head_dim = layer.values.shape[3]
    return layer


def _length(keys: Any) -> Any:
    return keys.shape[2] if keys is not None and len(keys.shape) == 4 else 0


def _as_torch(item: Any) -> Any:
    if not isinstance(item, np.ndarray):
        return item
    from trtcore_torch.tensors import CPU, from_numpy

    return from_numpy(item, CPU)
