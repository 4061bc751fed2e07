"""Whole pipelines on a GPU, with `accelerate` and without: `python benchmarks/pipelines.py [sd] [sentences]`.

Weights are seeded, so nothing is downloaded. It needs diffusers, peft and sentence-transformers.
"""

import argparse
import functools
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import trtcore
import trtcore_torch

WORDS = [f"w{index}" for index in range(5000)]
_MINILM = {"hidden_size": 384, "intermediate_size": 1536}
ENCODERS = {
    "all-MiniLM-L6-v2": lambda: transformers.BertModel(transformers.BertConfig(num_hidden_layers=6, **_MINILM)),
    "all-MiniLM-L12-v2": lambda: transformers.BertModel(transformers.BertConfig(num_hidden_layers=12, **_MINILM)),
    "all-mpnet-base-v2": lambda: transformers.MPNetModel(transformers.MPNetConfig()),
}


def seconds(run: Callable[[], object], rounds: int = 5, untimed: int = 2) -> float:
    return seconds_in_turns([run], rounds, untimed)[0]


def seconds_in_turns(runs: list[Callable[[], object]], rounds: int = 5, untimed: int = 2) -> list[float]:
    times = [list(map(_seconds_once, runs)) for _ in range(untimed + rounds)]
    return [statistics.median(each) for each in zip(*times[untimed:], strict=True)]


def _seconds_once(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def error(actual: torch.Tensor, expected: torch.Tensor) -> str:
    return f"{(actual.float() - expected.float()).norm() / expected.float().norm():.1e}"


def tokenizer(length: int) -> transformers.BertTokenizer:
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    return transformers.BertTokenizer(vocab=vocabulary, model_max_length=length)


def accelerated(given: argparse.Namespace, target: object, run: Callable[[], object]) -> trtcore_torch.Handle:
    options = trtcore.BuildOptions(max_cuda_graphs=64) if given.no_kernels else None
    started = time.perf_counter()
    handle = trtcore_torch.accelerate(target, run, options=options, reference=given.small)
    print(f"accelerate took {time.perf_counter() - started:.0f} s\n{handle}")
    return handle


def stable_diffusion(given: argparse.Namespace) -> None:
    import diffusers

    widths, width = ((32,) * 4, 48) if given.small else ((128, 256, 512, 512), 768)
    sizes = {"block_out_channels": widths, "sample_size": 16} if given.small else {"sample_size": 64}
    text = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": 12}
    with torch.device(given.device):
        unet = diffusers.UNet2DConditionModel(cross_attention_dim=width, **sizes).eval()
        encoder = transformers.CLIPTextModel(transformers.CLIPTextConfig(**text)).eval()
        blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
        vae = diffusers.AutoencoderKL(block_out_channels=widths, layers_per_block=2, sample_size=512, **blocks).eval()
    scheduler = diffusers.DDIMScheduler(1000, 0.00085, 0.012, "scaled_linear", clip_sample=False, steps_offset=1)
    pipe = diffusers.StableDiffusionPipeline(vae, encoder, tokenizer(77), unet, scheduler, None, None, None, False)
    pipe.to(given.device, given.dtype).set_progress_bar_config(disable=True)

    def image(steps: int = given.steps) -> torch.Tensor:
        generator = torch.Generator(given.device).manual_seed(0)
        return pipe("w1 w2 w3", num_inference_steps=steps, generator=generator, output_type="pt").images

    expected, eager = image(), seconds(image, 3, 0)
    handle = accelerated(given, pipe, lambda: image(2))
    ours = seconds(image)
    print(
        f"eager {eager:.3f} s; trtcore {ours:.3f} s, error {error(image(), expected)}, {handle.eager_calls} eager calls"
    )
    if given.lora:
        swap_adapters(given, pipe, image)
        print(f"{handle.eager_calls} eager calls")
    handle.restore()
    decode = vae.decode
    for mode in given.modes:
        pipe.unet, vae.decode = (torch.compile(each, mode=mode) for each in (unet, decode))
        theirs = seconds(image, untimed=3)
        print(f"torch.compile ({mode}) {theirs:.3f} s; trtcore is {theirs / ours:.2f}x as fast")


def swap_adapters(given: argparse.Namespace, pipe: Any, image: Callable[[], torch.Tensor]) -> None:
    """None was there at the recording. Each time is that of a change's first call of the UNet."""
    unet, like = pipe.unet, {"device": given.device, "dtype": given.dtype}
    side, width = unet.config.sample_size, unet.config.cross_attention_dim
    call = torch.randn(2, 4, side, side, **like), torch.tensor(500, device=given.device)
    # As the pipeline passes them.
    settings = dict.fromkeys(("timestep_cond", "cross_attention_kwargs", "added_cond_kwargs")) | {"return_dict": False}
    settings["encoder_hidden_states"] = torch.randn(2, 77, width, **like)

    def load(name: str, rank: int) -> None:
        weights = {}
        for path, layer in targets.items():
            outputs, inputs, *pixel = layer.weight.shape
            weights[f"unet.{path}.lora_A.weight"] = torch.randn(rank, inputs, *pixel) * inputs**-0.5
            weights[f"unet.{path}.lora_B.weight"] = torch.randn(outputs, rank, *pixel) * rank**-0.5 * 0.3
        pipe.load_lora_weights(weights, adapter_name=name)

    layers = ((path, each) for path, each in unet.named_modules() if "attentions" in path)
    targets = {path: each for path, each in layers if isinstance(each, torch.nn.Linear | torch.nn.Conv2d)}
    changes = {
        f"load one of rank 16 on {len(targets)} layers": lambda: load("a", 16),
        "load another of rank 64": lambda: load("b", 64),
        "mix the two": lambda: pipe.set_adapters(["a", "b"], [0.4, 0.8]),
        "fuse them": pipe.fuse_lora,
        "unfuse and unload": lambda: (pipe.unfuse_lora(), pipe.unload_lora_weights()),
    }
    for name, change in changes.items():
        before = unet(*call, **settings)[0]
        theirs, ours = seconds(change, 1, 0), seconds(lambda: unet(*call, **settings), 1, 0)
        expected = type(unet).forward(unet, *call, **settings)[0]
        now, then = error(unet(*call, **settings)[0], expected), error(before, expected)
        print(
            f"{name}: diffusers {theirs:.2f} s, trtcore {ours:.2f} s; error {now}, and {then} with the old weights; "
            f"an image takes {seconds(image, 3, 1):.3f} s"
        )


def sentences(given: argparse.Namespace) -> None:
    for name in given.encoders:
        print(f"In the shape of {name}")
        encode_sentences(given, ENCODERS[name]())


def encode_sentences(given: argparse.Namespace, encoder: transformers.PreTrainedModel) -> None:
    """Three copies take turns, so that a change in the host's speed meets them all."""
    import sentence_transformers

    with tempfile.TemporaryDirectory() as folder:
        encoder.save_pretrained(folder)
        tokenizer(256).save_pretrained(folder)
        copies = [sentence_transformers.SentenceTransformer(folder, device=given.device) for _ in range(3)]
        eager, ours, idle = (each.to(given.dtype) for each in copies)
    draws = random.Random(0)
    texts = [" ".join(draws.choices(WORDS, k=draws.randint(3, 60))) for _ in range(40 if given.small else 2000)]
    few = texts[: len(texts) // 10]
    runs = {
        "in batches, as arrays": lambda model: torch.from_numpy(model.encode(texts)),
        "in batches, as tensors": lambda model: model.encode(texts, convert_to_tensor=True),
        "one by one": lambda model: torch.stack([model.encode(each, convert_to_tensor=True) for each in few]),
    }
    handle = accelerated(given, ours, lambda: [ours.encode(texts[:40]), ours.encode(texts[-1])])
    blank = eager.encode(texts[:32], convert_to_tensor=True)
    idle.forward = lambda features, **_: {"sentence_embedding": blank[: len(features["input_ids"])]}
    for name, run in runs.items():
        # One by one, the idle copy sets no limit: it makes each call's `to` and `eval`, which `accelerate` skips.
        models = (eager, ours) if name == "one by one" else (eager, ours, idle)
        theirs, mine, *least = seconds_in_turns([functools.partial(run, each) for each in models])
        print(
            f"{name}: eager {theirs:.3f} s; trtcore {mine:.3f} s, {theirs / mine:.2f}x",
            f"error {error(run(ours), run(eager))}",
            *(f"a model that takes no time gives {theirs / each:.2f}x" for each in least),
            sep="; ",
        )
    print(f"{handle.eager_calls} eager calls")


def main() -> None:
    parts = {"sd": stable_diffusion, "sentences": sentences}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--modes", nargs="*", default=["default", "reduce-overhead"], help="torch.compile's")
    parser.add_argument("--encoders", nargs="+", choices=list(ENCODERS), default=list(ENCODERS))
    parser.add_argument("--no-kernels", action="store_true")
    parser.add_argument("--lora", action="store_true", help="then load, mix, fuse and unload adapters")
    parser.add_argument("--small", action="store_true", help="try this script on the evaluator, with no GPU")
    given = parser.parse_args()
    given.device, given.dtype = ("cpu", torch.float32) if given.small else ("cuda", torch.float16)
    torch.manual_seed(0)
    with torch.no_grad():
        for name in given.parts:
            parts[name](given)


if __name__ == "__main__":
    main()
