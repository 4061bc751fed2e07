"""ONNX's own node tests. `python node_cases.py` runs them all and prints the counts."""

import ast
import collections
import re
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

import trtcore
from trtcore.ir.randomness import key_of_seed


@dataclass
class NodeCase:
    name: str
    model: onnx.ModelProto
    inputs: list
    expected: list
    rtol: float
    atol: float


def load_cases():
    """ONNX makes them in memory, which takes half a minute."""
    from onnx.backend.test.loader import load_model_tests

    def arrays(values):
        return [numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    cases = (NodeCase(each.name, each.model, *map(arrays, each.data_sets[0]), each.rtol, each.atol) for each in tests)
    return list(map(without_noise, cases))


def without_noise(case):
    """ONNX computes its inverse DFT in float32, and stores 1.9e-7 for a 0 where it allows 1e-7. This uses float64."""
    if case.name not in ("test_dft_inverse", "test_dft_inverse_opset19"):
        return case
    exact = np.fft.ifft(case.inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    expected = np.stack([exact.real, exact.imag], -1).astype(np.float32)
    np.testing.assert_allclose(expected, case.expected[0], case.rtol, 2e-6)
    return NodeCase(case.name, case.model, case.inputs, [expected], case.rtol, case.atol)


def converted(case):
    """The model, and its inputs less those that the frontend asks to have as constants."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs = dict(zip((each.name for each in model.graph.input), case.inputs, strict=False))
    while True:
        graph = trtcore.convert(
            model, [np.asarray(each) if isinstance(each, np.generic) else each for each in inputs.values()]
        )
        reasons = " ".join(getattr(node.op, "reason", "") for node in graph.body.walk())
        wanted = {
            name
            for names in re.findall(r"initializers of the inputs (\[.*?\])", reasons)
            for name in ast.literal_eval(names)
        }
        if not wanted and "a setting comes from data" in reasons:  # no user is told to give up all inputs
            wanted = set(inputs)
        if not wanted:
            return graph, list(map(np.asarray, inputs.values()))
        model.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(inputs.pop(name)), name) for name in sorted(wanted)
        )


def tensors_in(item):
    """An output may be a sequence."""
    return [x for each in item for x in tensors_in(each)] if isinstance(item, list) else [np.asarray(item)]


def check(case, results):
    for actual, expected in zip(tensors_in(results), tensors_in(case.expected), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
        else:
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol  # as ONNX's runner does
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol)


def outcome(case):
    """("passed", "passed with fallback", "random", "refused" or "wrong", why). Engines run too if there is a GPU."""
    status, why = attempt(case, fallback=False)
    if status != "refused":
        return status, why
    status, other_why = attempt(case, fallback=True)
    return ("passed with fallback", why) if status == "passed" else (status, other_why)


def varies(graph, inputs, results):
    others = (trtcore.evaluate(graph, *inputs, key_of_seed(seed)) for seed in range(1, 9))
    return not all(all(map(np.array_equal, results, other)) for other in others)


def attempt(case, fallback):
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "TensorRT has no float64")
            graph, inputs = converted(case)
            if not fallback:
                results = trtcore.evaluate(graph, *inputs)[: len(graph.signature.result_ports)]
                if graph.signature.is_random and varies(graph, inputs, results):
                    assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in case.expected]
                    trtcore.compile(graph)
                    return "random", "ONNX expects NumPy's own numbers, so only the types are compared"
                check(case, results)
            model = trtcore.compile(graph, fallback=fallback, options=trtcore.BuildOptions(tf32=False))
        check(case, model.reference(*inputs))
        if trtcore.gpu_count():
            check(case, model(*inputs))
    except (trtcore.ConversionError, trtcore.BuildError) as refusal:
        return "refused", " ".join(str(refusal).split())
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {' '.join(str(error).split())}"
    return "passed", ""


def outcomes(cases):
    with ProcessPoolExecutor() as pool:
        return dict(zip((each.name for each in cases), pool.map(outcome, cases, chunksize=8), strict=True))


if __name__ == "__main__":
    found = outcomes(load_cases())
    for name, (status, why) in found.items():
        print(status, name, why)
    print(dict(collections.Counter(status for status, _ in found.values())))
