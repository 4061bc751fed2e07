"""Small matrices, integer pools, deformable convolution and special functions."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage, special

from tests.graph_cases.case import H, M, N, Spec, case, fixed, floats, in_torch, ints, uniform, weights

LA = torch.linalg
ROUNDING = 1e-3  # elimination spreads an error of its largest elements over all


def regular(*shape, dtype="float32"):
    """Well conditioned, with its large elements off the diagonal, so that it needs pivoting."""

    def make(generator, shape):
        strong = np.eye(*shape[-2:])[generator.permutation(shape[-2])] * (2 + 2 * np.sqrt(shape[-1]))
        return (generator.standard_normal(shape) + strong) / np.sqrt(shape[-1]) / 2

    return Spec(shape, dtype, make)


def definite(*shape):
    def make(generator, shape):
        x = generator.standard_normal(shape)
        return x @ x.mT / shape[-1] + np.eye(shape[-1])

    return Spec(shape, "float32", make)


for side in (1, 4, 32, M):
    name = "m" if side is M else side
    case(
        f"inverse_{name}",
        lambda b, x: [*b.inverse(x), b.determinant(x), *b.log_determinant(x)],
        in_torch(lambda x: [*LA.inv_ex(x), x.det(), *x.slogdet()]),
        regular(N, side, side),
        tolerance=ROUNDING,
    )
for side in (3, 12):
    case(
        f"cholesky_{side}",
        lambda b, a, y: [*b.cholesky(a, upper=True), b.solve_cholesky(b.cholesky(a)[0], y)],
        in_torch(lambda a, y: [*LA.cholesky_ex(a, upper=True), LA.solve(a, y[None])]),
        definite(N, side, side),
        floats(side, 2),
        tolerance=ROUNDING,
    )
    case(
        f"symmetric_eigenvalues_{side}",
        lambda b, x: b.symmetric_eigenvalues(b.add(x, b.move_axis(x, -1, -2))),
        lambda x: np.linalg.eigvalsh(x + x.mT),
        floats(N, side, side),
        tolerance=ROUNDING,
    )
for shape in ((2, 3), (24, 17)):

    def qr(b, x):
        packed, scales = b.householder(x)
        return [packed, scales, b.reflect(packed, scales, b.identity(x.shape[-2]))]

    name = "{}x{}".format(*shape)
    case(
        f"qr_{name}",
        qr,
        in_torch(lambda x: [*x.geqrf(), LA.qr(x, "complete")[0]]),
        regular(N, *shape),
        tolerance=ROUNDING,
    )
    case(
        f"lu_{name}",
        lambda b, x: b.lu(x)[:2],
        in_torch(lambda x: [LA.lu_factor(x)[0], LA.lu_factor(x)[1] - 1]),
        regular(N, *shape),
        tolerance=ROUNDING,
    )
    case(
        f"svd_{name}",
        lambda b, x: [b.singular_values(x), b.pseudo_inverse(x, 1e-5)],
        in_torch(lambda x: [LA.svdvals(x), LA.pinv(x, 1e-5)]),
        regular(N, *shape),
        tolerance=ROUNDING,
    )
case(
    "solve_broadcast",
    lambda b, a, y: [b.solve(a, y)[0], b.solve_triangular(a, y, upper=True, unit=True)],
    in_torch(lambda a, y: [LA.solve(a, y), LA.solve_triangular(a, y, upper=True, unitriangular=True)]),
    regular(N, 1, 6, 6),
    floats(2, 6, H),
    tolerance=ROUNDING,
)
case(
    "matrix_powers",
    lambda b, x: [b.matrix_power(x, exponent) for exponent in (-2, 0, 1, 9)],
    lambda x: [np.linalg.matrix_power(x, exponent) for exponent in (-2, 0, 1, 9)],
    regular(N, 3, 3),
    tolerance=ROUNDING,
)
case(
    "singular_matrices",
    lambda b, x: [*b.inverse(x), *b.cholesky(x)],
    lambda x: [
        np.float32([*np.full((3, 2, 2), np.nan), [[0.25, 0], [0, 2.0**40]]]),
        np.int32([1, 2, 2, 0]),
        np.float32([*np.full((3, 2, 2), np.nan), [[2, 0], [0, 2.0**-20]]]),
        np.int32([1, 2, 1, 0]),
    ],
    fixed([[[0, 0], [0, 0]], [[1, 2], [2, 4]], [[-0.3, 0.7], [-0.9, 2.1]], [[4, 0], [0, 2.0**-40]]]),
)
case(
    "inverse_beyond_half",
    lambda b, x: b.inverse(b.multiply(x, 1e-6))[0],
    lambda x: np.linalg.inv(x * np.float32(1e-6)),
    regular(N, 5, 5),
    precision="fp16",
    tolerance=ROUNDING,
)
case("inverse_of_halves", lambda b, x: b.inverse(x)[0], np.linalg.inv, regular(N, 3, 3, dtype="float16"))
case(
    "inverse_of_nothing",
    lambda b, x: [b.inverse(x)[0], b.determinant(x)],
    lambda x: [x, np.ones(2, "f")],
    floats(2, 0, 0),
)

for dtype in ("uint8", "int8", "int64"):
    limits = np.iinfo(dtype)
    case(
        f"max_pool_{dtype}",
        lambda b, x: [b.max_pool(x, 3, padding=1), b.max_pool(x, (7, 6), strides=(2, 1), padding=3, dilations=(1, 2))],
        in_torch(lambda x: [F.max_pool2d(x, 3, 1, 1), F.max_pool2d(x, (7, 6), (2, 1), 3, (1, 2))]),
        ints(limits.min, limits.max // 2, N, 2, H, 9, dtype=dtype),
    )
case(
    "average_pool_int64",
    lambda b, x: [b.average_pool(x, 3, strides=2, padding=1), b.average_pool(x, (2, 5), divisor=7)],
    in_torch(lambda x: [F.avg_pool2d(x, 3, 2, 1, False, False), F.avg_pool2d(x, (2, 5), 1, divisor_override=7)]),
    ints(-(2**58), 2**58, N, 2, H, 9),
)


def deformed(x, weight, offsets, mask, stride, dilation, groups, offset_groups):
    """With padding that keeps the size at a stride of 1."""
    window, sizes = weight.shape[2:], offsets.shape[2:]
    offsets = offsets.reshape(len(x), offset_groups, *window, len(sizes), *sizes)
    mask = mask.reshape(len(x), offset_groups, *window, *sizes)
    result, outputs = np.zeros((len(x), len(weight), *sizes), np.float32), len(weight) // groups
    for image, channel, *tap in np.ndindex(*x.shape[:2], *window):
        where = (image, channel * offset_groups // x.shape[1], *tap)
        reach = (np.array(tap) - np.array(window) // 2) * dilation
        places = np.indices(sizes) * stride + reach.reshape(-1, *[1] * len(sizes)) + offsets[where]
        read = ndimage.map_coordinates(x[image, channel], places, order=1, mode="grid-constant") * mask[where]
        group, within = divmod(channel, weight.shape[1])
        rows = slice(group * outputs, (group + 1) * outputs)
        result[image, rows] += np.multiply.outer(weight[rows, within, *tap], read)
    return result


def deformable_case(name, weight, sizes, outputs, stride=1, dilation=1, groups=1, offset_groups=1, **settings):
    taps, padding = offset_groups * int(np.prod(weight.shape[2:])), [dilation * (k // 2) for k in weight.shape[2:]]
    geometry = {"strides": stride, "dilations": dilation, "groups": groups, "offset_groups": offset_groups}
    case(
        name,
        lambda b, x, offsets, mask: b.deformable_conv(
            x, b.constant(weight), offsets, mask, padding=padding, **geometry
        ),
        lambda x, offsets, mask: deformed(x, weight, offsets, mask, stride, dilation, groups, offset_groups),
        floats(N, weight.shape[1] * groups, *sizes),
        floats(N, taps * len(sizes), *outputs, scale=2.5),
        uniform(0, 1, N, taps, *outputs),
        **settings,
    )


deformable_case("deformable_conv", weights(5, 4, 3, 3), (H, M), (H, M), tolerance=ROUNDING)
deformable_case("deformable_conv_groups", weights(4, 3, 3, 1), (9, 8), (5, 4), 2, 2, 2, 3, tolerance=ROUNDING)
deformable_case("deformable_conv_3d", weights(2, 2, 1, 3, 3), (3, 4, 5), (3, 4, 5), tolerance=ROUNDING)
deformable_case("deformable_conv_fp16", weights(64, 64, 3, 3), (20, 28), (20, 28), precision="fp16", tolerance=2e-2)

for kinds, x in (("erfc erfcx i0 i0e i1 i1e", uniform(-9, 9, N, 200)), ("erfinv ndtri", uniform(-1.1, 1.1, N, 200))):
    for precision in ("fp32", "fp16"):
        case(
            f"special_{kinds.split()[0]}_{precision}",
            lambda b, x, kinds=kinds: [b.special(kind, x) for kind in kinds.split()],
            lambda x, kinds=kinds: [getattr(special, kind)(x) for kind in kinds.split()],
            x,
            precision=precision,
        )
case(
    "special_ends",
    lambda b, x: [b.special(kind, x) for kind in ("erfc", "erfinv", "ndtri", "i0e")],
    in_torch(lambda x: [x.erfc(), x.erfinv(), torch.special.ndtri(x), torch.special.i0e(x)]),
    fixed([-np.inf, -1, 0, 1e-30, 1 - 2**-24, 1, 1e30, np.inf, np.nan]),
)
