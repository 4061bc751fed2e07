"""torch's way to fp8: each wide linear layer by cuBLASLt, with a static scale for its input and its weight."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_LARGEST = torch.finfo(torch.float8_e4m3fn).max
_FEWEST_ROWS = 128


class ScaledLinear(nn.Module):
    def __init__(self, layer: nn.Linear, amax: float) -> None:
        super().__init__()
        self.factor, weight_scale = _LARGEST / amax, layer.weight.abs().max().float() / _LARGEST
        self.register_buffer("weight", (layer.weight / weight_scale).clamp(-_LARGEST, _LARGEST).to(torch.float8_e4m3fn))
        self.register_buffer("weight_scale", weight_scale)
        self.register_buffer("input_scale", torch.full_like(weight_scale, amax / _LARGEST))
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        rows = (x.flatten(0, -2).float() * self.factor).clamp(-_LARGEST, _LARGEST).to(torch.float8_e4m3fn)
        scales = self.input_scale, self.weight_scale
        result = torch._scaled_mm(rows, self.weight.t(), *scales, self.bias, out_dtype=x.dtype, use_fast_accum=True)
        return result.unflatten(0, x.shape[:-1])


def quantised(module: nn.Module, inputs: Sequence[Tensor]) -> nn.Module:
    module, amaxes = copy.deepcopy(module), {}

    def note(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if arguments[0].shape[:-1].numel() >= _FEWEST_ROWS and not any(size % 16 for size in layer.weight.shape):
            amaxes[layer] = arguments[0].abs().max().item()

    hooks = [each.register_forward_pre_hook(note) for each in module.modules() if isinstance(each, nn.Linear)]
    module(*inputs)
    for hook in hooks:
        hook.remove()
    for name, layer in list(module.named_modules()):
        if layer in amaxes:
            module.set_submodule(name, ScaledLinear(layer, amaxes[layer]))
    return module
