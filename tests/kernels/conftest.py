import pytest

from trtcore.compiler import final_graphs
from trtcore.passes.kernels.support import KernelSupport
from trtcore.passes.variants import profit


@pytest.fixture
def everywhere(monkeypatch):
    """Kernels are chosen wherever they are valid."""
    for name in ("depthwise_kernel", "group_norm_kernel", "cudnn_attention", "library_matmuls"):
        monkeypatch.setattr(profit, name, lambda *arguments: True)


@pytest.fixture
def with_libraries(monkeypatch):
    """Builds are for a machine that has cuDNN and cuBLASLt, which only loading needs."""
    monkeypatch.setattr(final_graphs, "kernel_support", lambda options: KernelSupport(None, lambda library: None))
