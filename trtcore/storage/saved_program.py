"""What a program of several steps adds to a saved model's manifest."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from trtcore import ops
from trtcore.errors import GraphError, UnsupportedOp
from trtcore.ir import Graph, Port, TensorType, Value
from trtcore.ir.fields import check_fields
from trtcore.passes.partition import Part, PartitionReport
from trtcore.storage.chain import Built


def described_report(report: PartitionReport) -> Any:
    return [dataclasses.asdict(part) for part in report.parts]


def decoded_report(described: Any) -> PartitionReport:
    return PartitionReport(tuple(map(_part, described)))


def check_segments(outline: Graph, plans: Sequence[Built]) -> None:
    """Raise unless each `segment` node has a plan of its own, with the same inputs and outputs."""
    unused = dict(enumerate(plans))
    for node in outline.nodes:
        if isinstance(node.op, ops.Segment):
            if node.op.plan not in unused:
                raise GraphError(f"its graph runs engine {node.op.plan}, which is missing or runs twice")
            interface = unused.pop(node.op.plan).interface
            takes = _fit(node.operands, interface.signature.inputs, interface.inputs)
            if not (takes and _fit(node.results, interface.signature.outputs, interface.outputs)):
                raise GraphError(f"its graph and engine {node.op.plan} have different inputs or outputs")


def _fit(values: Sequence[Value], ports: Sequence[Port], tensors: Sequence[TensorType]) -> bool:
    types = [tensor.with_dtype(port.dtype) for port, tensor in zip(ports, tensors, strict=True)]
    return len(values) == len(types) and all(x.type.provably_equals(y) for x, y in zip(values, types, strict=True))


def _part(described: Any) -> Part:
    causes = [{**each, "places": tuple(each["places"])} for each in described["causes"]]
    for each in causes:
        check_fields(UnsupportedOp, each)
    in_engine, flops = bool(described["in_engine"]), described["flops"]
    counts = {name: int(count) for name, count in described["op_counts"].items()}
    return Part(in_engine, counts, int(flops) if in_engine else None, tuple(UnsupportedOp(**each) for each in causes))
