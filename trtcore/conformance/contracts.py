"""What every frontend owes its users, whichever ops it has."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from trtcore.api.conversion import compile, convert
from trtcore.conformance.cases import ENTRIES
from trtcore.conformance.outcomes import Level, Outcome, Status
from trtcore.conformance.subject import Subject
from trtcore.conformance.trials import WrongError, stopped_by
from trtcore.errors import ConversionError, TrtcoreError, UnsupportedOpError
from trtcore.ir import Graph
from trtcore.ir.codec import Encoder
from trtcore.sdk import Case, Input, NotExpressibleError

FAMILY = "contract"


def _names_an_unsupported_op(subject: Subject) -> None:
    source, name = subject.writer.write_unsupported()
    try:
        compile(source, [Input((2, 3), "float32")])
    except UnsupportedOpError as error:
        if not any(name in op.name and op.reason and op.places for op in error.ops):
            raise WrongError(f"the error must give the op {name}, a reason and a place, but is: {error}") from None
    except TrtcoreError as error:
        raise WrongError(f"an unsupported op must become an opaque node, not a {type(error).__name__}") from error
    else:
        raise WrongError(f"{name} is converted; `write_unsupported` needs an op that is not")


def _leaves_the_source_unchanged(subject: Subject) -> None:
    for case in _samples(subject):
        source = subject.write(case)
        before = subject.writer.snapshot(source)
        subject.convert(case, source)
        if subject.writer.snapshot(source) != before:
            raise WrongError(f"converting {case.name} changes its source")


def _gives_the_same_graph_twice(subject: Subject) -> None:
    for case in _samples(subject):
        source = subject.write(case)
        if _contents(subject.convert(case, source)) != _contents(subject.convert(case, source)):
            raise WrongError(f"converting {case.name} twice gives two different graphs")


def _ignores_no_input(subject: Subject) -> None:
    case = next(_samples(subject))
    inputs = [Input(each.shape, each.dtype) for each in case.inputs] + [Input((2,))] * 9
    with contextlib.suppress(ConversionError):
        if (count := len(convert(subject.write(case), inputs).inputs)) != len(inputs):
            raise WrongError(f"given {len(inputs)} inputs, {case.name} converts to a graph with {count}")


def _claims_no_foreign_source(subject: Subject) -> None:
    for source in (object(), None, {}, Path("no such model.unknown")):
        if subject.frontend.accepts(source):
            raise WrongError(f"the frontend claims {source!r}")


CONTRACTS: dict[str, Callable[[Subject], None]] = {
    f"{FAMILY}/{check.__name__[1:]}": check
    for check in (
        _names_an_unsupported_op,
        _leaves_the_source_unchanged,
        _gives_the_same_graph_twice,
        _ignores_no_input,
        _claims_no_foreign_source,
    )
}


def check_contract(subject: Subject, name: str) -> Outcome:
    outcome = Outcome(name, FAMILY, Status.PASSED, Level.IMPORTS)
    try:
        CONTRACTS[name](subject)
    except Exception as error:
        return stopped_by(WrongError(error) if isinstance(error, ConversionError) else error, outcome)
    return outcome


def _samples(subject: Subject) -> Iterator[Case]:
    """From each family a case that imports, with constants if there is one."""
    taken = set()
    for entry in sorted(ENTRIES.values(), key=lambda each: not each.case.constants):
        if entry.op.family not in taken:
            try:
                subject.convert(entry.case, subject.write(entry.case))
            except Exception:  # the case itself reports it
                continue
            taken.add(entry.op.family)
            yield entry.case
    if not taken:
        raise NotExpressibleError("no case imports")


def _contents(graph: Graph) -> tuple[Any, ...]:
    encoder = Encoder()
    return json.dumps(encoder.encode(graph)), [blob.tobytes() for blob in encoder.blobs]
