"""An engine has no backward pass. Where one may be asked for, the original runs again to give it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from trtcore.sdk import flatten_tensors
from trtcore_torch.acceleration.calls import Call, is_tensor
from trtcore_torch.acceleration.filling import as_an_engine
from trtcore_torch.acceleration.methods import Method, bypassed


def with_gradients(result: Any, method: Method, call: Call, parameters: Sequence[torch.Tensor]) -> Any:
    """The engine's result, tied to the arguments and parameters that require gradients."""
    if not parameters and not any(each.requires_grad for each in call.tensors):
        return result

    def recompute(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        args, kwargs = call.arguments(tensors)
        with bypassed():
            return flatten_tensors(as_an_engine(method.original, call, args, kwargs), is_tensor)[0]

    outputs, tree = flatten_tensors(result, is_tensor)
    inputs = [each.clone() if each.is_inference() else each for each in call.tensors]  # autograd cannot save those
    function: Any = _Recomputed
    return tree.build(iter(function.apply(recompute, outputs, len(inputs), *inputs, *parameters)))


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, recompute: Callable[..., Any], outputs: list[torch.Tensor], count: int, *sources: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.recompute, ctx.count = recompute, count
        ctx.save_for_backward(*sources)
        ctx.set_materialize_grads(False)
        return tuple(each.detach() for each in outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        saved = ctx.saved_tensors
        sources = [*(x.detach().requires_grad_(x.requires_grad) for x in saved[: ctx.count]), *saved[ctx.count :]]
        with torch.enable_grad():
            pairs = zip(ctx.recompute(sources[: ctx.count]), given, strict=True)
        used = [(output, gradient) for output, gradient in pairs if gradient is not None and output.requires_grad]
        if not used:
            return (None,) * (3 + len(sources))
        outputs, gradients = zip(*used, strict=True)
        wanted = [each for each in sources if each.requires_grad]
        found = iter(torch.autograd.grad(outputs, wanted, gradients, allow_unused=True))
        return None, None, None, *(next(found) if each.requires_grad else None for each in sources)
