import numpy as np

import trtcore
from trtcore.sdk import Builder

EXACT_FLOAT32 = trtcore.BuildOptions(tf32=False)
TOLERANCES = {"float64": 1e-4, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}


def assert_same(actual, expected, tolerance=None):
    """Equal in dtype and shape. Floats are close, relative to each element or else to a tenth of the typical one."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = TOLERANCES[actual.dtype.name] if tolerance is None else tolerance
    is_half = actual.dtype.itemsize == 2 or tolerance > TOLERANCES["float32"]
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = np.median(finite) if finite.size else 0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * typical * (1 if is_half else 0.1))


def relative_error(actual, expected):
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    assert actual.shape == expected.shape
    return ((actual - expected).norm() / expected.norm()).item()


def graph_of(build, **inputs):
    """`inputs` maps names to shapes, or to trtcore.Inputs."""
    b = Builder()
    specs = {name: spec if isinstance(spec, trtcore.Input) else trtcore.Input(spec) for name, spec in inputs.items()}
    return b.finish(build(b, *(b.input(name, spec.shape, spec.dtype or "float32") for name, spec in specs.items())))


def labels(graph):
    return [node.op.label for node in graph.body.walk() if node.op.label != "constant"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
