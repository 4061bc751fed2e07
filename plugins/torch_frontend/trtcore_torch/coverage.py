"""Makes a trace hold over the whole range of its dims, or says which sizes are lost and which line loses them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from trtcore.sdk import ConversionError, Coverage, dims_in
from trtcore_torch.assumptions import Assumption, AssumptionError, RangeWarning
from trtcore_torch.data_paths import data_path
from trtcore_torch.importer import Imported
from trtcore_torch.locations import depth_of_user
from trtcore_torch.size_lines import Line, calls_a_builtin, keeping_sizes_dynamic
from trtcore_torch.trace_checks import problem_at

Dims = Mapping[str, int]

_MOST_SIZES_RUN = 24  # to show that an assumption is needless, the module runs at each size that it rules out
_MOST_SIZES_TRACED = 8  # and if there are other dims, it is traced there too
_MOST_FILES_WITH_BUILTINS = 3
_SIZES_SHOWN = 4


@dataclass(frozen=True)
class Tracing:
    """A module, and the ways to trace it.

    `again` imports a trace once more, without some of its assumptions. `assumptions_with` fixes some dims.
    """

    module: torch.nn.Module
    examples: Callable[[Dims], list[torch.Tensor]]
    trace: Callable[[Dims], Imported]
    again: Callable[[Imported, Sequence[Assumption]], Imported]
    assumptions_with: Callable[[Dims], Sequence[Assumption]]


def widest_trace(tracing: Tracing, dims: Dims, others: Dims) -> Imported:
    """It holds at `dims`. `others` are sizes to trace at if the model treats those apart."""
    best = _attempt(tracing, dims)
    converting: list[Line] = []
    for _ in range(_MOST_FILES_WITH_BUILTINS):
        done = [id(each.namespace) for each in converting]
        if not (found := [x for x in _lines_of(best) if calls_a_builtin(x) and id(x.namespace) not in done]):
            break
        converting += found
        with keeping_sizes_dynamic(converting):
            other = _another_attempt(tracing, dims, dims)
        is_usable = isinstance(other, AssumptionError) or (other and _is_right(tracing, other, [dims, others]))
        best = other if other and is_usable and _share(other) >= _share(best) else best
    if _is_special_case(best):
        lost = [] if isinstance(best, AssumptionError) else _coverage(best).lost(1, others)
        with keeping_sizes_dynamic(converting):
            other = _another_attempt(tracing, {**others, **(lost[0] if lost else {})}, dims)
        if isinstance(other, Imported) and _share(other) > _share(best) and _is_right(tracing, other, [dims]):
            best = other
    if isinstance(best, AssumptionError):
        raise best
    _report(tracing, best, dims)
    return best


def _attempt(tracing: Tracing, at: Dims) -> Imported | AssumptionError:
    try:
        imported = tracing.trace(at)
        needless = [each for each in imported.assumptions if _is_needless(tracing, imported, each, at)]
        return tracing.again(imported, needless) if needless else imported
    except AssumptionError as error:
        return error


def _another_attempt(tracing: Tracing, at: Dims, dims: Dims) -> Imported | AssumptionError | None:
    """None if it fails for another reason, or does not hold at `dims`."""
    try:
        attempt = _attempt(tracing, at)
    except ConversionError:
        return None
    guards = attempt.graph.interface.input_guards if isinstance(attempt, Imported) else ()
    return attempt if all(guard.holds(dims) for guard in guards) else None


def _is_needless(tracing: Tracing, imported: Imported, assumption: Assumption, traced: Dims) -> bool:
    """Whether, at each size that it rules out, the data goes through the same ops and the trace gives the same values.

    So it is for torch's own questions about strides, and for a branch that only spares the weights some work.
    """
    coverage = Coverage([assumption.guard])
    if not (imported.is_whole and coverage.is_exact and 0 < coverage.lost_count <= _MOST_SIZES_RUN):
        return False
    usual = _path_at(tracing, imported, traced)
    lost = coverage.lost(_MOST_SIZES_RUN)
    for dims in ({**traced, **sizes} for sizes in lost):
        if usual is None or _path_at(tracing, imported, dims) != usual:
            return False
        if problem_at(imported, tracing.module, tracing.examples, dims):
            return False
    # Those runs had one size for each other dim. That is all the check that any size of 1 gets.
    partial = [sizes for sizes in lost if len(sizes) < len(traced) and 1 not in sizes.values()]
    return len(partial) <= _MOST_SIZES_TRACED and not any(_branches_again(tracing, imported, x) for x in partial)


def _branches_again(tracing: Tracing, imported: Imported, sizes: Dims) -> bool:
    """Whether, with some dims at these sizes, the model asks something new of the others."""
    try:
        found = tracing.assumptions_with(sizes)
    except ConversionError:
        return True
    known = {each.code for each in imported.assumptions}
    lost = (Coverage([each.guard]).lost(_MOST_SIZES_RUN + 1) for each in found if each.code not in known)
    return any(len(each) > _MOST_SIZES_RUN or any(1 not in dims.values() for dims in each) for each in lost)


def _is_right(tracing: Tracing, imported: Imported, all_dims: Sequence[Dims]) -> bool:
    guards = imported.graph.interface.input_guards
    allowed = (dims for dims in all_dims if all(guard.holds(dims) for guard in guards))
    return imported.is_whole and not any(problem_at(imported, tracing.module, tracing.examples, x) for x in allowed)


def _coverage(imported: Imported) -> Coverage:
    return Coverage(each.guard for each in imported.assumptions)


def _share(attempt: Imported | AssumptionError) -> float:
    if isinstance(attempt, AssumptionError):
        return 0
    coverage = _coverage(attempt)
    return coverage.kept_count / (coverage.kept_count + coverage.lost_count)


def _is_special_case(attempt: Imported | AssumptionError) -> bool:
    """Whether the examples may have one of a few sizes that the model treats apart."""
    if isinstance(attempt, AssumptionError):
        return attempt.is_fixed
    coverage = _coverage(attempt)
    return coverage.kept_count <= min(_MOST_SIZES_RUN, coverage.lost_count // 3)


def _lines_of(attempt: Imported | AssumptionError) -> list[Line]:
    if isinstance(attempt, AssumptionError):
        return [attempt.line]
    return [each.line for each in attempt.assumptions if Coverage([each.guard]).lost_count]


def _report(tracing: Tracing, imported: Imported, traced: Dims) -> None:
    """Sizes that the module itself cannot take are no loss."""
    told: set[str] = set()
    for each in imported.assumptions:
        coverage = Coverage([each.guard])
        for dim in coverage.narrowed():
            if dim.lowest == dim.highest:
                raise AssumptionError.fixing(f"the dim {dim.name!r}", dim.lowest, dim, each.line)
        lost = coverage.lost(_SIZES_SHOWN, traced)
        if each.line in told or all(_path_at(tracing, imported, {**traced, **x}) is None for x in lost):
            continue
        told.add(each.line)
        count, total = coverage.lost_count, coverage.lost_count + coverage.kept_count
        amount = f"{count} of the {total}" if coverage.is_exact else f"about {math.ceil(100 * count / total)}% of the"
        shown = "; ".join(", ".join(f"{name} = {size}" for name, size in sizes.items()) for sizes in lost)
        names = " and ".join(dim.name for dim in dims_in(each.guard.right) if dim.name in lost[0])
        warnings.warn(
            f"the model will refuse {amount} sizes of {names} ({shown}{' and more' * (count > len(lost))}), since "
            f"{each.guard.reason}. Leave those out with the Dim's min, max or multiple_of, and compile another model "
            "on an example of such a size if you need it",
            RangeWarning,
            stacklevel=depth_of_user(),
        )


def _path_at(tracing: Tracing, imported: Imported, dims: Dims) -> list[Any] | None:
    signature = imported.graph.signature
    return data_path(tracing.module, tracing.examples(dims), len(signature.state) > signature.is_random)
