"""Models from torch's `convert_fx` and `convert_to_reference_fx`, which do not export, as float modules that do.

A quantised tensor becomes the float tensor that it stands for, and each op rounds its result to the result's grid.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn
from torch.ao.nn import quantized
from torch.ao.nn.intrinsic import quantized as fused
from torch.ao.nn.quantized import reference
from torch.utils import _pytree as pytree

from trtcore.sdk import ConversionError

_LEVELS = {torch.quint8: (0, 255), torch.qint8: (-128, 127)}
_WITH_RELU = (fused.ConvReLU1d, fused.ConvReLU2d, fused.ConvReLU3d, fused.LinearReLU)
_WEIGHTED = (quantized.Conv1d, quantized.Conv2d, quantized.Conv3d, quantized.Linear, *_WITH_RELU)
_REFERENCE = (reference.Conv1d, reference.Conv2d, reference.Conv3d, reference.Linear)
_ARITHMETIC: dict[str, Callable[..., Any]] = {"add": operator.add, "mul": operator.mul}
# Ops whose result has the grid of their first operand, by their names in lower case and without underscores.
_KEEPING_THE_GRID = """adaptiveavgpool1d adaptiveavgpool2d adaptiveavgpool3d avgpool1d avgpool2d avgpool3d cat chunk
contiguous dropout flatten getattr getitem hardtanh identity maxpool1d maxpool2d maxpool3d mean permute relu relu6
reshape size split squeeze transpose unsqueeze view"""


@dataclass(frozen=True)
class _Quantised:
    values: torch.Tensor
    grid: tuple[float, int, int, int]  # the step, the zero point, and the lowest and highest level


def _rounded(x: torch.Tensor, step: float, zero_point: int, low: int, high: int) -> _Quantised:
    levels = torch.round(x * (1 / step)).clamp(low - zero_point, high - zero_point)
    return _Quantised(levels * step, (step, zero_point, low, high))


def as_exportable(module: nn.Module) -> nn.Module:
    if isinstance(module, fx.GraphModule) and any(
        node.target is torch.quantize_per_tensor for node in module.graph.nodes
    ):
        return _InFloats(module)
    return module


class _FloatLayer(nn.Module):
    """A convolution or a linear layer, with the weights that its quantised ones stand for."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        is_reference = isinstance(layer, _REFERENCE)
        weight, bias = (layer.get_weight(), layer.bias) if is_reference else (layer.weight().dequantize(), layer.bias())
        self.weight, self.bias = (None if each is None else nn.Parameter(each.detach()) for each in (weight, bias))
        self._geometry = [getattr(layer, name, None) for name in ("stride", "padding", "dilation", "groups")]
        self._grid = None if is_reference else (float(layer.scale), int(layer.zero_point))
        self._has_relu = isinstance(layer, _WITH_RELU)
        if getattr(layer, "padding_mode", "zeros") != "zeros":
            raise ConversionError(f"a quantised convolution must pad with zeros, not {layer.padding_mode}")

    def forward(self, x: Any) -> Any:
        weight: Any = self.weight
        values = x if self._grid is None else x.values
        if weight.dim() == 2:
            result = F.linear(values, weight, self.bias)
        else:
            result = getattr(F, f"conv{weight.dim() - 2}d")(values, weight, self.bias, *self._geometry)
        return (
            result
            if self._grid is None
            else _rounded(result.relu() if self._has_relu else result, *self._grid, *x.grid[2:])
        )


class _InFloats(nn.Module):
    def __init__(self, source: fx.GraphModule) -> None:
        super().__init__()
        self._nodes = list(source.graph.nodes)
        self._signature = inspect.signature(source.forward)
        self._numbers: dict[fx.Node, Any] = {}
        for node in source.graph.find_nodes(op="get_attr"):
            item = operator.attrgetter(node.target)(source)
            if not isinstance(item, torch.Tensor) or item.is_quantized:
                raise ConversionError(
                    f"{node.target} holds packed or quantised weights outside a Conv or Linear module"
                )
            if item.dim() == 0 and all(_takes_as_grid(user, node) for user in node.users):
                self._numbers[node] = item.item()
            else:
                self.register_buffer(node.name, item.detach())
        for node in (each for each in self._nodes if each.op == "call_module"):
            self.add_module(node.name, _float_version(source.get_submodule(node.target), node.target))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments, values = iter(bound.arguments.values()), dict(self._numbers)
        for node in self._nodes:
            if node.op == "placeholder":
                values[node] = next(arguments)
            elif node.op == "get_attr":
                values.setdefault(node, getattr(self, node.name, None))
            elif node.op == "output":
                return fx.node.map_arg(node.args[0], lambda each: _float_result(values[each]))
            else:
                values[node] = self._call(node, *fx.node.map_arg((node.args, node.kwargs), values.get))
        return None

    def _call(self, node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        layer = self._modules.get(node.name) if node.op == "call_module" else None
        name = type(layer).__name__ if layer is not None else str(getattr(node.target, "__name__", node.target))
        operands = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, _Quantised)]
        if node.target is torch.quantize_per_tensor and args[3] in _LEVELS:
            return _rounded(args[0], args[1], args[2], *_LEVELS[args[3]])
        if isinstance(layer, _FloatLayer):
            return layer(*args)
        args, kwargs = pytree.tree_map_only(_Quantised, lambda each: each.values, (tuple(args), dict(kwargs)))
        if name == "dequantize":
            return args[0]
        if str(node.target).startswith("quantized.") and name.removesuffix("_relu") in _ARITHMETIC and len(args) == 4:
            result = _ARITHMETIC[name.removesuffix("_relu")](*args[:2])
            return _rounded(
                result.relu() if name.endswith("_relu") else result, args[2], args[3], *operands[0].grid[2:]
            )
        if (operands or "quantize" in str(node.target)) and name.replace(
            "_", ""
        ).lower() not in _KEEPING_THE_GRID.split():
            raise ConversionError(
                f"the quantised op {name} at {node.name} is not supported; leave it out of the qconfig"
            )
        target: Any = layer if layer is not None else node.target
        result = getattr(args[0], target)(*args[1:], **kwargs) if node.op == "call_method" else target(*args, **kwargs)
        return (
            pytree.tree_map_only(torch.Tensor, lambda x: _rounded(x, *operands[0].grid), result) if operands else result
        )


def _takes_as_grid(user: fx.Node, node: fx.Node) -> bool:
    operand_count = 1 if user.target is torch.quantize_per_tensor else 2
    return "quantize" in str(user.target) and node not in user.args[:operand_count]


def _float_version(layer: nn.Module, path: str) -> nn.Module:
    if type(layer) in (*_WEIGHTED, *_REFERENCE):
        return _FloatLayer(layer)
    if isinstance(layer, nn.Sequential):  # a fused reference layer
        return nn.Sequential(*(_float_version(each, path) for each in layer))
    if ".quantized" in type(layer).__module__ and type(layer) not in (quantized.Dropout, quantized.ReLU6):
        raise ConversionError(
            f"the quantised {type(layer).__name__} at {path} is not supported; leave it out of the qconfig"
        )
    return (
        nn.ReLU6() if type(layer) is quantized.ReLU6 else nn.Identity() if type(layer) is quantized.Dropout else layer
    )


def _float_result(result: Any) -> Any:
    if isinstance(result, _Quantised):
        raise ConversionError("the model returns a quantised tensor; dequantise it")
    return result
