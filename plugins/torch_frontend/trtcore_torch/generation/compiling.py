"""`compile_generator`."""

from __future__ import annotations

import inspect
import sys
import warnings
from typing import Any

import torch

import trtcore
from trtcore.sdk import ConversionError
from trtcore_torch.generation.generator import TorchGenerator

_PRECISIONS = (None, "fp32", "fp16", "bf16", "int8", "fp8", "int4")
# The error of the logits, relative to their spread, at which the check warns.
_TOLERANCES = {"fp32": 0.03, "fp16": 0.1, "bf16": 0.3, "int8": 0.3, "fp8": 0.5, "int4": 0.8}
_MOST_WEIGHTS_EVALUATED = 1 << 29


def compile_generator(
    model: Any,
    max_length: int = 2048,
    max_batch: int = 1,
    precision: str | None = None,
    options: trtcore.BuildOptions | None = None,
    reference: bool = False,
) -> TorchGenerator:
    """Build the engines of a causal or encoder-decoder transformers model. This needs no GPU.

    `max_length` is the most tokens of a row, with its prompt, and `max_batch` the most rows. "int8", "fp8" and "int4"
    are for the weights alone. With `reference`, the generator runs on the evaluator.
    """
    transformers = sys.modules.get("transformers")
    if transformers is None or not isinstance(model, transformers.PreTrainedModel) or not model.can_generate():
        raise ConversionError(f"a {type(model).__name__} is no transformers model that can generate")
    for name, count, least in (("max_length", max_length, 2), ("max_batch", max_batch, 1)):
        if type(count) is not int or count < least:
            raise ConversionError(f"{name} must be an integer of {least} or more, not {count!r}")
    if precision not in _PRECISIONS:
        raise ConversionError(f"precision must be one of {', '.join(map(repr, _PRECISIONS))}, not {precision!r}")
    if not isinstance(options, trtcore.BuildOptions | None):
        raise ConversionError(f"options must be a trtcore.BuildOptions, not a {type(options).__name__}")
    if model.training:
        raise ConversionError("the model is in training mode; call .eval() on it")
    from trtcore_torch.generation.tracing import trace

    traced = trace(model, max_length, max_batch)
    core = trtcore.build_generator(
        traced.step, traced.encoder, precision=precision, options=options, reference=reference, **_description(model)
    )
    generator = TorchGenerator(core, type(model))
    if options is None or options.check:
        _check(generator, model, traced.source, precision)
    return generator


def _description(model: Any) -> dict[str, Any]:
    import transformers

    from trtcore_torch.generation import shell

    has_own_generate = type(model).generate is not transformers.GenerationMixin.generate
    frontend, standard = shell.described(model), shell.standard_entries(model.generation_config)
    entries = frontend["generation_config"].items()
    defaults = {name: x for name, x in entries if name in standard or (has_own_generate and name[0] != "_")}
    # Its releases differ in this; those that skip padding take a length for each row.
    penalty = inspect.signature(transformers.RepetitionPenaltyLogitsProcessor).parameters["prompt_ignore_length"]
    defaults["penalise_padding"] = "Tensor" not in str(penalty.annotation)
    reads_text = model.config.is_encoder_decoder and model.main_input_name == "input_ids"
    return {
        "defaults": defaults,
        "input_name": model.main_input_name,
        "source_vocabulary": model.get_input_embeddings().weight.shape[0] if reads_text else 0,
        "has_own_generate": has_own_generate,
        "frontend": frontend,
    }


def _check(generator: TorchGenerator, model: Any, source: torch.Tensor | None, precision: str | None) -> None:
    """A short prompt and one step after it, against the model's forward with no cache."""
    own = TorchGenerator(generator)  # its buffers and bound calls go with it
    own.reference = generator.reference or not trtcore.gpu_count() or bool(generator.models["step"].options.gpus)
    if own.reference and model.num_parameters() > _MOST_WEIGHTS_EVALUATED:
        return
    from trtcore_torch.generation.tracing import departure, some_tokens

    tokens = some_tokens(model, count := min(6, generator.max_length))
    inputs = {"input_ids": tokens} if source is None else {model.main_input_name: source, "decoder_input_ids": tokens}
    with torch.no_grad():
        expected = model(**inputs, use_cache=False, return_dict=True).logits[0, -2:]
    found = torch.cat([own.logits(tokens[:, :end], source=source) for end in (count - 1, count)])
    error = departure(found, expected)
    kinds = precision or "fp32", {torch.float16: "fp16", torch.bfloat16: "bf16"}.get(model.dtype, "fp32")
    if not error <= max(_TOLERANCES[each] for each in kinds):
        warnings.warn(
            f"the generator's logits depart from the model's by {error:.2g} of their spread. "
            'Try a wider precision, such as "bf16" or "fp32"; BuildOptions(check=False) turns this check off',
            trtcore.AccuracyWarning,
            stacklevel=3,
        )
