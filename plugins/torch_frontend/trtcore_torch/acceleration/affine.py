"""Tells whether a module is one affine map of its input's features, as a linear layer with adapters is, and which."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch.nn import functional

from trtcore_torch.acceleration.traces import Slot, Step

_COPIES = {"_to_copy", "alias", "clone", "detach", "neg"}
_RESHAPES = {"_unsafe_view", "expand", "view"}
_PROBE = 256  # a power of two, which lifts the weights above the rounding of the bias
_ROUNDINGS = 8
_TF32_EPSILON = 2.0**-10


class Affine(NamedTuple):
    weight: torch.Tensor  # [outputs, inputs]
    bias: torch.Tensor
    axis: int  # of the features: -1, or 1 for a convolution of one pixel

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        if self.axis == -1:
            return functional.linear(x, weight, bias)
        return functional.linear(x.movedim(1, -1), weight, bias).movedim(-1, 1)


def feature_axis(steps: Sequence[Step], x: Slot, y: Slot) -> int | None:
    """The axis that these steps map from `x` to `y`, alike at each position; None if they do anything else.

    They must read a float matrix of the map's own size, so that the map takes no more work or memory than they do.
    """
    following, own, axis = {x}, set[Slot](), -1
    if len(x.shape) == 4 and any(step.name == "convolution" for step in steps):
        axis = 1
    for step in steps:
        if torch.Tag.nondeterministic_seeded in step.op.tags:
            return None
        if step.op._schema.is_mutable and (step.keywords or step.operands[0] not in own):
            return None
        if any(each.varies for each in step.operands):
            if not (following.issuperset(z for z in step.operands if z.varies) and _is_affine(step, axis)):
                return None
            following.update(step.results)
        if not (step.op.is_view or step.name == "lift_fresh") or step.operands[0] in own:
            own.update(step.results)
    if y not in following or y.dtype != x.dtype or not (x.shape and y.shape) or _others(x, axis) != _others(y, axis):
        return None
    stored = (each.stored for step in steps for each in step.operands if each.stored is not None)
    sizes = {each.numel() for each in stored if each.dim() >= 2 and _is_plain_float(each)}
    return axis if x.shape[axis] * y.shape[axis] in sizes - {0} else None


def affine_of(
    module: torch.nn.Module, forward: Callable[..., torch.Tensor], x: torch.Tensor, y: torch.Tensor, axis: int
) -> Affine | None:
    """The map that took `x` to `y`, read off the module's results for zeros and for each unit vector."""
    if getattr(forward, "__func__", None) in (torch.nn.Linear.forward, torch.nn.Conv2d.forward):
        weight, bias = module.weight, module.bias
        assert isinstance(weight, torch.Tensor)
        return Affine(weight.flatten(1), bias if isinstance(bias, torch.Tensor) else y.new_zeros(len(weight)), axis)
    count = x.shape[axis]
    rows = torch.eye(count + 1, count, dtype=x.dtype, device=x.device) * _PROBE
    shape = (*(1,) * (x.dim() - 2), -1, count) if axis == -1 else (-1, count, 1, 1)
    results = forward(rows.view(shape)).reshape(count + 1, y.shape[axis]).float()
    found = Affine(((results[:-1] - results[-1]) / _PROBE).T.to(x.dtype), results[-1].to(x.dtype), axis)
    # It would differ if the module had scaled by a size.
    limit = _ROUNDINGS * max(torch.finfo(x.dtype).eps, _TF32_EPSILON) * y.float().norm()
    return found if (found(x).float() - y.float()).norm() <= limit else None


def _is_affine(step: Step, axis: int) -> bool:
    """Whether each position's result is affine in that position's features, by the same map."""
    name, arguments, varying = step.name, step.arguments, [each for each in step.operands if each.varies]
    x, y = varying[0], step.results[0] if len(step.results) == 1 else None
    if y is None or not (x.shape and y.shape and y.dtype.is_floating_point and y.dtype.itemsize > 1):
        return False
    if name in _COPIES or name in _RESHAPES:
        is_folded = axis == -1 and x.shape[-1] == y.shape[-1] and math.prod(x.shape) == math.prod(y.shape)
        return (x.shape == y.shape or is_folded) and x.dtype.itemsize <= 4 and not _reinterprets(step)
    if name in ("add", "sub") or (name in ("mul", "div") and len(varying) == 1):
        is_linear = name != "div" or (arguments[0] is x and not step.keywords)
        return is_linear and all(z.shape == y.shape if z.varies else _is_vector(z, axis) for z in step.operands)
    if len(varying) > 1:
        return False
    if name == "convolution":
        _, weight, _, strides, padding, _, is_transposed, _, groups = arguments
        is_pointwise = (weight.shape[2:], {*strides}, {*padding}) == ((1, 1), {1}, {0})
        return axis == 1 and arguments[0] is x and is_pointwise and not is_transposed and groups == 1
    if name == "addmm":
        return axis == -1 and arguments[1] is x and _is_vector(arguments[0], axis)
    is_one_matrix = name == "mm" or (name == "bmm" and (arguments[1].shape[0] == 1 or arguments[1].strides[0] == 0))
    return axis == -1 and is_one_matrix and arguments[0] is x


def _reinterprets(step: Step) -> bool:
    return bool(step.op is torch.ops.aten.view.dtype)


def _is_vector(x: Slot, axis: int) -> bool:
    """Whether it is the same at every position."""
    place = -1 if axis == -1 else -3
    return math.prod(x.shape) in (1, x.shape[place] if len(x.shape) >= -place else 1)


def _others(x: Slot, axis: int) -> tuple[int, ...]:
    return x.shape[:-1] if axis == -1 else x.shape[:1] + x.shape[2:]


def _is_plain_float(tensor: torch.Tensor) -> bool:
    """A quantised weight is to keep its format."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and tensor.dtype in (torch.float32, torch.float16, torch.bfloat16)
