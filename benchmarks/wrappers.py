"""What makes a library's model fit to be timed: plain tensors in and out, and values of a sound size."""

from typing import Any

import torch
from torch import Tensor, nn

Example = tuple[nn.Module, tuple[Tensor, ...]]


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module, **settings: Any) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    def forward(self, *inputs: Tensor) -> Tensor:
        result = self.model(*inputs, **self.settings)
        return next(iter(result.values())) if isinstance(result, dict) else result[0]


def images(batch: int) -> tuple[Tensor]:
    return (torch.randn(batch, 3, 224, 224),)


def tinted(*shape: int) -> Tensor:
    """Noise with an offset for each sample's channel. Plain noise pools to one value, whatever the sample."""
    return torch.randn(shape) + torch.randn(*shape[:2], *[1] * (len(shape) - 2))


def with_statistics(model: nn.Module, sample: Tensor | None = None) -> nn.Module:
    """With batch norm's initial statistics the values shrink to nothing or overflow, so it gets measured ones."""
    for layer in model.train().modules():
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.momentum = None
            nn.init.constant_(layer.weight, 0.5)
            nn.init.constant_(layer.bias, 1.5)
    with torch.no_grad():
        model(images(4)[0] if sample is None else sample)
    return model
