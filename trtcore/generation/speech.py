"""Transcription as Whisper's generation config describes it: the prompt of language and task, and the bare result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trtcore.errors import InputError
from trtcore.generation.settings import Settings, token_ids
from trtcore.ir import Array

# The settings that are read here, or that matter only to timestamps and long recordings.
KEYS = {
    *("language", "task", "prompt_ids", "lang_to_id", "task_to_id", "forced_decoder_ids", "no_timestamps_token_id"),
    *("is_multilingual", "alignment_heads", "max_initial_timestamp_index", "prev_sot_token_id"),
}


def speech_prompt(given: Mapping[str, Any], rows: int, logits: Callable[[Array], Array]) -> Array:
    """`logits` gives those after some tokens, from which a language that is not stated is detected."""
    start, language, task = token_ids(given, "decoder_start_token_id"), given.get("language"), given.get("task")
    languages, tasks = given.get("lang_to_id") or {}, given.get("task_to_id") or {}
    forced = [] if language or task else [token for _, token in given.get("forced_decoder_ids") or ()]
    columns: list[Any] = [*start[:1], *(forced or [None])]
    if language:
        names = [language] * rows if isinstance(language, str) else list(language)
        if len(names) != rows:
            raise InputError(f"there are {len(names)} languages for {rows} recordings")
        columns[1] = [_id_of(name if name in languages else f"<|{name}|>", languages, "language") for name in names]
    elif languages and columns[1] is None:
        ids = np.sort(list(languages.values()))
        columns[1] = ids[logits(np.full((rows, 1), columns[0]))[:, ids].argmax(1)]
    if task or (language and tasks):
        columns.append(_id_of(task or "transcribe", tasks, "task"))
    columns = [*token_ids(given, "prompt_ids"), *(each for each in columns if each is not None)]
    columns += [each for each in token_ids(given, "no_timestamps_token_id") if each not in forced]
    return np.stack([np.broadcast_to(each, rows) for each in columns], 1)


def speech_settings(given: Mapping[str, Any], first: int) -> dict[str, Any]:
    """The temperature alone says whether to sample, and `max_length` does not count the prompt."""
    temperature, length = given.get("temperature"), given.get("max_length") or 20
    is_drawn = temperature is not None and temperature != 0
    return {"do_sample": is_drawn, "max_length": length + first if isinstance(length, int) else length}


def transcripts(new: Array, settings: Settings) -> Array:
    """The new tokens without their end tokens."""
    is_over = np.logical_or.accumulate(np.isin(new, settings.ends), 1)
    return np.where(is_over, settings.pad, new)[:, : (~is_over).sum(1).max()]


def _id_of(name: str, table: Mapping[str, int], kind: str) -> int:
    if name not in table:
        known = ", ".join(each.strip("<|>") for each in table) or "none"
        raise InputError(f"the model has no {kind} {name.strip('<|>')!r}; it has {known}")
    return table[name]
