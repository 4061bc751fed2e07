"""Chats with SmolLM2-135M-Instruct. Each argument is a turn; with none, it reads them from the terminal."""

import sys
from collections.abc import Iterable, Iterator

from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import trtcore
import trtcore_torch

NAME, NEW_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 200


def typed() -> Iterator[str]:
    try:
        while line := input("> "):
            yield line
    except EOFError:
        return


def main(turns: Iterable[str]) -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME)
    has_gpu = trtcore.gpu_count() > 0
    print("Building the engines" if has_gpu else "Building the engines; with no GPU, the evaluator answers slowly")
    lm = trtcore_torch.compile_generator(model, 1024, precision="fp16" if has_gpu else "fp32", reference=not has_gpu)
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    messages: list[dict[str, str]] = []
    for turn in turns:
        messages.append({"role": "user", "content": turn})
        while True:
            prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
            length = prompt["input_ids"].shape[1]
            if length + NEW_TOKENS <= lm.max_length or len(messages) == 1:
                break
            del messages[:2]  # the oldest exchange makes room
        tokens = lm.generate(**prompt, max_new_tokens=NEW_TOKENS, streamer=streamer)
        answer = tokenizer.decode(tokens[0, length:], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main(sys.argv[1:] or typed())
