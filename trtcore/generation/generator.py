"""`Generator` and `load_generator`."""

from __future__ import annotations

import dataclasses
import os
import secrets
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtcore.api.model import CompiledModel, model_of
from trtcore.errors import FileError, InputError, NoGpuError
from trtcore.generation import speech
from trtcore.generation.choosing import CHOOSERS
from trtcore.generation.decoder import Decoder
from trtcore.generation.description import Description
from trtcore.generation.limits import Limits
from trtcore.generation.prompts import Prompt, array_of, token_array
from trtcore.generation.settings import Settings, token_ids, unfollowed, whole_number
from trtcore.ir import Array
from trtcore.runtime.dispatch import check_device
from trtcore.runtime.gpu import cuda
from trtcore.runtime.tensors import find_adapter
from trtcore.storage import saved_generator


class Generator:
    """A language model and its caches. `generate` takes transformers' arguments, and gives its result.

    `models` has the compiled step, the encoder if there is one, and the choosers of the next token. With `reference`
    they run on the evaluator. Calls from several threads take turns.
    """

    def __init__(
        self,
        models: Mapping[str, CompiledModel],
        description: Description,
        *,
        reference: bool = False,
        device: int | None = None,
    ) -> None:
        check_device(device, cuda.gpu_count_if_started())
        self.models, self.description, self.reference, self.device = dict(models), description, reference, device
        self._limits = Limits.of({name: each.interface for name, each in models.items()}, description.source_vocabulary)
        self._decoders: dict[int | None, Decoder] = {}
        self._lock = threading.RLock()

    @property
    def max_length(self) -> int:
        """The most tokens of a row, with its prompt."""
        return self._limits.length

    @property
    def max_batch(self) -> int:
        return self._limits.batch

    def generate(self, inputs: Any = None, generation_config: Any = None, **kwargs: Any) -> Any:
        """The tokens, as int64 in a tensor like the input. docs/generation.md lists the arguments."""
        stated = self._stated(generation_config, kwargs)
        given = self.description.defaults | stated
        is_foreign = self.description.has_own_generate and not self.description.transcribes
        if names := ["the model's own generate()"] if is_foreign else self._unfollowed(given):
            return self._generate_elsewhere(names, inputs, generation_config, kwargs)
        if self.description.transcribes:
            return self._transcribe(self._main_input(inputs, given), stated)
        deciding = "max_length" if given.get("max_new_tokens") is None else "max_new_tokens"
        return self._generate(self._main_input(inputs, given), given, stated.get(deciding) is not None)

    def logits(self, tokens: Any, mask: Any = None, source: Any = None, source_mask: Any = None) -> Any:
        """The float32 logits after each row's last token. `source` is an encoder's input.

        Where each row continues a row of the last such call, only its new tokens are read.
        """
        prompt = Prompt.checked(self._limits, tokens, mask, source, source_mask)
        with self._lock:
            return _like(tokens, self._decoder_for(tokens).logits(prompt))

    def save(self, path: str | os.PathLike[str], *, lean: bool = False) -> None:
        """`lean` leaves out the graphs, and so `reference` and rebuilding."""
        models = {name: each.contents(lean=lean) for name, each in self.models.items()}
        description = dataclasses.asdict(self.description) | {"reference": self.reference and not lean}
        saved_generator.write(Path(path), models, description)

    def __repr__(self) -> str:
        return f"<Generator max_length={self.max_length}, max_batch={self.max_batch}>"

    # A frontend's generator overrides the next three.

    def _generate_elsewhere(self, names: Sequence[str], inputs: Any, config: Any, kwargs: dict[str, Any]) -> Any:
        """For a call with settings that the choosers do not have."""
        raise InputError(
            f"the generator does not do {', '.join(names)} by itself. With torch and transformers, a generator from "
            "trtcore_torch hands most such calls to transformers' loop"
        )

    def _fresh_seed(self) -> int:
        return secrets.randbits(64)

    def _for_streamer(self, tokens: Array, like: Any) -> Any:
        return tokens

    def _stated(self, config: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """A keyword of None turns a default off, and an entry of None in a config does not."""
        entries = {} if config is None else config.to_dict() if hasattr(config, "to_dict") else config
        if not isinstance(entries, Mapping):
            raise InputError(f"generation_config must be a GenerationConfig or a dict, not a {type(config).__name__}")
        return {name: x for name, x in entries.items() if x is not None and not name.startswith("_")} | dict(kwargs)

    def _unfollowed(self, given: Mapping[str, Any]) -> list[str]:
        description, limits = self.description, self._limits
        known = {description.input_name, "attention_mask", "streamer", "seed"}
        # Whether a start token goes before these differs among models of images.
        if limits.source_is_text or description.transcribes:
            known |= {"decoder_input_ids", "decoder_attention_mask"}
        known |= speech.KEYS if description.transcribes else set()
        return unfollowed({name: value for name, value in given.items() if name not in known})

    def _main_input(self, inputs: Any, given: Mapping[str, Any]) -> Any:
        named = given.get(name := self.description.input_name)
        if inputs is not None and named is not None:
            raise InputError(f"{name} is given both by position and by keyword")
        if inputs is not None or named is not None:
            return named if inputs is None else inputs
        if self._limits.source is None and (first := token_ids(given, "bos_token_id")):
            return [list(first)]
        raise InputError(f"generate needs {name}")

    def _transcribe(self, features: Any, stated: dict[str, Any]) -> Any:
        given, source = self.description.defaults | stated, array_of(features, self.description.input_name)
        if (tokens := stated.get("decoder_input_ids")) is None:
            tokens = speech.speech_prompt(given, len(np.atleast_1d(source)), lambda x: self.logits(x, source=source))
        first = token_array(tokens, "decoder_input_ids", self._limits.vocabulary).shape[1]
        changed = speech.speech_settings(given | {"temperature": stated.get("temperature")}, first)
        given |= changed | {"decoder_input_ids": tokens}
        whole, settings = self._tokens(features, given, stated.get("max_new_tokens") is not None)
        return _like(features, speech.transcripts(whole[:, first:], settings))

    def _generate(self, inputs: Any, given: Mapping[str, Any], states_length: bool) -> Any:
        return _like(inputs, self._tokens(inputs, given, states_length)[0])

    def _tokens(self, inputs: Any, given: Mapping[str, Any], states_length: bool) -> tuple[Array, Settings]:
        prompt = self._prompt(inputs, given)
        settings = Settings.of(given, prompt.tokens.shape[1], self._limits, states_length)
        streamer, seed = given.get("streamer"), whole_number(given, "seed", 0)
        columns, is_over = [prompt.tokens], np.zeros(len(prompt.tokens), bool)
        with self._lock:
            decoder = self._decoder_for(inputs)
            if streamer is not None:
                streamer.put(self._for_streamer(prompt.tokens.copy(), inputs))
            for chosen in decoder.generate(prompt, settings, self._fresh_seed if seed is None else lambda: seed):
                columns.append(np.where(is_over, settings.pad, chosen.astype(np.int64)))
                if streamer is not None:
                    streamer.put(self._for_streamer(columns[-1].copy(), inputs))
                for end in settings.ends:
                    is_over |= chosen == end
                if is_over.all():
                    break
        if streamer is not None:
            streamer.end()
        if settings.is_cut_short and not is_over.all():
            warnings.warn(f"generation stopped at the generator's max_length of {self.max_length}", stacklevel=4)
        return np.column_stack(columns), settings

    def _prompt(self, inputs: Any, given: Mapping[str, Any]) -> Prompt:
        limits, mask = self._limits, given.get("attention_mask")
        if limits.source is None:
            tokens, pads = token_array(inputs, "input_ids", limits.vocabulary), token_ids(given, "pad_token_id")
            if mask is None and pads and pads[0] not in token_ids(given, "eos_token_id"):
                mask = tokens != pads[0]
            parts = [tokens, mask]
        else:
            source = array_of(inputs, self.description.input_name)
            parts = [*self._decoder_prompt(given, len(np.atleast_1d(source))), source, mask]
        copies = whole_number(given, "num_return_sequences", 1) or 1
        if copies > 1 and not given.get("do_sample"):
            raise InputError("num_return_sequences needs do_sample=True, or num_beams")
        return Prompt.checked(limits, *parts, copies=copies)

    def _decoder_prompt(self, given: Mapping[str, Any], rows: int) -> tuple[Array, Any]:
        starts = token_ids(given, "decoder_start_token_id") or token_ids(given, "bos_token_id")
        if len(starts) not in (1, rows):
            raise InputError(f"decoder_start_token_id must be one token, or one for each of the {rows} rows")
        first, mask = np.broadcast_to(starts, rows)[:, None], given.get("decoder_attention_mask")
        if given.get("decoder_input_ids") is None:
            return first, mask
        tokens = token_array(given["decoder_input_ids"], "decoder_input_ids", self._limits.vocabulary)
        if self.description.transcribes or len(tokens) != rows or (tokens[:, :1] == first).any():
            return tokens, mask
        if mask is not None:
            mask = np.insert(array_of(mask, "decoder_attention_mask"), 0, 1, axis=-1)
        return np.hstack([first, tokens]), mask

    def _decoder_for(self, inputs: Any) -> Decoder:
        """On the generator's GPU, or else on that of the inputs, or else on the thread's."""
        gpu = None
        if not self.reference:
            if not cuda.gpu_count():
                raise NoGpuError("there is no CUDA GPU to generate on; reference=True runs on the CPU")
            adapter = find_adapter(inputs)
            places = self.device, adapter and adapter.describe(inputs).gpu, cuda.current_gpu()
            check_device(gpu := next(each for each in places if each is not None), cuda.gpu_count())
        if gpu not in self._decoders:
            self._decoders[gpu] = Decoder(self.models, self._limits, gpu)
        return self._decoders[gpu]


def load_generator(
    path: str | os.PathLike[str], *, reference: bool | None = None, device: int | None = None
) -> Generator:
    """Open a saved generator. This needs no framework. Its plans are native code: open only files you trust.

    By default it runs on the evaluator only if it was compiled with `reference=True` and there is no GPU.
    """
    with saved_generator.reading(Path(path)) as (saved, described):
        was_reference = described.pop("reference")
        if missing := [name for name in CHOOSERS if name not in saved]:
            raise FileError(f"it has no {missing[0]}")
        generator = Generator({name: model_of(each) for name, each in saved.items()}, Description(**described))
    check_device(device, cuda.gpu_count_if_started())
    generator.device = device
    generator.reference = bool(was_reference and not cuda.gpu_count()) if reference is None else reference
    return generator


def _like(given: Any, array: Array) -> Any:
    adapter = find_adapter(given)
    return array if adapter is None else adapter.from_numpy(array, given)
