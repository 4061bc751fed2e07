"""The models that no speed work may be fitted to."""

from collections.abc import Callable

import torch
import transformers as hf
from torch import Tensor, nn
from wrappers import Example, FirstOutput, images, tinted, with_statistics


class Scaled(nn.Sequential):
    """EDSR's residual block."""

    def forward(self, x: Tensor) -> Tensor:
        return x + 0.1 * super().forward(x)


class Skipped(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Detections(nn.Module):
    """Each query's logits and box in one tensor, so that both are checked."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        found = self.model(x)
        return torch.cat([found.logits, found.pred_boxes], -1)


def dit(batch: int) -> Example:
    import diffusers

    model = diffusers.DiTTransformer2DModel(
        num_attention_heads=16, attention_head_dim=64, num_layers=24, out_channels=8
    )
    inputs = torch.randn(batch, 4, 32, 32), torch.randint(0, 1000, (batch,)), torch.randint(0, 1000, (batch,))
    return FirstOutput(model), inputs


def detr(batch: int) -> Example:
    config = hf.DetrConfig(backbone_config=hf.ResNetConfig(out_features=["stage4"]), num_labels=91)
    model = hf.DetrForObjectDetection(config)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):  # as transformers leaves them, the image has next to no effect
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return Detections(model), (tinted(batch, 3, 640, 640),)


def whisper(batch: int) -> Example:
    """Of whisper-small."""
    config = hf.WhisperConfig(
        d_model=768, encoder_layers=12, encoder_attention_heads=12, encoder_ffn_dim=3072, decoder_attention_heads=12
    )
    return FirstOutput(hf.WhisperModel(config).encoder), (torch.randn(batch, 80, 3000),)


def qwen(batch: int) -> Example:
    """Shaped like Qwen3-0.6B."""
    config = hf.Qwen3Config(
        hidden_size=1024,
        intermediate_size=3072,
        num_hidden_layers=28,
        num_attention_heads=16,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )
    model = FirstOutput(hf.Qwen3ForCausalLM(config), use_cache=False, logits_to_keep=1)
    return model, (torch.randint(0, config.vocab_size, (batch, 2048)),)


def edsr(batch: int) -> Example:
    """16 blocks of 64 channels, which make a 640x360 image four times as large."""

    def convolution(inputs: int = 64, outputs: int = 64) -> nn.Conv2d:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    body = Skipped(*(Scaled(convolution(), nn.ReLU(), convolution()) for _ in range(16)), convolution())
    doublings = (nn.Sequential(convolution(64, 256), nn.PixelShuffle(2)) for _ in range(2))
    return nn.Sequential(convolution(3), body, *doublings, convolution(64, 3)), (torch.rand(batch, 3, 360, 640),)


def r3d(batch: int) -> Example:
    import torchvision

    model = with_statistics(torchvision.models.video.r3d_18(), tinted(4, 3, 16, 112, 112))
    return model, (tinted(batch, 3, 16, 112, 112),)


def swin(batch: int) -> Example:
    return FirstOutput(hf.SwinForImageClassification(hf.SwinConfig(num_labels=1000))), images(batch)


MODELS: dict[str, Callable[[int], Example]] = {
    "DiT-L/2": dit,
    "DETR": detr,
    "Whisper encoder": whisper,
    "Qwen3 prefill": qwen,
    "EDSR": edsr,
    "R3D-18": r3d,
    "Swin-T": swin,
}
