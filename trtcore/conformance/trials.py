"""The levels that need no framework: an imported graph against the expected values."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trtcore.api.conversion import compile, evaluate
from trtcore.conformance.catalogue import Call
from trtcore.conformance.comparison import difference
from trtcore.conformance.outcomes import Level, Outcome, Status
from trtcore.errors import BuildError, ConversionError, InputError, UnsupportedOpError
from trtcore.ir import Graph
from trtcore.options import BuildOptions
from trtcore.runtime.tensors import result_arrays
from trtcore.sdk import NotExpressibleError


class WrongError(Exception):
    """A result is not the expected one, or a contract is broken."""


@dataclass(frozen=True)
class Trial:
    graph: Graph
    calls: Sequence[Call]


def stopped_by(error: Exception, outcome: Outcome) -> Outcome:
    """A refusal with a reason is "unsupported". A crash is as wrong as a wrong number."""
    status, detail = Status.WRONG, str(error)
    if isinstance(error, NotExpressibleError):
        status = Status.NOT_EXPRESSIBLE
    elif isinstance(error, UnsupportedOpError):
        status, detail = Status.UNSUPPORTED, "; ".join(f"{op.name}: {op.reason}" for op in error.ops)
    elif isinstance(error, ConversionError | BuildError | InputError):
        status = Status.UNSUPPORTED
    elif not isinstance(error, WrongError):
        detail = f"{type(error).__name__}: {error}"
    return dataclasses.replace(outcome, status=status, detail=" ".join(detail.split()))


def run_trial(trial: Trial, outcome: Outcome, highest: Level) -> Outcome:
    """Go on from a case that has imported."""
    graph = trial.graph
    try:
        if highest.includes(Level.EVALUATES):
            outcome = dataclasses.replace(outcome, level=Level.EVALUATES)
            _compare(trial, "the evaluator", functools.partial(_evaluate, graph))
        if highest.includes(Level.BUILDS):
            outcome = dataclasses.replace(outcome, level=Level.BUILDS)
            model = compile(graph, options=BuildOptions(tf32=False, cache=False))
            _compare(trial, "the final graph", _flat(graph, model.reference))
        if highest.includes(Level.RUNS):
            outcome = dataclasses.replace(outcome, level=Level.RUNS)
            _compare(trial, "the engine", _flat(graph, model))
    except Exception as error:
        return stopped_by(error, outcome)
    return outcome


def _evaluate(graph: Graph, *inputs: Any) -> list[Any]:
    """Without the generator's new key, which follows the results of a graph that draws."""
    results = evaluate(graph, *inputs)
    return results[:-1] if graph.signature.is_random else results


def _flat(graph: Graph, model: Callable[..., Any]) -> Callable[..., list[Any]]:
    def call(*inputs: Any) -> list[Any]:
        args, kwargs = graph.signature.unflatten(inputs)
        return result_arrays(graph.interface, model(*args, **kwargs))

    return call


def _compare(trial: Trial, runner: str, run: Callable[..., list[Any]]) -> None:
    for inputs, expected in trial.calls:
        if problem := difference(run(*inputs), expected):
            raise WrongError(f"on {runner}, for shapes {[list(each.shape) for each in inputs]}, {problem}")
