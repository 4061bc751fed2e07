"""A generator against transformers and torch.compile, on Llama-shaped models with seeded weights, in one run.

It needs a GPU, transformers and trtcore[kernels]. Each route is made in its own process; they are timed in turn.
"""

import argparse
import gc
import multiprocessing
import resource
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional

import trtcore_torch
from trtcore.runtime.gpu import cuda
from trtcore.runtime.tensors.device import stream_of
from trtcore.runtime.timing import seconds_per_call

PROMPT, NEW, LENGTH, POSITION = 128, 256, 2048, 300
SHAPES = {
    "1B": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True},
    "8B": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
}
GREEDY = {"do_sample": False, "eos_token_id": None, "pad_token_id": 0}
Route = Iterator[str | None]  # it gives None once it is made, and then its figures


def llama(shape: str) -> Any:
    """Its weights are ones that int4 holds, so that every precision can be held to the same result."""
    config = transformers.LlamaConfig(
        vocab_size=128256,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=LENGTH,
        **SHAPES[shape],
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    for layer in (each for each in model.modules() if isinstance(each, torch.nn.Linear)):
        blocks = layer.weight.view(-1, 32)
        scales = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -8
        blocks.div_(scales).round_().clamp_(-8, 7).mul_(scales)
    return model


def prompt(batch: int, length: int) -> Tensor:
    return torch.randint(1, 128000, (batch, length), generator=torch.Generator().manual_seed(1)).cuda()


def checked_error(logits: Tensor, model: Any, tokens: Tensor) -> float:
    expected = model(tokens, logits_to_keep=1).logits[:, 0].float()
    error = float((logits.float() - expected).norm() / expected.norm())
    if not error <= 2e-2:
        raise AssertionError(f"the logits are off by {error:.2g}")
    return error


def seconds(call: Callable[[], Any]) -> float:
    times = []
    for _ in range(3):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def generating(generate: Callable[..., Tensor], model: Any, **settings: Any) -> Callable[[], str]:
    """Each token must be the model's best, or within rounding of it."""

    def run(count: int, **more: Any) -> Tensor:
        return generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=count, **settings | more)

    tokens, settings = prompt(1, PROMPT), GREEDY | settings
    for count in (NEW, NEW, 1, NEW):
        whole = run(count)
    logits = model(whole[:, :-1]).logits[0, PROMPT - 1 :].float()
    shortfall = (logits.amax(1) - logits.gather(1, whole[0, PROMPT:, None])[:, 0]).max() / logits.std()
    if not shortfall < 0.1:
        raise AssertionError(f"a token is {shortfall:.2g} of the logits' spread below the best")
    return lambda: f"{NEW / seconds(lambda: run(NEW)):.0f} tokens/s, first token {seconds(lambda: run(1)) * 1e3:.2f} ms"


def ours(shape: str, precision: str, batch: int) -> Route:
    model, start = llama(shape), time.perf_counter()
    config, weights = model.config, sum(each.nbytes for each in model.parameters())
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    lm = trtcore_torch.compile_generator(model, LENGTH, batch, precision)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    built = f"built in {time.perf_counter() - start:.0f} s and {peak / weights:.2f} copies of the weights"
    tokens = prompt(batch, POSITION + 1)
    lm.logits(tokens[:, :-1])
    error = checked_error(lm.logits(tokens), model, tokens)
    timed = generating(lm.generate, model)
    lm.generate(tokens[:1, :9], max_new_tokens=4, do_sample=True, top_k=50, top_p=0.9)
    yield None
    yield f"{timed()}; {built}"
    lm.logits(tokens[:, :-1])
    lm.logits(tokens)
    with cuda.gpu(0):
        step = lm._decoder_for(tokens)._step(batch, 1)
        (taken,) = seconds_per_call([step], lambda: cuda.synchronise(stream_of(0).handle))
    free = torch.cuda.mem_get_info()[0]
    del lm, timed, step
    gc.collect()
    caches = 2 * config.num_hidden_layers * batch * config.num_key_value_heads * LENGTH * config.head_dim * 2
    copies = (torch.cuda.mem_get_info()[0] - free - caches) / weights
    yield f"step {taken * 1e6:.0f} us, error {error:.1e}; {copies:.2f} copies of the fp16 weights on the GPU"


def in_transformers(cache: str | None) -> Route:
    model = llama("1B")
    timed = generating(model.generate, model, cache_implementation=cache)
    yield None
    yield timed()


def decoding_step(model: Any, token: Tensor, position: Tensor, caches: list[Tensor]) -> Tensor:
    """The heads that share their keys are the queries of one attention, which is the fastest form in torch."""
    x = model.model.embed_tokens(token)
    cos, sin = model.model.rotary_emb(x, position[None])
    is_seen = (torch.arange(LENGTH, device=x.device) <= position)[None, None, None]
    for layer, keys, values in zip(model.model.layers, caches[::2], caches[1::2], strict=True):
        own, normed = layer.self_attn, layer.input_layernorm(x)
        projections = own.q_proj, own.k_proj, own.v_proj
        query, key, value = (each(normed).view(len(x), -1, 1, own.head_dim) for each in projections)
        query, key = transformers.models.llama.modeling_llama.apply_rotary_pos_emb(query, key, cos, sin)
        keys.index_copy_(2, position, key)
        values.index_copy_(2, position, value)
        grouped = query.view(*keys.shape[:2], -1, own.head_dim)
        x = x + own.o_proj(functional.scaled_dot_product_attention(grouped, keys, values, is_seen).reshape(x.shape))
        x = x + layer.mlp(layer.post_attention_layernorm(x))
    return model.lm_head(model.model.norm(x))[:, 0]


def compiled_step(batch: int) -> Route:
    model, tokens = llama("1B"), prompt(batch, POSITION + 1)
    layers = model(tokens[:, :-1], logits_to_keep=1).past_key_values.layers
    caches = [functional.pad(x, (0, 0, 0, LENGTH - POSITION)) for each in layers for x in (each.keys, each.values)]
    step = torch.compile(decoding_step, fullgraph=True, options={"coordinate_descent_tuning": True})
    arguments, graph = (model, tokens[:, -1:].clone(), torch.tensor([POSITION]).cuda(), caches), torch.cuda.CUDAGraph()
    step(*arguments)
    with torch.cuda.graph(graph):
        logits = step(*arguments)
    graph.replay()
    error = checked_error(logits, model, tokens)
    yield None
    yield f"step {seconds_per_call([graph.replay], torch.cuda.synchronize)[0] * 1e6:.0f} us, error {error:.1e}"


ROUTES: dict[str, Callable[[], Route]] = {
    "1B trtcore": lambda: ours("1B", "fp16", 1),
    "1B trtcore, batch 16": lambda: ours("1B", "fp16", 16),
    "1B transformers": lambda: in_transformers(None),
    "1B transformers, static cache": lambda: in_transformers("static"),
    "1B torch.compile": lambda: compiled_step(1),
    "1B torch.compile, batch 16": lambda: compiled_step(16),
    "8B trtcore": lambda: ours("8B", "fp16", 1),
    "8B trtcore, int4": lambda: ours("8B", "int4", 1),
}


def run_route(name: str, ready: Any, turn: Any) -> None:
    with torch.no_grad():
        try:
            next(route := ROUTES[name]())
        except Exception:
            traceback.print_exc()
            route = iter(["failed"])
        torch.cuda.synchronize()
        ready.wait()
        with turn:
            for line in route:
                print(f"{name}: {line}", flush=True)
        ready.wait()  # an exit would disturb the route that is being timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", nargs="*", choices=[*ROUTES, []], help="by default, all; they take 80 GB together")
    names, context = parser.parse_args().routes or list(ROUTES), multiprocessing.get_context("spawn")
    ready, turn = context.Barrier(len(names)), context.Lock()
    processes = [context.Process(target=run_route, args=(name, ready, turn)) for name in names]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


if __name__ == "__main__":
    main()
