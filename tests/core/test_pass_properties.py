import functools

import numpy as np
import pytest

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, given, settings

import trtcore
from tests.core.random_graphs import graphs
from trtcore import passes
from trtcore.ir import DType, check_graph
from trtcore.passes.pipeline import copy_constants
from trtcore.passes.precision.retyping import narrow_float64, widen_bytes
from trtcore.passes.simplify.composites import decompose_composites
from trtcore.passes.variants.stems import deepen_stems

seeded = functools.partial(
    settings, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
in_fp16 = functools.partial(passes.set_precision, dtype=DType.FLOAT16)
# Each with its limit on the error, as a share of the largest result or of 1.
PASSES = {
    "deduplicate": (passes.deduplicate, 0),
    "fold_constants": (passes.fold_constants, 0),
    "remove_dead_code": (passes.remove_dead_code, 0),
    "copy_constants": (copy_constants, 1e-6),
    "decompose_composites": (decompose_composites, 0),
    "narrow_float64": (narrow_float64, 0),
    "widen_bytes": (widen_bytes, 0),
    "fold_batch_norms": (passes.fold_batch_norms, 1e-5),
    "legalise": (passes.legalise, 1e-5),
    "legalise_without_tf32": (functools.partial(passes.legalise, tf32=False), 1e-5),
    "partition": (lambda graph: passes.Partition(passes.remove_dead_code(graph)).assemble(lambda part: part)[0], 1e-6),
    "set_precision": (in_fp16, 1e-2),
    "deepen_stems": (lambda graph: deepen_stems(in_fp16(graph)), 1e-2),
}


def assert_close(results, expected, limit):
    for actual, wanted in zip(results, expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=limit * max(np.abs(wanted).max(), 1))


@seeded(max_examples=150)
@given(graphs())
def test_every_pass_keeps_the_results(example):
    graph, inputs = example
    expected, text = trtcore.evaluate(graph, *inputs), str(graph)
    for name, (run, limit) in PASSES.items():
        check_graph(rewritten := run(graph))
        assert (str(graph), rewritten.interface) == (text, graph.interface), name
        assert_close(trtcore.evaluate(rewritten, *inputs), expected, limit)


@pytest.mark.parametrize(("precision", "limit"), [(None, 1e-5), ("fp16", 1e-2)])
@seeded(max_examples=40)
@given(graphs())
def test_the_final_graph_is_right_and_builds(precision, limit, example):
    graph, inputs = example
    model = trtcore.compile(graph, precision=precision)
    assert model.plans[0]
    assert_close(model.reference(*inputs), trtcore.evaluate(graph, *inputs), limit)
