"""Kernels in models that they were not written for."""

import pytest

import trtcore
from tests.torch_frontend.architectures import ARCHITECTURES, largest_error


@pytest.mark.long
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_keeps_its_result_with_kernels(name, everywhere, with_libraries, place):
    assert largest_error(name, place.run, precision="fp16", options=trtcore.BuildOptions(kernels=True)) < 1e-2
