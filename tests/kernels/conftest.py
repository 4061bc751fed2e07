import pytest

from tests.kernels.cases import kernels_everywhere
from trtcore.compiler import final_graphs
from trtcore.passes.kernels.support import KernelSupport


@pytest.fixture
def everywhere():
    with kernels_everywhere():
        yield


@pytest.fixture
def with_libraries(monkeypatch):
    """Builds are for a machine that has cuDNN and cuBLASLt, which only loading needs."""
    monkeypatch.setattr(final_graphs, "kernel_support", lambda options: KernelSupport(None, lambda library: None))
