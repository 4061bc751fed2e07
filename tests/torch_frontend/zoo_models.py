"""A small model and a call for each model type of transformers, and for the main ones of diffusers and timm."""

import contextlib
import importlib.util
import inspect
import itertools

import torch

MOST_PARAMETERS = 100_000_000
WIDTHS = ("hidden_size", "d_model", "n_embd", "embed_dim", "dim", "emb_dim", "hidden_dim", "embedding_size")
LIMITS = {
    **dict.fromkeys(("num_hidden_layers", "num_layers", "n_layer", "n_layers", "depth", "encoder_layers"), 2),
    **dict.fromkeys(("decoder_layers", "num_decoder_layers", "num_encoder_layers"), 2),
    **dict.fromkeys(("intermediate_size", "ffn_dim", "d_ff", "encoder_ffn_dim", "decoder_ffn_dim", "d_inner"), 64),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size", "ffn_hidden_size"), 32),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "moe_topk"), 2),
    **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace"), 1),
}
HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "encoder_attention_heads", "decoder_attention_heads")
DIFFUSERS = {
    "UNet2DModel": (
        {"block_out_channels": (32, 32), "down_block_types": ("DownBlock2D", "AttnDownBlock2D")}
        | {"up_block_types": ("AttnUpBlock2D", "UpBlock2D")},
        {"sample": (1, 3, 16, 16), "timestep": 7},
    ),
    "UNet2DConditionModel": (
        {"block_out_channels": (32, 32), "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D")}
        | {"up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"), "cross_attention_dim": 32},
        {"sample": (1, 4, 16, 16), "timestep": 7, "encoder_hidden_states": (1, 5, 32)},
    ),
    "AutoencoderKL": ({}, {"sample": (1, 3, 16, 16)}),
    "AutoencoderTiny": ({}, {"sample": (1, 3, 32, 32)}),
    "VQModel": ({}, {"sample": (1, 3, 16, 16)}),
    "DiTTransformer2DModel": (
        {"num_layers": 1, "sample_size": 8, "attention_head_dim": 8, "num_attention_heads": 2},
        {"hidden_states": (1, 4, 8, 8), "timestep": 7, "class_labels": 3},
    ),
    "PixArtTransformer2DModel": (
        {"num_layers": 1, "sample_size": 8, "attention_head_dim": 8, "num_attention_heads": 2}
        | {"cross_attention_dim": 16, "caption_channels": 32},
        {"hidden_states": (1, 4, 8, 8), "timestep": 7, "encoder_hidden_states": (1, 5, 32)},
    ),
    "SD3Transformer2DModel": (
        {"num_layers": 2, "sample_size": 8, "attention_head_dim": 8, "num_attention_heads": 2}
        | {"joint_attention_dim": 32, "caption_projection_dim": 16, "pooled_projection_dim": 8},
        {"hidden_states": (1, 16, 8, 8), "timestep": 7, "encoder_hidden_states": (1, 5, 32)}
        | {"pooled_projections": (1, 8)},
    ),
    "FluxTransformer2DModel": (
        {"num_layers": 1, "num_single_layers": 1, "attention_head_dim": 16, "num_attention_heads": 2}
        | {"joint_attention_dim": 32, "pooled_projection_dim": 8, "axes_dims_rope": (4, 4, 8)},
        {"hidden_states": (1, 16, 64), "timestep": (1,), "encoder_hidden_states": (1, 5, 32)}
        | {"pooled_projections": (1, 8), "img_ids": (16, 3), "txt_ids": (5, 3)},
    ),
}
TIMM = (
    "resnet18", "convnext_atto", "efficientnet_b0", "mobilenetv3_small_050", "regnetx_002", "densenet121",
    "vit_tiny_patch16_224", "deit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "eva02_tiny_patch14_224",
    "maxvit_pico_rw_256", "mobilevit_xxs", "levit_128s", "xcit_nano_12_p16_224", "coat_lite_tiny", "mixer_s32_224",
)  # fmt: skip


def names():
    """As "library/type", for the libraries that are installed."""
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    libraries = {"transformers": MODEL_MAPPING_NAMES, "diffusers": DIFFUSERS, "timm": TIMM}
    return [f"{each}/{name}" for each, types in libraries.items() if importlib.util.find_spec(each) for name in types]


def small_model(name):
    """A module and keyword arguments on which it runs. It raises if no such pair is found."""
    library, _, kind = name.partition("/")
    torch.manual_seed(0)
    if library == "timm":
        module = importlib.import_module("timm").create_model(kind).eval()
        return module, {"x": torch.randn(1, *module.default_cfg["input_size"])}
    if library == "diffusers":
        settings, inputs = DIFFUSERS[kind]
        module = getattr(importlib.import_module("diffusers"), kind)(**settings).eval()
        return module, {key: torch.tensor([x]) if isinstance(x, int) else torch.randn(x) for key, x in inputs.items()}
    return _small_transformer(kind)


def _small_transformer(kind):
    import transformers

    problem = ValueError("no small configuration")
    for narrows in (True, False):
        try:
            config = transformers.AutoConfig.for_model(kind)
            _shrink(config, narrows)
            with torch.device("meta"):
                if (
                    sum(each.numel() for each in transformers.AutoModel.from_config(config).parameters())
                    > MOST_PARAMETERS
                ):
                    continue
            module = _lively(transformers.AutoModel.from_config(config).float().eval())
        except Exception as error:
            problem = error
            continue
        for kwargs in _calls(module):
            try:
                _run_and_rescale(module, kwargs)
                return module, kwargs
            except Exception as error:
                problem = error
    raise problem


def _lively(module):
    """The library's own first weights are often zero or tiny, which gives exact ties and results that underflow."""
    for each in module.modules():
        if isinstance(each, torch.nn.Linear | torch.nn.Conv1d | torch.nn.Conv2d | torch.nn.Conv3d):
            torch.nn.init.kaiming_normal_(each.weight, nonlinearity="linear")
    return module


def _run_and_rescale(module, kwargs):
    """Scales up each convolution whose result has all but vanished, as it does in a deep backbone."""

    def rescale(layer, args, result):
        if 0 < (spread := result.std()) < 1e-3:
            layer.weight /= spread
            return layer.forward(*args)
        return result

    hooks = [each.register_forward_hook(rescale) for each in module.modules() if type(each) is torch.nn.Conv2d]
    try:
        with torch.no_grad():
            module(**kwargs)
    finally:
        for each in hooks:
            each.remove()


def _shrink(config, narrows):
    def put(name, value):
        with contextlib.suppress(Exception):  # it is computed from others
            setattr(config, name, value)

    own, layers = dict(vars(config)), getattr(config, "num_hidden_layers", None)
    numbers = {name: value for name, value in own.items() if type(value) is int}
    for name in numbers.keys() & LIMITS.keys():
        put(name, min(numbers[name], LIMITS[name]))
    for name, value in own.items():
        if hasattr(value, "to_dict") and hasattr(value, "model_type"):
            _shrink(value, narrows)
        elif name == "depths" and isinstance(value, list | tuple) and all(type(each) is int for each in value):
            put(name, [min(each, 2) for each in value])
        elif isinstance(value, list) and len(value) == layers and "types" in name:  # one layer of each of two kinds
            put(name, [value[0], next((each for each in value if each != value[0]), value[0])])
    if narrows and numbers.keys() & set(HEADS):
        for name in numbers.keys() & {*WIDTHS, *HEADS, "num_key_value_heads"}:
            put(name, 64 if name in WIDTHS else 2)
    if narrows and numbers.get("vocab_size", 0) > 50_000:  # with the special tokens beyond it
        put("vocab_size", 1000)
        for name in (name for name, value in numbers.items() if name.endswith("token_id") and value >= 1000):
            put(name, 999)
    put("use_cache", False)


def _calls(module):
    """The main input with all that it may need, and then with less."""
    config, taken = module.config, inspect.signature(module.forward).parameters
    vision, audio = getattr(config, "vision_config", None) or config, getattr(config, "audio_config", None) or config
    side = getattr(vision, "image_size", None) or 64
    sides = tuple(side)[-2:] if isinstance(side, list | tuple) else (side, side)
    channels, bins = getattr(vision, "num_channels", 3), getattr(audio, "num_mel_bins", 80)
    image, frames = torch.randn(1, channels, *sides), getattr(vision, "num_frames", 2)
    ids = torch.randint(3, 20, (1, 8))
    choices = {
        "input_ids": [ids],
        "decoder_input_ids": [ids[:, :4]],
        "pixel_values": [image, torch.randn(1, channels, 224, 224), image[:, None].repeat(1, frames, 1, 1, 1)],
        "input_values": [torch.randn(1, 4000), torch.randn(1, 1, 4000), torch.randn(1, 1024, bins)],
        "input_features": [torch.randn(1, bins, 3000), torch.randn(1, 64, bins), torch.randn(1, 64, 2 * bins)],
    }
    wanted = [name for name in choices if name in taken]
    for count in range(len(wanted), 0, -1):
        for chosen in itertools.combinations(wanted, count):
            for values in itertools.product(*(choices[name] for name in chosen)):
                kwargs = dict(zip(chosen, values, strict=True))
                is_masked = "attention_mask" in taken and "input_ids" in chosen
                yield kwargs | ({"attention_mask": (torch.arange(8) < 6).long()[None]} if is_masked else {})
