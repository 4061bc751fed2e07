"""The table in docs/conformance-ops.md: `python -m trtcore.conformance.vocabulary` prints it."""

from __future__ import annotations

import inspect
from collections import defaultdict

import numpy as np

from trtcore.conformance.cases import OPS
from trtcore.conformance.catalogue import NeutralOp


def _parameters(op: NeutralOp) -> str:
    if isinstance(op.reference, np.ufunc | np.vectorize):
        return ", ".join("xy"[: getattr(op.reference, "nin", 1)])
    signature = inspect.signature(op.reference)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(plain))[1:-1]


def op_table() -> str:
    rows = defaultdict(list)
    for op in OPS.values():
        rows[op.family, _parameters(op), op.meaning].append(f"`{op.name}`")
    lines = [
        f"| {family} | {', '.join(names)} | `{parameters}` | {meaning} |"
        for (family, parameters, meaning), names in sorted(rows.items(), key=lambda row: row[0][0])
    ]
    return "\n".join(["| Family | Ops | Operands and attributes | Meaning |", "|---|---|---|---|", *lines])


if __name__ == "__main__":
    print(op_table())
