"""Ops written in Triton, and for each the same in plain torch."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.library import triton_op, wrap_triton


@triton.jit
def scale_kernel(x, y, n, factor, negate, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scaled = tl.load(x + i, i < n) * factor
    tl.store(y + i, tl.where(negate, -scaled, scaled), i < n)


# Triton times each configuration on the real tensors, and so must undo the sums.
@triton.autotune(
    [triton.Config({"BLOCK": 128}, num_warps=2), triton.Config({"BLOCK": 512})], key=["n"], restore_value=["total"]
)
@triton.jit
def add_kernel(total, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(total + i, tl.load(total + i, i < n) + tl.load(x + i, i < n), i < n)


@triton.jit
def column_sum_kernel(x, sums, row_stride, column_stride, columns, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.atomic_add(sums + i, tl.load(x + tl.program_id(0) * row_stride + i * column_stride, i < columns), i < columns)


@triton.jit
def matmul_kernel(a, b, c, m, n, k, b_row_stride, b_column_stride, BLOCK: tl.constexpr):
    steps = tl.arange(0, BLOCK)
    rows, columns = tl.program_id(0) * BLOCK + steps[:, None], tl.program_id(1) * BLOCK + steps[None, :]
    left, right = a + rows * k + steps[None, :], b + steps[:, None] * b_row_stride + columns * b_column_stride
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for _ in range(0, k, BLOCK):
        total += tl.dot(tl.load(left, rows < m, 0), tl.load(right, columns < n, 0))
        left, right = left + BLOCK, right + BLOCK * b_row_stride
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < m) & (columns < n))


@triton.jit
def for_kernel(x, a, b, n):
    target = a
    for _ in range(n):
        tl.store(target, tl.load(x))
        target += 1


@triton.jit
def while_kernel(x, a, b, n):
    target = a
    while n > 0:
        tl.store(target, tl.load(x))
        target, n = b + n, n - 1


@triton.jit
def branch_kernel(x, a, b, n):
    target = a if n > 2 else b + tl.load(x).to(tl.int32)
    tl.atomic_max(target, 1.0)


@triton.jit
def address_kernel(x, a, b, n):
    tl.store((a.to(tl.int64) + 4 * n).to(tl.pointer_type(tl.float32)), tl.load(x))


def launch_scale(x, y, factor, negate=False):
    wrap_triton(scale_kernel)[(triton.cdiv(x.numel(), 256),)](x, y, x.numel(), factor, negate, 256, num_warps=2)


def launch_add(total, x):
    wrap_triton(add_kernel)[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](total, x, x.numel())


@triton_op("own::scale", mutates_args=())
def scale(x: Tensor, factor: float, negate: bool = False) -> Tensor:
    y = torch.empty_like(x)
    launch_scale(x, y, factor, negate)
    return y


@triton_op("own::add_into", mutates_args=("total",))
def add_into(total: Tensor, x: Tensor) -> None:
    launch_add(total, x)


@triton_op("own::column_sums", mutates_args=())
def column_sums(x: Tensor) -> Tensor:
    """Of all columns but the first."""
    x, sums = x[:, 1:], x.new_zeros(x.shape[1] - 1)
    wrap_triton(column_sum_kernel)[(x.shape[0],)](x, sums, *x.stride(), x.shape[1], triton.next_power_of_2(x.shape[1]))
    return sums


@triton_op("own::linear", mutates_args=())
def linear(x: Tensor, weight: Tensor) -> Tensor:
    (m, k), n, right = x.shape, weight.shape[0], weight.t()
    y = x.new_empty(m, n)
    wrap_triton(matmul_kernel)[triton.cdiv(m, 64), triton.cdiv(n, 64)](x, right, y, m, n, k, *right.stride(), 64)
    return y


@triton_op("own::several", mutates_args=())
def several(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two launches write the halves of one tensor, and a third a clone of the argument."""
    pair, copy = x.new_empty(2, *x.shape), x.clone()
    second = pair[1]
    launch_scale(x, pair[0], 2.0)
    launch_scale(x.sin(), second, 3.0)
    copy.mul_(4)
    launch_add(copy.view(-1), x)
    return pair.transpose(0, 1), copy + second


@triton_op("own::tests_a_size", mutates_args=())
def tests_a_size(x: Tensor) -> Tensor:
    launch_scale(x, y := torch.empty_like(x), 2.0 if x.shape[0] == 1 else 3.0)
    return y


@triton_op("own::divides_by_a_size", mutates_args=())
def divides_by_a_size(x: Tensor) -> Tensor:
    launch_scale(x, y := torch.empty_like(x), 1 / x.shape[0])
    return y


@triton_op("own::calls_bessel", mutates_args=())
def calls_bessel(x: Tensor) -> Tensor:
    launch_scale(x, y := torch.empty_like(x), 2.0)
    return torch.special.bessel_j0(y)


@triton_op("own::writes_a_view", mutates_args=())
def writes_a_view(x: Tensor) -> Tensor:
    launch_scale(x, y := torch.empty_like(x), 2.0)
    y[:, 0].mul_(2)
    return y


@triton_op("own::views_the_bits", mutates_args=())
def views_the_bits(x: Tensor) -> Tensor:
    launch_scale(x.view(torch.int32), y := torch.empty_like(x), 2.0)
    return y


def in_a_branch(x):
    return torch.cond(x.sum() > 0, lambda x: scale(x, 2.0), torch.sin, (x,))


def added_into(x):
    total = x.cos()
    add_into(total, x)
    return total * 2


WEIGHT = (torch.randn(80, 64, generator=torch.Generator().manual_seed(0)) / 8).half()
# Each takes a float32 tensor of [rows, 64].
CASES = {
    "scalars": (lambda x: scale(x.sin(), 1.5, True) + 1, lambda x: 1 - 1.5 * x.sin()),
    "a transposed operand": (lambda x: scale(x.t(), 2.0), lambda x: 2 * x.t()),
    "in place": (added_into, lambda x: 2 * (x.cos() + x)),
    "zeros, strides and an offset": (column_sums, lambda x: x[:, 1:].sum(0)),
    "a matmul": (
        lambda x: linear(x.half(), WEIGHT.to(x.device)),
        lambda x: (x.half().float() @ WEIGHT.to(x.device).float().t()).half(),
    ),
    "several launches": (several, lambda x: (torch.stack([2 * x, 3 * x.sin()], 1), 5 * x + 3 * x.sin())),
}
