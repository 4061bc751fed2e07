"""Traces a transformers model's decoding step and its encoder, through the `Cache` interface that all of them share."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

import trtcore
from trtcore.sdk import ConversionError, Dim, Graph, Input
from trtcore_torch.generation.fixed_cache import FixedCache
from trtcore_torch.isolation import TRACING, stand_in

CHUNK = 512  # the most tokens of a prompt in one step
_TOLERANCES, _FLOAT32_TOLERANCE = {torch.float16: 0.05, torch.bfloat16: 0.25}, 0.01
_ATTENTION_LAYERS = ("full_attention", "sliding_attention", "chunked_attention", "attention", "moe", "mlp")


@dataclasses.dataclass(frozen=True)
class Traced:
    """See trtcore/generation/graphs.py for the graphs' inputs and results."""

    step: Graph
    encoder: Graph | None
    source: Tensor | None  # an example of the encoder's input


def trace(model: Any, max_length: int, max_batch: int) -> Traced:
    config = model.config.get_text_config(decoder=True)
    if others := sorted(set(getattr(config, "layer_types", None) or ()) - set(_ATTENTION_LAYERS)):
        raise ConversionError(f"a generator keeps only keys and values, and the model has {others[0]} layers")
    length = min(max_length, _position_limit(config, "max_target_positions") or max_length)
    batch = Dim("batch", min=1, opt=1, max=max_batch) if max_batch > 1 else 1
    with TRACING, _traceable(stand_in(model), length) as own:
        source = _source_example(own, max_length) if model.config.is_encoder_decoder else None
        written, crossed, hidden = _first_step(own, source)
        tokens = Dim("tokens", min=1, opt=min(128, length), max=min(CHUNK, length))
        inputs: dict[str, Any] = {name: Input((batch, tokens), "int32") for name in ("tokens", "positions")}
        inputs |= {name: Input((1,), "int32") for name in ("start", "last")}
        inputs |= {"mask": Input((batch, length), "int32"), "cache": _inputs_like(written, batch, length)}
        encoder = None
        if source is not None and hidden is not None:
            is_text = not source.is_floating_point()
            longest = min(max_length, _position_limit(model.config) or max_length) if is_text else hidden.shape[1]
            inputs["cross"] = _inputs_like(crossed, batch, longest)
            inputs["encoded"] = Input((batch, longest, hidden.shape[2]), hidden.dtype)
            shape = (batch, Dim("source", min=1, opt=min(128, longest), max=longest)) if is_text else None
            given = {"source": Input(shape, "int32") if shape else Input((batch, *source.shape[1:]), "float32")}
            if shape:
                inputs["source_mask"], given["encoder_mask"] = Input((batch, longest), "int32"), given["source"]
            encoder = _converted(_Encoder(own), given)
        problems = []
        for shifts in (False, True):
            try:
                _check_step(step := _Step(own, shifts), written, crossed, hidden, length)
                return Traced(_converted(step, inputs), encoder, source)
            except ConversionError as error:
                problems.append(error)
        raise problems[0]


def cache_keyword(model: Any) -> str:
    """transformers has renamed it."""
    parameters = inspect.signature(model.forward).parameters
    for name in ("past_key_values", "cache"):
        if name in parameters:
            return name
    raise ConversionError(f"{type(model).__name__} takes no cache of keys and values, which a generator needs")


def _converted(wrapper: torch.nn.Module, inputs: Mapping[str, Any]) -> Graph:
    """Layers have the names that they have in the model, for `keep_fp32` and for messages."""
    graph = trtcore.convert(wrapper, kwargs=inputs)
    for node in graph.body.walk():
        node.location = dataclasses.replace(node.location, layer=node.location.layer.removeprefix("model."))
    return graph


def _position_limit(config: Any, *names: str) -> int | None:
    """Learned positions end; rotary ones go on."""
    if getattr(config, "rope_parameters", None):
        return None
    limits = (getattr(config, name, None) for name in (*names, "max_position_embeddings", "max_seq_len"))
    return next((each for each in limits if isinstance(each, int) and each > 0), None)


@contextlib.contextmanager
def _traceable(model: Any, length: int) -> Iterator[Any]:
    """With what torch.export cannot follow replaced by an equal. It may be the user's own object, so all is undone."""
    with contextlib.ExitStack() as undo:

        def change(owner: Any, name: str, value: Any) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for module in model.modules():
            if (config := getattr(module, "config", None)) is None:
                continue
            if getattr(config, "_attn_implementation", None) not in (None, "eager", "sdpa"):
                change(config, "_attn_implementation", "sdpa" if model._supports_sdpa else "eager")
            if hasattr(module, "_apply_gate") and getattr(config, "_experts_implementation", "") != "grouped_mm":
                change(config, "_experts_implementation", "grouped_mm")
            if isinstance(kinds := getattr(module, "rope_type", None), str):
                change(module, "rope_type", _fixed_rope(kinds, config.rope_parameters, config, length))
            elif isinstance(kinds, dict):
                fixed = {x: _fixed_rope(kind, config.rope_parameters[x], config, length) for x, kind in kinds.items()}
                change(module, "rope_type", fixed)
        yield model


def _fixed_rope(kind: str, parameters: Mapping[str, Any], config: Any, length: int) -> str:
    """Some kinds change their frequencies past a length, which outdates the cache. Below it they are constant."""
    if kind != "longrope" and "dynamic" not in kind:
        return kind
    limit = parameters["original_max_position_embeddings"] if kind == "longrope" else config.max_position_embeddings
    if length > limit:
        raise ConversionError(f"the model's {kind} positions change past {limit} tokens; give max_length={limit}")
    return "default"


def _source_example(model: Any, max_length: int) -> Tensor:
    """Text of any length, or features of the one shape that the configuration states."""
    config, name = model.get_encoder().config, model.main_input_name
    if name == "input_ids":
        return torch.arange(3, 3 + min(4, max_length), device=model.device)[None]
    if name == "input_features" and hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        frames = config.max_source_positions
        for layer in model.get_encoder().children():
            frames *= layer.stride[0] if isinstance(layer, torch.nn.Conv1d) else 1
        shape: tuple[int, ...] = (config.num_mel_bins, frames)
    elif name == "pixel_values" and hasattr(config, "image_size"):
        size = config.image_size
        shape = (config.num_channels, *((size, size) if isinstance(size, int) else size))
    else:
        raise ConversionError(f"the shape of the encoder's {name!r} does not follow from the model's configuration")
    return torch.randn(1, *shape, generator=torch.Generator().manual_seed(0)).to(model.device, model.dtype)


def _first_step(model: Any, source: Tensor | None) -> tuple[dict[str, Tensor], dict[str, Tensor], Tensor | None]:
    """Runs one token, for the shapes of the two kinds of keys and values, and of the encoder's result."""
    own, cross = FixedCache(), FixedCache()
    token = torch.zeros((1, 1), dtype=torch.int64, device=model.device)
    try:
        with torch.no_grad():
            hidden = None if source is None else model.get_encoder()(**{model.main_input_name: source})[0]
            _decode(model, token, own, cross, hidden)
    except ConversionError:
        raise
    except Exception as error:
        raise _no_fixed_cache(model, f"{type(error).__name__}: {error}") from error
    if not own.tensors() or (hidden is not None and not cross.tensors()):
        raise ConversionError(f"{type(model).__name__} does not keep its keys and values in the cache that it is given")
    return own.tensors(), cross.tensors(), hidden


def _check_step(
    step: _Step, written: Mapping[str, Tensor], crossed: Mapping[str, Tensor], hidden: Tensor | None, length: int
) -> None:
    """A model may run on a fixed cache and be wrong on it. Two chunks must give what one call with no cache gives."""
    model, count = step.model, min(length, 6)
    tokens = some_tokens(model, count)
    caches = {name: x.new_zeros(1, x.shape[1], length, x.shape[3]) for name, x in written.items()}
    places, mask = torch.arange(count).to(tokens)[None], tokens.new_ones(1, length)
    rest = () if hidden is None else (dict(crossed), hidden)
    try:
        with torch.no_grad():
            expected = _decode(model, tokens, None, None, hidden)[:, -1]
            for part in (slice(0, count // 2), slice(count // 2, count)):
                where = places[0, part][:1], places[0, -1:]
                found, own = step.run(tokens[:, part], places[:, part], *where, mask, caches, *rest)
                caches = own.tensors()
    except ConversionError:
        raise
    except Exception as error:
        raise _no_fixed_cache(model, f"{type(error).__name__}: {error}") from error
    if not departure(found, expected) <= _TOLERANCES.get(model.dtype, _FLOAT32_TOLERANCE):
        raise _no_fixed_cache(model, "its logits differ from those that it gives with no cache")


def some_tokens(model: Any, count: int) -> Tensor:
    """From a part of the vocabulary that seldom has special ones."""
    size, seeded = model.config.get_text_config(decoder=True).vocab_size, torch.Generator().manual_seed(0)
    return torch.randint(size // 8, size // 2 + 1, (1, count), generator=seeded, device="cpu").to(model.device)


def departure(found: Tensor, expected: Tensor) -> float:
    """The error of logits, relative to their spread."""
    is_compared = expected.isfinite()
    found, expected = found[is_compared].float(), expected[is_compared].float()
    return float((found - expected).square().mean().sqrt() / expected.std().clamp(min=1e-12))


def _no_fixed_cache(model: Any, reason: str) -> ConversionError:
    return ConversionError(f"{type(model).__name__} does not run on a fixed cache of keys and values: {reason}")


def _inputs_like(tensors: Mapping[str, Tensor], batch: Dim | int, length: int) -> dict[str, Input]:
    return {name: Input((batch, x.shape[1], length, x.shape[3]), x.dtype) for name, x in tensors.items()}


def _decode(model: Any, tokens: Tensor, own: Any, cross: Any, hidden: Tensor | None, **more: Any) -> Any:
    """With an `own` cache of None, it keeps none."""
    cache = own
    if hidden is None:
        more["input_ids"] = tokens
    else:
        cache = own and transformers.EncoderDecoderCache(own, cross)
        more |= {"decoder_input_ids": tokens, "encoder_outputs": BaseModelOutput(last_hidden_state=hidden)}
    return model(**more, **{cache_keyword(model): cache}, use_cache=own is not None, return_dict=True).logits


class _Step(torch.nn.Module):
    """With `shifts`, the model sees the newest keys last, which costs a copy of them."""

    def __init__(self, model: Any, shifts: bool) -> None:
        super().__init__()
        self.model, self._shifts = model, shifts

    def forward(self, **inputs: Any) -> Tensor:
        return self.run(**inputs)[0]

    def run(
        self,
        tokens: Tensor,
        positions: Tensor,
        start: Tensor,
        last: Tensor,
        mask: Tensor,
        cache: dict[str, Tensor],
        cross: dict[str, Tensor] | None = None,
        encoded: Tensor | None = None,
        source_mask: Tensor | None = None,
    ) -> tuple[Tensor, FixedCache]:
        first, past, shown = start.long()[0], mask.shape[1] - tokens.shape[1], None
        if self._shifts:
            places = torch.arange(mask.shape[1], device=mask.device) + (first - past)
            shown = places.clamp(min=0)
            mask = mask.index_select(1, shown) * (places >= 0)
        more: dict[str, Any] = {"attention_mask": mask}
        if encoded is not None:
            more = {"decoder_attention_mask": mask, "attention_mask": source_mask}
        elif "position_ids" in inspect.signature(self.model.forward).parameters:
            more["position_ids"] = positions.long()
        wanted, picked = last.long().clamp(max=tokens.shape[1] - 1), []

        def pick(head: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            picked.append(head)
            return args[0].index_select(1, wanted), *args[1:]

        own, head = FixedCache(cache, first, shown, past), self.model.get_output_embeddings()
        with head.register_forward_pre_hook(pick) if head is not None else contextlib.nullcontext():
            logits: Tensor = _decode(self.model, tokens.long(), own, FixedCache(cross), encoded, **more)
        return (logits if picked else logits.index_select(1, wanted))[:, 0], own


class _Encoder(torch.nn.Module):
    """The decoder runs too, since it makes the keys and values. The rest of it is dead code."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor, encoder_mask: Tensor | None = None) -> dict[str, dict[str, Tensor]]:
        model, cross = self.model, FixedCache()
        more = {} if encoder_mask is None else {"attention_mask": encoder_mask}
        source = source.to(model.dtype) if source.is_floating_point() else source.long()
        hidden = model.get_encoder()(**{model.main_input_name: source}, **more)[0]
        token = torch.zeros((source.shape[0], 1), dtype=torch.int64, device=source.device)
        _decode(model, token, FixedCache(), cross, hidden, **more)
        return {"cross": cross.tensors()}
