"""Layers whose operands arrive as levels."""

import ml_dtypes
import numpy as np
import torch.nn.functional as F

from tests.graph_cases.case import M, N, case, floats, in_torch, ints

GENERATOR = np.random.default_rng(7)
BYTES = GENERATOR.integers(0, 256, (384, 96), np.uint8)
ZEROS = GENERATOR.integers(0, 256, 96, np.uint8)
EXTREMES = GENERATOR.integers(-128, -120, (2100, 32), np.int8)
KERNEL = GENERATOR.integers(0, 256, (8, 4, 3, 3), np.uint8)
DEEP_KERNEL = GENERATOR.integers(120, 128, (4, 96, 3, 3), np.int8)


def wide(x):
    return x.astype(np.int64)


case(
    "integer_matmul_by_a_weight",
    lambda b, x, zero: b.integer_matmul(x, b.constant(BYTES), zero, ZEROS),
    lambda x, zero: ((wide(x) - zero) @ (wide(BYTES) - ZEROS)).astype(np.int32),
    ints(0, 256, N, 20, 384, dtype="uint8"),
    ints(0, 256, dtype="uint8"),
)
case(
    "integer_matmul_of_inputs",
    lambda b, x, y: b.integer_matmul(x, y, -3, 200),
    lambda x, y: ((wide(x) + 3) @ (wide(y) - 200)).astype(np.int32),
    ints(-128, 128, N, 5, M, dtype="int8"),
    ints(0, 256, M, dtype="uint8"),
)
case(
    "integer_matmul_beyond_float32",
    lambda b, x: b.integer_matmul(x, b.constant(EXTREMES)),
    lambda x: (wide(x) @ wide(EXTREMES)).astype(np.int32),
    ints(120, 128, N, 2100, dtype="int8"),
)
case(
    "integer_matmul_of_chosen_rows",
    lambda b, x: b.integer_matmul(
        b.gather(x, b.flatten(b.nonzero(b.greater(b.select(x, 1, 0), 0)))), b.constant(BYTES)
    ),
    lambda x: (wide(x[x[:, 0] > 0]) @ wide(BYTES)).astype(np.int32),
    ints(-128, 128, 9, 384, dtype="int8"),
)


def convolved(x, kernel, **settings):
    return in_torch(lambda x, kernel: F.conv2d(x.double(), kernel.double(), **settings).int())(x, kernel)


case(
    "integer_conv",
    lambda b, x: b.integer_conv(x, b.constant(KERNEL), 77, ZEROS[:8].reshape(8, 1, 1, 1), padding=1, groups=2),
    lambda x: convolved(wide(x) - 77, wide(KERNEL) - ZEROS[:8].reshape(8, 1, 1, 1), padding=1, groups=2),
    ints(0, 256, N, 8, 6, 7, dtype="uint8"),
)
case(
    "integer_conv_beyond_float32",
    lambda b, x: b.integer_conv(x, b.constant(DEEP_KERNEL), groups=2),
    lambda x: convolved(x, DEEP_KERNEL, groups=2),
    ints(240, 256, N, 192, 4, 4, dtype="uint8"),
)


def stored(name, format, levels, steps, zeros=0, block=None, dtype="float32"):
    """As [outputs, inputs] in a linear layer, and transposed in a matmul. Without blocks, a step is an output's."""
    spread = (
        np.repeat(each, block, 1) if block and np.ndim(each) else np.reshape(each, (-1, 1)) for each in (steps, zeros)
    )
    step, zero = (each[:, : levels.shape[1]] for each in spread)
    weight = ((levels.astype(np.float32) - zero) * step).astype(np.float32)

    def build(b, x):
        grid = {"format": format, "block": block, "dtype": dtype}
        rows = b.quantised_weight(levels, steps, zeros, axis=1 if block else 0, **grid)
        columns = b.quantised_weight(levels.T, steps.T, np.transpose(zeros), axis=0 if block else 1, **grid)
        return b.linear(x, rows), b.matmul(x, columns), b.gather(rows, np.array([3, 1]))

    inputs = floats(N, 4, levels.shape[1], dtype=dtype)
    case(f"stored_{name}", build, lambda x: (x @ weight.T, x @ weight.T, weight[[3, 1]]), inputs)


def steps(*shape, low=1):
    return GENERATOR.integers(low, 9, shape).astype(np.float32) / 512


NIBBLES = GENERATOR.integers(-8, 8, (128, 256))
stored("int4", "int4", NIBBLES, steps(128, 4), block=64)
stored("int4_in_half", "int4", NIBBLES, steps(128, 8, low=-8), block=32, dtype="float16")
stored("int4_with_zero_points", "int4", NIBBLES, steps(128, 2, low=-8), GENERATOR.uniform(-8, 7, (128, 2)), 128)
stored("int4_by_channel", "int4", NIBBLES, steps(128))
stored("int4_with_a_short_block", "int4", NIBBLES[:, :160], steps(128, 3), block=64)
stored("int4_of_odd_width", "int4", NIBBLES[:, :67], steps(128, 3, low=-8), 2, 32)
stored("int8", "int8", GENERATOR.integers(-128, 128, (128, 256)), steps(128) / 16)
stored("int8_with_zero_points", "int8", NIBBLES * 16, steps(128) / 16, GENERATOR.integers(-9, 9, 128))
stored(
    "fp8", "fp8", (GENERATOR.standard_normal((128, 256)) * 80).astype(ml_dtypes.float8_e4m3fn), steps(128, low=-8) / 16
)
