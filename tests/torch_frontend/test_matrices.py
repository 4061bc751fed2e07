"""Linear algebra, statistics, integer pools and deformable convolution against torch."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import linalg

import trtcore
from tests.support import EXACT_FLOAT32, assert_same
from tests.torch_frontend.models import Function

ROWS = trtcore.Dim("rows", min=1, opt=3, max=5)
EDGES, LENGTHS = torch.tensor([-1.5, -0.2, 0.0, 0.7, 1.0]), torch.tensor([2, 0, 6, 1])


@pytest.fixture(params=["evaluator", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    return lambda model: model if request.param == "gpu" else model.reference


def check(run, function, calls, dynamic=None, tolerance=1e-3):
    model = trtcore.compile(Function(function), calls[0], dynamic=dynamic, options=EXACT_FLOAT32)
    for args in calls:
        for actual, expected in zip(run(model)(*args), function(*args), strict=True):
            assert_same(actual.cpu(), expected, tolerance)


def lu_solves(a, y):
    factors = linalg.lu_factor(a)
    return [
        linalg.lu_solve(*factors, y, adjoint=True),
        linalg.lu_solve(*factors, y.mT, left=False),
        *torch.lu_unpack(*factors),
    ]


LINEAR_ALGEBRA = {
    "solves": lambda a, y: [linalg.solve(a, y[..., 0]), linalg.solve(a, y.mT, left=False), a.inverse(), a.logdet()],
    "lu": lu_solves,
    "cholesky": lambda a, y: [
        linalg.cholesky(a @ a.mT),
        torch.cholesky_solve(y, a.tril() + 9 * torch.eye(5)),
        linalg.solve_triangular(a + 9 * torch.eye(5), y.mT, upper=True, left=False),
    ],
    "spectra": lambda a, y: [linalg.svd(y).S, linalg.pinv(y.mT), linalg.eigvalsh(a, "U"), linalg.matrix_rank(y @ y.mT)],
    "qr": lambda a, y: [*linalg.qr(y), torch.ormqr(y, y[:, 0], a, left=False)],
}


@pytest.mark.parametrize("name", LINEAR_ALGEBRA)
def test_linear_algebra(name, run):
    torch.manual_seed(0)
    calls = [(torch.randn(rows, 5, 5) + 6 * torch.eye(5).roll(2, 0), torch.randn(rows, 5, 2)) for rows in (3, 1, 5)]
    check(run, LINEAR_ALGEBRA[name], calls, [{0: ROWS}] * 2)


def test_what_torch_raises_for_is_nan(run):
    singular = torch.tensor([[1.0, 2, 3], [4, 5, 6], [7, 8, 9]])
    x = torch.stack([singular, singular.T * 1e-6, torch.zeros(3, 3), torch.full((3, 3), math.nan), torch.eye(3)])
    function = Function(lambda x: [linalg.inv(x), linalg.solve(x, x), linalg.cholesky(x)])
    for result in run(trtcore.compile(function, (x,)))(x):
        assert result[:4].isnan().all()
        assert_same(result[4].cpu(), x[4])


@pytest.mark.parametrize(
    ("function", "side", "message"),
    [
        (linalg.inv, 257, "the limit is 256"),
        (linalg.svdvals, 65, "the limit is 64"),
        (lambda x: linalg.svd(x).U, 3, "only its values"),
        (lambda x: linalg.eigh(x).eigenvectors, 3, "only its values"),
    ],
)
def test_what_is_refused(function, side, message):
    with pytest.raises(trtcore.UnsupportedOpError, match=message):
        trtcore.compile(Function(function), (torch.eye(side),))


def test_statistics(run):
    def statistics(x, holed):
        return [
            *x.round().mode(1),
            holed.nanmedian(1).values,
            holed.nanmedian(),
            *(torch.segment_reduce(x.T, kind, lengths=LENGTHS) for kind in ("mean", "max")),
            torch.ldexp(x, holed.nan_to_num().round() * 9),
        ]

    torch.manual_seed(0)
    calls = [(x, x.masked_fill(x > 0.5, math.nan)) for x in (torch.randn(rows, 9) for rows in (3, 1, 5))]
    calls[0][1][1] = math.nan
    check(run, statistics, calls, [{0: ROWS}] * 2, None)


def test_histograms(run):
    """torch traces them only at fixed shapes."""

    def histograms(x):
        joint = torch.histogramdd(x, [2, 1, 3], range=[-1, 1] * 3)
        return [torch.histogram(x, EDGES, weight=x * x, density=True).hist, *torch.histogram(x, 4), joint.hist]

    torch.manual_seed(0)
    check(run, histograms, [(torch.randn(50, 3),), (torch.ones(50, 3),)], None, None)


def test_integer_pools(run):
    def pools(x):
        return [
            *F.max_pool2d(x.int(), 3, 2, 1, ceil_mode=True, return_indices=True),
            F.max_pool3d(x, 2, 1, 1, 2),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, (2, 4), 3, 1, ceil_mode=True, divisor_override=-3),
        ]

    torch.manual_seed(0)
    check(run, pools, [(torch.randint(-(2**58), 2**58, (rows, 3, 8, 7)),) for rows in (3, 1, 5)], [{0: ROWS}])


@pytest.mark.parametrize("has_mask", [False, True])
def test_deformable_convolution(has_mask, run):
    vision = pytest.importorskip("torchvision.ops")
    torch.manual_seed(0)
    weight, bias = torch.randn(4, 3, 3, 2), torch.randn(4)

    def convolve(x, offsets, mask):
        return [vision.deform_conv2d(x, offsets, weight, bias, (1, 2), (2, 1), (2, 1), mask if has_mask else None)]

    shapes = (3, 8), (1, 5), (5, 20)
    calls = [(torch.randn(n, 6, h, 7), torch.randn(n, 36, h, 4) * 3, torch.rand(n, 18, h, 4)) for n, h in shapes]
    check(run, convolve, calls, [{0: ROWS, 2: trtcore.Dim("height", 5, 8, 20)}] * 3)
