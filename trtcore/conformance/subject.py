"""The frontend under test, with its way of writing cases."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtcore.api.conversion import convert
from trtcore.conformance.catalogue import Call, Entry
from trtcore.conformance.comparison import difference
from trtcore.conformance.outcomes import Level, Outcome, Status
from trtcore.conformance.trials import Trial, WrongError, stopped_by
from trtcore.errors import ConversionError
from trtcore.ir import Graph, Tree
from trtcore.ops import refuse_opaque_nodes
from trtcore.runtime.tensors import find_adapter, on_host
from trtcore.sdk import Case, CaseWriter, Frontend, Input, NotExpressibleError
from trtcore.sdk.plugins import frontend_named, plugins


@dataclass(frozen=True)
class Subject:
    frontend: Frontend
    writer: CaseWriter

    @classmethod
    def named(cls, name: str) -> Subject:
        frontend = frontend_named(name)
        writers = plugins().ask("trtcore_case_writer", CaseWriter, frontend=name)
        if len(writers) != 1:
            problem = f"the plugins {' and '.join(writers)} all write" if writers else "no plugin writes"
            notes = [f"{problem} the cases for the {name} frontend (the hook trtcore_case_writer)"]
            raise ConversionError("; ".join(notes + plugins().failure_notes()))
        return cls(frontend, *writers.values())

    def write(self, case: Case) -> Any:
        """Each source gets constants of its own, so that a frontend which spoils them spoils no other case."""
        operands = tuple(each.copy() if isinstance(each, np.ndarray) else each for each in case.operands)
        try:
            return self.writer.write(dataclasses.replace(case, operands=operands))
        except NotExpressibleError:
            raise
        except Exception as error:
            raise WrongError(f"the case writer failed: {type(error).__name__}: {error}") from error

    def convert(self, case: Case, source: Any) -> Graph:
        graph = convert(source, [Input(each.shape, each.dtype) for each in case.inputs])
        refuse_opaque_nodes(graph)
        return graph

    def import_case(self, entry: Entry) -> tuple[Outcome, Trial | None]:
        outcome, calls = Outcome(entry.case.name, entry.op.family, Status.PASSED, Level.IMPORTS), entry.calls()
        try:
            source = self.write(entry.case)
            outcome = dataclasses.replace(outcome, confirmed_by_framework=self._confirms(source, calls))
            return outcome, Trial(self.convert(entry.case, source), calls)
        except Exception as error:
            return stopped_by(error, outcome), None

    def _confirms(self, source: Any, calls: Sequence[Call]) -> bool:
        """Matching the expected values means nothing if the source computes something else."""
        for inputs, expected in calls:
            try:
                result = self.writer.confirming_result(self.frontend, source, [each.copy() for each in inputs])
            except Exception:  # a framework may lack a CPU kernel for what it can express
                return False
            leaves: list[Any] = []
            Tree.of(result, lambda item: "tensor" if find_adapter(item) else None, leaves)
            if problem := difference(list(map(_as_array, leaves)), expected):
                raise WrongError(f"in the framework itself, {problem}; write the case otherwise, or as not expressible")
        return True


def _as_array(tensor: Any) -> Any:
    return on_host(tensor, "a result")
