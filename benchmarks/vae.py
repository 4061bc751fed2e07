"""The decoder of Stable Diffusion's autoencoder: 64x64 latents to an image of 512x512."""

import torch.nn.functional as F
from torch import Tensor, nn


def _normed_convolution(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.GroupNorm(32, inputs, eps=1e-6), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(_normed_convolution(inputs, outputs), _normed_convolution(outputs, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.branch(x)


class PixelAttention(nn.Module):
    """With one head."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, width, eps=1e-6)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        pixels = self.norm(x).flatten(2).transpose(1, 2)[:, None]
        mixed = F.scaled_dot_product_attention(self.query(pixels), self.key(pixels), self.value(pixels))
        return x + self.out(mixed[:, 0]).transpose(1, 2).reshape(x.shape)


def decoder() -> nn.Sequential:
    layers = [nn.Conv2d(4, 4, 1), nn.Conv2d(4, 512, 3, padding=1)]
    layers += [Residual(512, 512), PixelAttention(512), Residual(512, 512)]
    for stage, (inputs, width) in enumerate([(512, 512), (512, 512), (512, 256), (256, 128)]):
        layers += [Residual(inputs, width), Residual(width, width), Residual(width, width)]
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1)] if stage < 3 else []
    return nn.Sequential(*layers, _normed_convolution(128, 3))
