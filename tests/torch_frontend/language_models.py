"""Small language models with random weights, large enough that their tokens depend on the whole prompt."""

import torch
import transformers as hf

VOCABULARY = 331
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_PLAIN = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.1}
_PLAIN |= {"max_position_embeddings": 1024}
_GROUPED = _PLAIN | {"intermediate_size": 192, "num_key_value_heads": 2, "head_dim": 32}
_PAIR = {"d_model": 128, "init_std": 0.2, "decoder_start_token_id": 1}
_PAIR |= {f"{half}_{k}": n for half in ("encoder", "decoder") for k, n in (("layers", 2), ("attention_heads", 4))}
_PAIR |= {"encoder_ffn_dim": 192, "decoder_ffn_dim": 192}
_SETTINGS = {
    "llama": _GROUPED,
    "qwen3": _GROUPED,
    "gemma3_text": _GROUPED
    | {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
    | {"tie_word_embeddings": False},
    "phi3": _GROUPED | {"sliding_window": 9},
    "mistral": _GROUPED | {"sliding_window": 7},
    "mixtral": _GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "gpt2": _PLAIN,
    "gpt_neo": _PLAIN | {"attention_types": [[["global", "local"], 1]], "window_size": 7},
    "bart": _PAIR | {"max_position_embeddings": 64},
    "t5": {"d_model": 128, "d_kv": 32, "d_ff": 192, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0}
    | {"initializer_factor": 1.5},
    "whisper": _PAIR
    | {"num_mel_bins": 16, "max_source_positions": 50, "max_target_positions": 32}
    | {"suppress_tokens": None, "begin_suppress_tokens": None},
}
_SPEECH = {"decoder_start_token_id": 1, "eos_token_id": 2, "pad_token_id": 2, "no_timestamps_token_id": VOCABULARY - 1}
_SPEECH |= {"lang_to_id": {"<|en|>": 3, "<|de|>": 4}, "task_to_id": {"transcribe": 5, "translate": 6}}
_SPEECH |= {"suppress_tokens": list(range(3, 120)), "begin_suppress_tokens": list(range(120, 250))}
_CLASSES = {"bart": hf.AutoModelForSeq2SeqLM, "t5": hf.AutoModelForSeq2SeqLM, "whisper": hf.AutoModelForSpeechSeq2Seq}


def small_model(family, **settings):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(family, **_TOKENS | _SETTINGS[family] | settings)
    model = _CLASSES.get(family, hf.AutoModelForCausalLM).from_config(config).eval()
    if family == "whisper":
        model.generation_config = hf.GenerationConfig(**_SPEECH)
    return model


def some_tokens(rows, length, seed=0):
    return torch.randint(3, VOCABULARY, (rows, length), generator=torch.Generator().manual_seed(seed))
