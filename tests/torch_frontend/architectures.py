"""Small configurations of common architectures. Each gives (module, inputs at given sizes, dynamic axes, sizes)."""

import torch
import transformers as hf
from torch import nn

import trtcore
from tests.support import relative_error

BATCH, LENGTH, TARGET = trtcore.Dim("batch", 1, 2, 4), trtcore.Dim("length", 1, 7, 24), trtcore.Dim("target", 1, 5, 9)
SAMPLES = trtcore.Dim("samples", 800, 1600, 2400)
HEIGHT, WIDTH = (trtcore.Dim(name, 8, 16, 32, multiple_of=4) for name in ("height", "width"))
ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
BOTH_SIDES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 64))
}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
IMAGES = {"pixel_values": (BATCH, 3, 32, 32)}
TEXT = {"input_ids": (BATCH, LENGTH), "attention_mask": (BATCH, LENGTH)}
NO_CACHE = {"use_cache": False}
LLAMA = hf.LlamaConfig(vocab_size=100, num_key_value_heads=1, **ENCODER)
GPT2 = hf.GPT2Config(vocab_size=100, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs), nn.SiLU())

        self.down = nn.ModuleList([block(3, 8), block(8, 16), block(16, 16)])
        self.up, self.out = nn.ConvTranspose2d(16, 16, 2, 2), nn.ModuleList([block(32, 8), block(16, 4)])

    def forward(self, input):
        top = self.down[0](input)
        middle = self.down[1](nn.functional.max_pool2d(top, 2))
        low = self.out[0](torch.cat([self.up(self.down[2](nn.functional.max_pool2d(middle, 2))), middle], 1))
        return self.out[1](torch.cat([nn.functional.interpolate(low, scale_factor=2, mode="bilinear"), top], 1))


def from_config(config):
    return lambda: hf.AutoModel.from_config(config)


def calibrated(config):
    """With its initial statistics the values shrink to nothing, and with centred ones rounding errors explode."""
    module = hf.AutoModel.from_config(config).train()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            nn.init.constant_(layer.bias, 1.5)
    with torch.no_grad():
        module(torch.randn(16, 3, 64, 64))
    return module


ARCHITECTURES = {
    "resnet": (from_config(hf.ResNetConfig(**RESNET)), IMAGES),
    "convnext": (from_config(hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])), IMAGES),
    "mobilenet_v2": (
        lambda: calibrated(hf.MobileNetV2Config(depth_multiplier=0.35)),
        {"pixel_values": (BATCH, 3, 64, 64)},
    ),
    "vit": (from_config(hf.ViTConfig(image_size=32, patch_size=8, **ENCODER)), IMAGES),
    "swin": (
        from_config(
            hf.SwinConfig(image_size=32, patch_size=2, embed_dim=16, depths=[2, 1], num_heads=[1, 2], window_size=4)
        ),
        IMAGES,
    ),
    "dinov2": (from_config(hf.Dinov2Config(image_size=48, patch_size=8, **ENCODER)), IMAGES),
    "bert": (from_config(hf.BertConfig(vocab_size=100, **ENCODER)), TEXT),
    "distilbert": (
        from_config(hf.DistilBertConfig(vocab_size=100, dim=32, n_layers=2, n_heads=2, hidden_dim=64)),
        TEXT,
    ),
    "gpt2": (from_config(GPT2), TEXT | NO_CACHE),
    "llama": (from_config(LLAMA), TEXT | NO_CACHE),
    "t5": (
        from_config(hf.T5Config(vocab_size=100, d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2)),
        TEXT | {"decoder_input_ids": (BATCH, TARGET)} | NO_CACHE,
    ),
    "whisper": (
        from_config(hf.WhisperConfig(d_model=32, num_mel_bins=8, max_source_positions=16, **BOTH_SIDES)),
        {"input_features": (BATCH, 8, 32), "decoder_input_ids": (BATCH, TARGET)} | NO_CACHE,
    ),
    "clip": (
        from_config(hf.CLIPConfig(text_config=ENCODER, vision_config=ENCODER | {"image_size": 32, "patch_size": 8})),
        TEXT | IMAGES,
    ),
    "wav2vec2": (
        from_config(
            hf.Wav2Vec2Config(conv_dim=[8] * 7, num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2, **ENCODER)
        ),
        {"input_values": (BATCH, SAMPLES)},
    ),
    "segformer": (
        from_config(hf.SegformerConfig(depths=[1] * 4, hidden_sizes=[8, 16, 20, 32], sr_ratios=[4, 2, 1, 1])),
        IMAGES,
    ),
    "detr": (
        from_config(hf.DetrConfig(backbone_config=hf.ResNetConfig(**RESNET), d_model=32, num_queries=5, **BOTH_SIDES)),
        IMAGES,
    ),
    "lstm": (lambda: nn.LSTM(8, 16, 2, bidirectional=True, batch_first=True), {"input": (BATCH, LENGTH, 8)}),
    "gru": (lambda: nn.GRU(8, 16, 2), {"input": (LENGTH, BATCH, 8)}),
    "transformer_encoder": (
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, batch_first=True), 2),
        {"src": (BATCH, LENGTH, 32)},
    ),
    "unet": (UNet, {"input": (BATCH, 3, HEIGHT, WIDTH)}),
}


def example(name, shape, point):
    if not isinstance(shape, tuple):
        return shape
    sizes = [getattr(size, point, size) for size in shape]
    if name == "attention_mask":
        return (torch.arange(sizes[1]) < torch.randint(1, sizes[1] + 1, (sizes[0], 1))).long()
    return torch.randint(1, 99, sizes) if name.endswith("ids") else torch.randn(sizes)


def leaves(result):
    return [each for each in torch.utils._pytree.tree_leaves(result) if isinstance(each, torch.Tensor)]


def largest_error(name, run, **settings):
    """`run(model)` gives the function to compare with torch, at the middle, smallest and largest sizes."""
    torch.manual_seed(0)
    make, shapes = ARCHITECTURES[name]
    module = make().eval()
    calls = [{key: example(key, shape, point) for key, shape in shapes.items()} for point in ("opt", "min", "max")]
    dynamic = {
        key: [size if isinstance(size, trtcore.Dim) else None for size in shape]
        for key, shape in shapes.items()
        if shape
    }
    model = trtcore.compile(module, kwargs=calls[0], dynamic=dynamic, **settings)
    with torch.no_grad():
        pairs = [
            pair for call in calls for pair in zip(leaves(run(model)(**call)), leaves(module(**call)), strict=True)
        ]
    return torch.tensor([relative_error(*pair) for pair in pairs]).max().item()


class DecodingStep(nn.Module):
    """A causal language model whose KV cache goes in and out as tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, token, past):
        cache = hf.DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        logits = self.model(input_ids=token, past_key_values=cache, use_cache=True).logits
        return logits[:, -1], [(layer.keys, layer.values) for layer in cache.layers]


def largest_decoding_error(config, run, **settings):
    """Over 32 greedy steps, each against torch on the whole sequence so far."""
    torch.manual_seed(0)
    module, tokens = hf.AutoModelForCausalLM.from_config(config).eval(), torch.randint(1, 99, (2, 4))
    with torch.no_grad():
        past = [(layer.keys, layer.values) for layer in module(tokens[:, :-1]).past_key_values.layers]
        dynamic = {"past": [[{2: trtcore.Dim("past", max=64)}] * 2] * len(past)}
        step, errors = (
            run(trtcore.compile(DecodingStep(module), (tokens[:, -1:], past), dynamic=dynamic, **settings)),
            [],
        )
        for _ in range(32):
            logits, past = step(tokens[:, -1:], past)
            errors.append(relative_error(logits, module(tokens).logits[:, -1]))
            tokens = torch.cat([tokens, logits.argmax(-1, keepdim=True)], 1)
    return torch.tensor(errors).max().item()
