"""Builds one network, and judges its engine."""

import warnings
from typing import NamedTuple

import numpy as np

import trtcore
from tests.differential.networks import MODES
from tests.kernels.cases import kernels_everywhere
from trtcore.compiler.calibration import CALIBRATED
from trtcore.passes.pipeline import extend, fuse
from trtcore.passes.precision.quantise import quantised_values

# The error that the final graph may have on the evaluator; and what an engine may add to three times the actual one.
_LIMITS = {
    "fp32": (1e-4, 1e-4),
    "tf32": (1e-4, 5e-3),
    "fp16": (1e-2, 2e-3),
    "fp16 half sums": (1e-2, 1e-2),
    "fp16 float32 sums": (1e-2, 2e-3),
    "bf16": (8e-2, 1e-2),
    "int8": (0.3, 1e-2),
    "fp8": (0.5, 1e-2),
    "int4": (0.7, 1e-2),
}
_REPEATS = 3


class Verdict(NamedTuple):
    kind: str  # "right", "refused", or what is wrong: "build", "graph", "engine" or "run"
    detail: str = ""

    @property
    def is_wrong(self):
        return self.kind not in ("right", "refused")


def trial(network, on_gpu):
    try:
        model = _built(network)
    except trtcore.ConversionError as error:
        return Verdict("refused", str(error))
    except trtcore.BuildError as error:
        return Verdict("build", str(error))
    (limit, allowance), worst = _LIMITS[network.mode], 0
    for call in network.calls:
        expected = trtcore.evaluate(network.graph, *call)
        rounding = _errors(trtcore.evaluate(model.graph, *call), expected)
        if not rounding[0] <= limit:
            return Verdict("graph", f"the final graph is off by {rounding[0]:.2g} at {list(call[0].shape)}")
        for _ in range(_REPEATS if on_gpu else 0):
            try:
                errors = _errors(model(*call), expected)
                model(*(-each if each.dtype.kind == "f" else each for each in call))  # so nothing stale is right
            except trtcore.ExecutionError as error:
                return Verdict("run", str(error))
            # By the largest difference too, or a few wrong rows would go unseen.
            worst = max(worst, *np.nan_to_num(errors / (3 * rounding + allowance * np.array([1, 3])), nan=np.inf))
            if worst > 1:
                figures = (
                    f"{errors[0]:.2g}, at most {errors[1]:.2g}; the evaluator by {rounding[0]:.2g}, {rounding[1]:.2g}"
                )
                return Verdict("engine", f"at {list(call[0].shape)} it is off by {figures}")
    return Verdict("right", f"{worst:.2f} of the limit")


def _built(network):
    precision, settings = MODES[network.mode]
    dims = network.graph.interface.bind_dims([x.shape for x in network.calls[0]])
    hot = [dims] if network.is_hot and dims else []  # a shrunk network may have none left
    options = trtcore.BuildOptions(
        check=False,
        cache=False,
        hot_shape_bytes=0,
        specialise=hot,
        kernels=network.has_kernels,
        shared_weights=network.shares_weights,
        **settings,
    )
    scales = _scales(network) if precision in CALIBRATED and not network.shares_weights else None
    with warnings.catch_warnings(action="ignore"), kernels_everywhere():
        return trtcore.compile(network.graph, precision=precision, calibration=scales, options=options)


def _scales(network):
    """On the evaluator: on the GPU they would take a second engine, and its faults would pass for the graph's."""
    fused = fuse(extend(network.graph), MODES[network.mode][0])
    return trtcore.Scales.of(fused, network.calls, quantised_values(fused))


def _errors(results, expected):
    """The worst output's relative L2 error, and its largest difference over its largest magnitude."""
    found, results = [], results if isinstance(results, list) else [results]
    for got, wanted in zip(results, expected, strict=True):
        is_masked = np.isinf(wanted) & (got == wanted)
        got, wanted = (np.where(is_masked, 0, x).astype(np.float32) for x in (got, wanted))
        difference = np.abs(got - wanted)
        pairs = (np.linalg.norm(difference), np.linalg.norm(wanted)), (difference.max(), np.abs(wanted).max())
        found.append([error / (scale or 1) for error, scale in pairs])
    return np.max(found, 0)
