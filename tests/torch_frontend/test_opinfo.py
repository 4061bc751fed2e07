"""A fixed slice of torch's OpInfo database."""

import pytest

opinfo = pytest.importorskip("tests.torch_frontend.opinfo")
pytest.importorskip("expecttest", reason="torch's OpInfo database needs it")

PASSING = """__getitem__ addmm as_strided atan2 bucketize cdist copysign cummax cumprod diagonal_scatter einsum fmax
fft.hfftn fft.rfft stft
grid_sampler_2d histc hypot index_add index_reduce.mean kthvalue logcumsumexp masked_scatter median nonzero
nn.functional.adaptive_max_pool2d nn.functional.bilinear nn.functional.max_pool2d nn.functional.pdist
nn.functional.interpolate.bicubic round.decimals_3 scatter_reduce.amax searchsorted sort unfold"""
REFUSED = "bernoulli chalf linalg.svd to_sparse"


@pytest.mark.parametrize("name", PASSING.split() + REFUSED.split())
def test_an_entry_passes_or_is_refused(name):
    found = opinfo.outcomes(name)
    problems = [each for each in found if each[2] != "passed"]
    assert opinfo.verdict(found) == ("refused" if name in REFUSED.split() else "passed"), problems
