"""transformers' own `generate`, on a model with no weights whose forward is a generator's step.

It is told to keep no cache, so each step gets whole rows. The generator finds which rows they continue.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.utils import _pytree as pytree
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutputWithPast

from trtcore.sdk import InputError
from trtcore_torch.generation.generator import TorchGenerator
from trtcore_torch.tensors import device_among, to_numpy

_INPUTS = {"attention_mask", "decoder_input_ids", "decoder_attention_mask", "use_cache"}
_BEYOND_LOGITS = {
    *("output_attentions", "output_hidden_states", "return_token_timestamps", "past_key_values", "cache"),
    *("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit", "use_mtp", "custom_generate"),
    *("cache_config", "penalty_alpha", "dola_layers"),
}
_LOOP_ARGUMENTS = ("tokenizer", "seed")
_PLAIN_CACHES = (None, "dynamic", "static", "hybrid")


def described(model: Any) -> dict[str, Any]:
    """What `shell_of` needs, as JSON."""
    own = (each for each in type(model).__mro__ if each.__module__.startswith("transformers.models."))
    return {
        "class": next((each.__name__ for each in own), None),
        "config": json.loads(model.config.to_json_string(use_diff=False)),
        "generation_config": json.loads(model.generation_config.to_json_string()),
    }


def standard_entries(config: Any) -> dict[str, Any]:
    """The settings of a generation config that transformers' loop reads."""
    names = vars(transformers.GenerationConfig())
    return {name: x for name, x in vars(config).items() if name in names and x is not None and name[0] != "_"}


def shell_of(description: Mapping[str, Any], model_class: Any) -> Any:
    model_class = model_class or getattr(transformers, description["class"] or "", None)
    if not (isinstance(model_class, type) and issubclass(model_class, transformers.PreTrainedModel)):
        raise InputError(f"this call needs transformers' loop, and transformers has no {description['class']}")
    config_class: Any = model_class.config_class
    with torch.device("meta"):
        shell = model_class(config_class.from_dict(copy.deepcopy(description["config"])))
    shell.generation_config = transformers.GenerationConfig.from_dict(copy.deepcopy(description["generation_config"]))
    # transformers reads the signature, to learn which inputs to make.
    forward = functools.wraps(model_class.forward)(lambda self, **kwargs: self._step(**kwargs))
    members = {"forward": forward, "__module__": model_class.__module__}
    shell.__class__ = type(model_class.__name__, (_Weightless, model_class, _Loop), members)
    return shell.eval()


def generate(shell: Any, generator: TorchGenerator, inputs: Any, config: Any, kwargs: dict[str, Any]) -> Any:
    config = transformers.GenerationConfig(**config) if isinstance(config, Mapping) else config
    _refuse_what_needs_weights(shell, config, kwargs)
    if inputs is None:
        inputs = kwargs.pop(shell.main_input_name, None)
    is_torch = inputs is None or isinstance(inputs, Tensor)
    device = device_among([inputs, kwargs.get("attention_mask")])
    for name in kwargs.keys() & {*_INPUTS, "prompt_ids"} - {"use_cache"}:
        kwargs[name] = _tensor(kwargs[name], device)
    seed = kwargs.pop("seed", None)
    shell._generator, shell._device = generator, device
    try:
        with contextlib.ExitStack() as stack:
            if seed is not None:
                stack.enter_context(torch.random.fork_rng())
                torch.manual_seed(seed)
            result = shell.generate(_tensor(inputs, device), config, **kwargs)
    finally:
        shell._generator = None  # a cycle would keep its GPU memory until the next collection
    return result if is_torch else pytree.tree_map_only(Tensor, to_numpy, result)


def _tensor(item: Any, device: torch.device) -> Tensor | None:
    return (
        None if item is None else torch.as_tensor(item if isinstance(item, Tensor) else np.array(item), device=device)
    )


def _refuse_what_needs_weights(shell: Any, config: Any, kwargs: Mapping[str, Any]) -> None:
    given = standard_entries(shell.generation_config) | (standard_entries(config) if config else {}) | dict(kwargs)
    others = inspect.signature(shell.forward).parameters.keys() - _INPUTS - {shell.main_input_name}
    names = [x for x in given if x in _BEYOND_LOGITS | others and given[x] is not None and given[x] is not False]
    if given.get("cache_implementation") not in _PLAIN_CACHES:
        names.append("cache_implementation")
    known = {*vars(transformers.GenerationConfig()), *vars(shell.generation_config), *_INPUTS, *_LOOP_ARGUMENTS}
    for each in type(shell).__mro__:
        known.update(inspect.signature(each.generate).parameters if "generate" in vars(each) else ())
    if unknown := [name for name in kwargs if name not in {*known, *names, *others, shell.main_input_name}]:
        raise InputError(f"generate has no argument {unknown[0]!r}")
    if names:
        raise InputError(f"a generator cannot do {', '.join(names)}: it reads tokens, and gives one token's logits")


class _Weightless:
    """It comes before the model's class."""

    _generator: TorchGenerator
    _device: torch.device
    config: Any
    main_input_name: str

    @property
    def device(self) -> torch.device:
        return self._device

    def get_encoder(self, *args: Any, **kwargs: Any) -> torch.nn.Module:
        return _Passing(self.main_input_name)

    def _step(self, attention_mask: Tensor | None = None, **given: Any) -> Any:
        tokens, mask, rest = given.get("input_ids"), attention_mask, ()
        if self.config.is_encoder_decoder:
            tokens, mask = given["decoder_input_ids"], given.get("decoder_attention_mask")
            source = (
                given[self.main_input_name] if given.get("encoder_outputs") is None else given["encoder_outputs"][0]
            )
            rest = source, attention_mask

        def at(place: int) -> Tensor:
            part = np.s_[:, : range(tokens.shape[1])[place] + 1]
            logits: Tensor = self._generator.logits(tokens[part], None if mask is None else mask[part], *rest)
            return logits

        logits: Any = _Logits(at)
        return CausalLMOutputWithPast(logits=logits)


class _Loop(transformers.GenerationMixin):
    """It comes after the model's class, so it gets each call that a model's own `generate` makes."""

    _generator: TorchGenerator

    def generate(self, inputs: Any = None, generation_config: Any = None, **kwargs: Any) -> Any:  # type: ignore[override]
        if generation_config is not None and self._generator.description.has_own_generate:
            stated = _with_suppressed(standard_entries(generation_config) | kwargs)
            if (tokens := self._generator.generate_on_gpu(inputs, stated)) is not None:
                return tokens
        uncached = {"use_cache": False, "cache_implementation": None, "prefill_chunk_size": None}
        if generation_config is None:
            return super().generate(inputs, **kwargs | uncached)
        generation_config = copy.deepcopy(generation_config)
        generation_config.update(**uncached)
        return super().generate(inputs, generation_config, **{x: kwargs[x] for x in kwargs if x not in uncached})


def _with_suppressed(stated: dict[str, Any]) -> dict[str, Any]:
    """Whisper turns two settings into processors, and this turns them back."""
    others, prompt = [], stated.get("decoder_input_ids")
    for each in stated.get("logits_processor") or ():
        if type(each) is transformers.SuppressTokensLogitsProcessor:
            name = "suppress_tokens"
        elif type(each) is transformers.SuppressTokensAtBeginLogitsProcessor and (
            prompt is not None and each.begin_index == prompt.shape[1]
        ):
            name = "begin_suppress_tokens"
        else:
            others.append(each)
            continue
        stated[name] = [*(stated.get(name) or ()), *getattr(each, name).tolist()]
    return stated | {"logits_processor": others}


class _Passing(torch.nn.Module):
    """Stands for the encoder, and hands its input on: the generator encodes it with the first step."""

    def __init__(self, input_name: str) -> None:
        super().__init__()
        self._input_name = input_name

    def forward(self, **kwargs: Any) -> Any:
        return BaseModelOutput(last_hidden_state=kwargs[self._input_name])


class _Logits:
    """Stands for [rows, tokens, vocabulary], of which a place is computed when it is asked for."""

    def __init__(self, at: Callable[[int], Tensor]) -> None:
        self._at = at

    def __getitem__(self, index: Any) -> Tensor:
        if not (isinstance(index, tuple) and len(index) > 1 and isinstance(index[1], int)):
            raise InputError("this way of generating needs the logits of many tokens at once, which a generator lacks")
        return self._at(index[1])[index[0], *index[2:]]
