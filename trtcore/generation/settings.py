"""The arguments of `generate`, under transformers' names, and what the choosers get of them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtcore.errors import InputError
from trtcore.generation.choosing import ANY, CANDIDATES, FEW, GREEDY
from trtcore.generation.limits import Limits
from trtcore.generation.prompts import Prompt, array_of, too_long
from trtcore.ir import Array

_NEVER = np.iinfo(np.int32).max
_DEFAULT_NEW_TOKENS, _DEFAULT_TOP_K = 20, 50
_FOLLOWED = {
    *("max_length", "max_new_tokens", "min_length", "min_new_tokens", "num_return_sequences"),
    *("do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "penalise_padding"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("suppress_tokens", "begin_suppress_tokens", "forced_bos_token_id", "forced_eos_token_id"),
}
# They change no token, unless another setting is given that is not followed either.
_WITHOUT_EFFECT = {
    *("use_cache", "disable_compile", "compile_config", "prefill_chunk_size", "max_cache_len", "tokenizer"),
    *("length_penalty", "early_stopping", "renormalize_logits", "transformers_version"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold"),
    *("assistant_lookbehind", "target_lookbehind"),
}
# The values at which other settings do nothing, besides None.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(
        ("num_beams", "num_beam_groups", "typical_p", "guidance_scale", "encoder_repetition_penalty"), (1,)
    ),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "diversity_penalty"), (0,)),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "penalty_alpha", "remove_invalid_values"), (0,)),
    **dict.fromkeys(("output_scores", "output_logits", "output_attentions", "output_hidden_states"), (False,)),
    **dict.fromkeys(("return_dict_in_generate", "token_healing", "synced_gpus", "low_memory"), (False,)),
    **dict.fromkeys(("is_assistant", "return_timestamps"), (False,)),
    **dict.fromkeys(("logits_processor", "stopping_criteria"), ([],)),
    "cache_implementation": ("dynamic", "static", "hybrid"),
}


def unfollowed(given: Mapping[str, Any]) -> list[str]:
    """The names of the settings that ask for more than the choosers do."""
    names = [name for name, value in given.items() if value is not None and name not in _FOLLOWED | _WITHOUT_EFFECT]
    names = [name for name in names if name not in _NEUTRAL or given[name] not in _NEUTRAL[name]]
    if len(token_ids(given, "forced_eos_token_id")) > 1:
        names.append("forced_eos_token_id")
    return names


@dataclass(frozen=True)
class Settings:
    length: int  # of a row, with its prompt
    is_cut_short: bool = False  # by the generator's limit, below a default length
    ends: tuple[int, ...] = ()
    pad: int = 0
    not_before: Mapping[int, int] = field(default_factory=dict)  # for a token, the first place that it may have
    forced: Mapping[int, int] = field(default_factory=dict)  # for a place, its token
    penalty: float = 1
    penalises_padding: bool = False
    samples: bool = False
    temperature: float = 1
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0

    @classmethod
    def of(cls, given: Mapping[str, Any], first: int, limits: Limits, states_length: bool) -> Settings:
        """For a prompt of `first` tokens. A length that the caller states must fit; a default is cut to fit."""
        new, wanted = whole_number(given, "max_new_tokens", 1), whole_number(given, "max_length", 1)
        wanted = first + (new or _DEFAULT_NEW_TOKENS) if new or not wanted else wanted
        if first >= limits.length or (states_length and wanted > limits.length):
            raise too_long(f"the prompt has {first} tokens, {max(wanted - first, 1)} are to follow", limits.length)
        if wanted <= first:
            raise InputError(f"the prompt has {first} tokens, and max_length is {wanted}; give max_new_tokens")
        ends = token_ids(given, "eos_token_id")
        forced = dict(zip([1], token_ids(given, "forced_bos_token_id"), strict=False))
        begin = first + (first in forced)
        forced |= zip([wanted - 1], token_ids(given, "forced_eos_token_id"), strict=False)
        if outside := [each for each in forced.values() if not 0 <= each < limits.vocabulary]:
            raise InputError(f"the forced token {outside[0]} is not in the model's vocabulary")
        least_new = whole_number(given, "min_new_tokens", 0)
        shortest = whole_number(given, "min_length", 0) or 0 if least_new is None else first + least_new
        not_before = dict.fromkeys(ends, min(shortest, _NEVER))
        not_before |= {x: max(not_before.get(x, 0), begin + 1) for x in token_ids(given, "begin_suppress_tokens")}
        not_before |= dict.fromkeys(token_ids(given, "suppress_tokens"), _NEVER)
        samples = bool(given.get("do_sample"))
        top_k = whole_number({"top_k": _DEFAULT_TOP_K, **given}, "top_k", 0) or 0 if samples else 0
        return cls(
            min(wanted, limits.length),
            wanted > limits.length,
            ends,
            (*token_ids(given, "pad_token_id"), *ends, 0)[0],
            {token: place for token, place in not_before.items() if 0 <= token < limits.vocabulary},
            {place: token for place, token in forced.items() if place < limits.length},
            _positive(given, "repetition_penalty"),
            bool(given.get("penalise_padding")),
            samples,
            _positive(given, "temperature") if samples else 1,
            top_k if top_k < limits.vocabulary else 0,
            _share(given, "top_p", 1) if samples else 1,
            _share(given, "min_p", 0) if samples else 0,
        )

    @property
    def chooser(self) -> str:
        if not self.samples:
            return GREEDY
        return ANY if self.top_k > CANDIDATES or (self.top_k == 0 and self.top_p < 1) else FEW

    def chooser_inputs(self, prompt: Prompt, limits: Limits, seed: Callable[[], int]) -> dict[str, Array]:
        batch, first = prompt.tokens.shape
        not_before, forced = np.zeros(limits.vocabulary, np.int32), np.full(limits.length, -1, np.int32)
        not_before[list(self.not_before)] = list(self.not_before.values())
        forced[list(self.forced)] = list(self.forced.values())
        inputs = {"not_before": not_before, "forced": forced, "offsets": prompt.positions[:, -1] + 1 - first}
        numbers = {"length": first, "penalty": self.penalty}
        if self.penalty != 1:  # or else it changes nothing
            rows, places = np.nonzero(np.logical_or.accumulate(prompt.mask, 1) | self.penalises_padding)
            inputs["seen"] = np.zeros((batch, limits.vocabulary), bool)
            inputs["seen"][rows, prompt.tokens[rows, places]] = True
        if self.samples:
            inputs["draws"] = np.random.default_rng(seed()).random((self.length, 2, batch), np.float32)
            numbers |= {"temperature": self.temperature, "top_k": self.top_k, "top_p": self.top_p, "min_p": self.min_p}
        return inputs | {name: np.array([value]) for name, value in numbers.items()}


def token_ids(given: Mapping[str, Any], name: str) -> tuple[int, ...]:
    """A setting that is one token or several."""
    if (value := given.get(name)) is None:
        return ()
    ids = array_of([value] if isinstance(value, numbers.Number | str) else value, name)
    if ids.size and ids.dtype.kind not in "iu":
        raise InputError(f"{name} must be a token's number or a list of them, not {value!r}")
    return tuple(ids.ravel().tolist())


def whole_number(given: Mapping[str, Any], name: str, least: int) -> int | None:
    if (value := given.get(name)) is None:
        return None
    if not isinstance(value, numbers.Integral) or value < least:
        raise InputError(f"{name} must be an integer of {least} or more, not {value!r}")
    return int(value)


def _positive(given: Mapping[str, Any], name: str) -> float:
    value = 1 if given.get(name) is None else given[name]
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def _share(given: Mapping[str, Any], name: str, default: float) -> float:
    value = default if given.get(name) is None else given[name]
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {value!r}")
    return float(value)
