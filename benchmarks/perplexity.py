"""A language model's perplexity with each format of its weights, on the GPU or else on the evaluator.

The text is the start of Python's language reference, as the standard library has it for `help`.
"""

import argparse
import math
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import trtcore

WINDOWS, TOKENS = 6, 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    name = parser.parse_args().model
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    text = "\n".join(topics.values())[: 10 * WINDOWS * TOKENS]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    windows, plain = tokens[0, : WINDOWS * TOKENS].view(WINDOWS, 1, TOKENS), {"use_cache": False}

    def report(title: str, run: Callable[..., Any]) -> None:
        losses = [torch.nn.functional.cross_entropy(run(x, **plain).logits[0, :-1], x[0, 1:]) for x in windows]
        print(f"{title}: {math.exp(sum(losses) / WINDOWS):.2f}", flush=True)

    report("torch in float32", model)
    options = trtcore.BuildOptions(shared_weights=True, kernels=True, check=False)
    for precision in ("fp16", "int4", "int8", "fp8"):
        compiled = trtcore.compile(model, (windows[0],), kwargs=plain, precision=precision, options=options)
        report(precision, compiled if trtcore.gpu_count() else compiled.reference)


if __name__ == "__main__":
    with torch.no_grad():
        main()
