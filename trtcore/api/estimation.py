"""`estimate`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from trtcore.api.conversion import convert
from trtcore.cost import CostReport


def estimate(
    source: Any, args: Sequence[Any] = (), *, kwargs: Mapping[str, Any] | None = None, dynamic: Any = None
) -> CostReport:
    """What a model or a Graph costs. This needs no GPU, no TensorRT and no values in the weights."""
    report = CostReport(convert(source, args, kwargs=kwargs, dynamic=dynamic))
    if names := dict.fromkeys(node.location.op or node.op.label for node in report.uncosted):
        warnings.warn(f"the totals leave out ops whose cost is unknown: {', '.join(names)}", stacklevel=2)
    return report
