"""Whole pipelines on a GPU, with `accelerate` and without: `python benchmarks/pipelines.py [sd] [lora] [sentences]`.

Weights are seeded, so nothing is downloaded. It needs diffusers, and sentence-transformers for the sentences.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable

import torch
import transformers

import trtcore
import trtcore_torch

WORDS = [f"w{index}" for index in range(5000)]


def seconds(run: Callable[[], object], rounds: int = 5, untimed: int = 2) -> float:
    times = []
    for _ in range(untimed + rounds):
        started = time.perf_counter()
        run()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[untimed:])


def error(actual: torch.Tensor, expected: torch.Tensor) -> str:
    return f"{(actual.float() - expected.float()).norm() / expected.float().norm():.1e}"


def tokenizer(length: int) -> transformers.BertTokenizer:
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    return transformers.BertTokenizer(vocab=vocabulary, model_max_length=length)


def accelerated(given: argparse.Namespace, target: object, run: Callable[[], object]) -> trtcore_torch.Handle:
    flags = {"kernels": given.kernels, "refittable": given.refittable}
    options = trtcore.BuildOptions(**flags) if any(flags.values()) else None
    started = time.perf_counter()
    handle = trtcore_torch.accelerate(target, run, options=options, reference=given.small)
    print(f"accelerate took {time.perf_counter() - started:.0f} s\n{handle}")
    return handle


def unet_of(given: argparse.Namespace) -> torch.nn.Module:
    import diffusers

    small = {"block_out_channels": (32,) * 4, "layers_per_block": 1, "sample_size": 16, "cross_attention_dim": 48}
    settings = small if given.small else {"sample_size": 64, "cross_attention_dim": 768}
    with torch.device(given.device):
        return diffusers.UNet2DConditionModel(**settings).to(given.dtype).eval()


def stable_diffusion(given: argparse.Namespace) -> None:
    import diffusers

    unet, widths = unet_of(given), (32,) * 4 if given.small else (128, 256, 512, 512)
    width = unet.config.cross_attention_dim
    text = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": 12}
    with torch.device(given.device):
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
    handle.restore()
    if given.mode != "none":
        pipe.unet, pipe.vae.decode = (torch.compile(each, mode=given.mode) for each in (unet, vae.decode))
        theirs = seconds(image, untimed=3)
        print(f"torch.compile ({given.mode}) {theirs:.3f} s; trtcore is {theirs / ours:.2f}x as fast")


def lora(given: argparse.Namespace) -> None:
    """Adapters of rank 8 are fused into the attention's projections, as `fuse_lora` does."""
    unet = unet_of(given)
    side, like = unet.config.sample_size, {"device": given.device, "dtype": given.dtype}
    call = torch.randn(2, 4, side, side, **like), torch.tensor(500, device=given.device)
    call += (torch.randn(2, 77, unet.config.cross_attention_dim, **like),)
    weights = [x for name, x in unet.named_parameters() if name.endswith(("to_q.weight", "to_k.weight", "to_v.weight"))]

    def swap() -> torch.Tensor:
        for each in weights:
            each.data += torch.randn(len(each), 8, **like) @ torch.randn(8, each.shape[1], **like) * 0.01
        return unet(*call).sample

    handle = accelerated(given, unet, lambda: [unet(*call), None if given.unforeseen else swap()])
    for number in range(3):
        before = unet(*call).sample
        taken = seconds(swap, 1, 0)
        expected = type(unet).forward(unet, *call).sample
        now, then = error(unet(*call).sample, expected), error(before, expected)
        print(f"swap {number}: {taken:.2f} s; error {now}, and {then} with the old weights")
    print(f"a call takes {seconds(lambda: unet(*call)) * 1e3:.2f} ms\n{handle}")


def sentences(given: argparse.Namespace) -> None:
    """The shape of all-MiniLM-L6-v2."""
    import sentence_transformers

    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    with tempfile.TemporaryDirectory() as folder:
        transformers.BertModel(config).save_pretrained(folder)
        tokenizer(256).save_pretrained(folder)
        model = sentence_transformers.SentenceTransformer(folder, device=given.device).to(given.dtype)
    draws = random.Random(0)
    texts = [" ".join(draws.choices(WORDS, k=draws.randint(3, 60))) for _ in range(40 if given.small else 2000)]
    few = texts[: len(texts) // 10]
    runs = {
        "batches of 32": lambda: model.encode(texts, convert_to_tensor=True),
        "one by one": lambda: torch.stack([model.encode(each, convert_to_tensor=True) for each in few]),
    }
    eager = {name: (run(), seconds(run)) for name, run in runs.items()}
    handle = accelerated(given, model, lambda: [model.encode(texts[:40]), model.encode(texts[-1])])
    for name, run in runs.items():
        (expected, theirs), ours = eager[name], seconds(run)
        print(
            f"{name}: eager {theirs:.3f} s; trtcore {ours:.3f} s, {theirs / ours:.2f}x, error {error(run(), expected)}"
        )
    print(f"{handle.eager_calls} eager calls")


def main() -> None:
    parts = {"sd": stable_diffusion, "lora": lora, "sentences": sentences}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--mode", default="default", help="torch.compile's, or none")
    parser.add_argument("--kernels", action="store_true")
    parser.add_argument("--refittable", action="store_true")
    parser.add_argument("--unforeseen", action="store_true", help="the recording sees no swap")
    parser.add_argument("--small", action="store_true", help="try this script on the evaluator, with no GPU")
    given = parser.parse_args()
    given.device, given.dtype = ("cpu", torch.float32) if given.small else ("cuda", torch.float16)
    torch.manual_seed(0)
    with torch.no_grad():
        for name in given.parts:
            parts[name](given)


if __name__ == "__main__":
    main()
