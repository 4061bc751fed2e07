"""A Paddle program is not pure SSA: an in-place op changes a variable, and its result is another name for it."""

from __future__ import annotations

from dataclasses import dataclass

from trtcore.sdk import Size, Value
from trtcore_paddle.program import Block, Operation

_LEAVE_THEIR_OPERAND = {"pd_op.batch_norm_", "pd_op.sync_batch_norm_", "pd_op.share_data_"}


@dataclass(frozen=True)
class TensorArray:
    """A list of tensors of one type, stacked. Inside a loop that appends, `length` is a tensor and there is room."""

    items: Value | None = None
    length: Size | Value = 0


def written_operand(operation: Operation) -> int | None:
    if not operation.name.endswith("_") or operation.name in _LEAVE_THEIR_OPERAND:
        return None
    return operation.operands[1 if operation.name == "pd_op.assign_out_" else 0]


class Variables:
    """Maps each id to the id that first named its memory."""

    def __init__(self, program: Block) -> None:
        self._aliases: dict[int, int] = {}
        for operation in program.walk():
            shared = operation.operands[0] if operation.name == "pd_op.share_data_" else written_operand(operation)
            if shared is not None:
                self._aliases[operation.results[0].id] = self[shared]

    def __getitem__(self, name: int) -> int:
        return self._aliases.get(name, name)

    def written_in(self, *blocks: Block) -> list[int]:
        targets = (written_operand(operation) for block in blocks for operation in block.walk())
        return list(dict.fromkeys(self[target] for target in targets if target is not None))
