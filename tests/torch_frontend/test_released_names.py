"""What plugins for SDK 1.1 import from the frontends."""

import numpy as np
import torch

from tests.torch_frontend.models import Function
from trtcore import Dim, sdk
from trtcore_paddle.inputs import is_tensor
from trtcore_torch.fallback import Deferred, as_opaque_call, deferred_call
from trtcore_torch.sizes import Symbols, scaled_size, size_power


def test_deferred_calls_run_a_chain_of_nodes():
    x = torch.randn(8)
    graph = torch.export.export(Function(lambda x: torch.fft.fft(x).abs()), (x,)).graph
    source, spectrum, magnitude, _ = graph.nodes
    first = deferred_call(spectrum, {source: sdk.Builder().input("x", (8,))})
    last = deferred_call(magnitude, {spectrum: first})
    assert isinstance(last, Deferred)
    (result,) = as_opaque_call(last, magnitude.meta["val"], [True])(x.numpy())
    np.testing.assert_allclose(result, np.abs(np.fft.fft(x.numpy())), atol=1e-5)


def test_symbols_read_traced_sizes():
    shapes = (({0: torch.export.Dim.DYNAMIC},),)
    program = torch.export.export(Function(torch.sin), (torch.randn(4),), dynamic_shapes=shapes)
    traced, size, symbols = next(iter(program.graph.nodes)).meta["val"].shape[0], Dim("n", max=9).size, Symbols()
    symbols.learn(traced, size)
    assert symbols.size_of(traced * traced // 2) == scaled_size(size_power(size, 2), 0.5)


def test_the_paddle_frontends_names():
    assert is_tensor(np.zeros(1))
    assert not is_tensor([0])
