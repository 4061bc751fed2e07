import numpy as np
import pytest

import trtcore
from tests.graph_cases import CASES
from tests.support import graph_of
from trtcore import BuildOptions, Input, ops
from trtcore.ir.launches import Launch
from trtcore.target.nvrtc import ptx_of

KERNELS = BuildOptions(kernels=True, check=False)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("large_scatter")])
def test_the_kernel_does_what_the_op_means(name, place, tmp_path):
    case = CASES[name]
    trtcore.compile(case.graph("dynamic"), options=KERNELS).save(tmp_path / "m.trtc")
    model = trtcore.load(tmp_path / "m.trtc")
    assert any(step.title.startswith("scatter") for step in model.steps.steps)
    for arrays in case.calls("dynamic"):
        for _ in range(3 if place.device == "cuda" else 1):  # enqueued, captured and replayed
            case.check(place.run(model)(*arrays), arrays)


def million_rows():
    def build(b, at, rows):
        return b.index_reduce("sum", b.full((100_000, 64), 0.0), [at], rows)

    return graph_of(build, at=Input((1_000_000,), "int64"), rows=(1_000_000, 64))


def test_a_million_rows_build_both_ways():
    assert len(trtcore.compile(million_rows(), options=BuildOptions(check=False)).plans[0]) < 20 << 20
    model = trtcore.compile(million_rows(), options=KERNELS)
    (kernel,) = (node.op for node in model.graph.nodes if isinstance(node.op, ops.Kernel))
    (launch,) = (call for call in kernel.calls if isinstance(call, Launch))
    assert not model.plans
    assert ["v4.f32" in ptx_of(launch.code, architecture) for architecture in (80, 90)] == [False, True]


@pytest.mark.gpu
@pytest.mark.parametrize("kernels", [False, True])
def test_a_million_rows_are_summed(kernels):
    generator = np.random.default_rng(0)
    at, rows = generator.integers(0, 100_000, 1_000_000), generator.standard_normal((1_000_000, 64), np.float32)
    expected = np.stack([np.bincount(at, column, 100_000) for column in rows.T], 1)
    model = trtcore.compile(million_rows(), options=BuildOptions(kernels=kernels, check=False))
    np.testing.assert_allclose(model(at, rows), expected, atol=1e-4)
