"""The table of ops in docs/paddle.md: `python -m trtcore_paddle.op_table` prints it."""

from __future__ import annotations

from trtcore_paddle.converters import converters
from trtcore_paddle.importer import CONTROL_FLOW


def op_table() -> str:
    own = {module: [x for x in names if x.startswith("pd_op.")] for module, names in converters.by_module().items()}
    return converters.markdown_table({"control flow": list(CONTROL_FLOW), **own}, "pd_op.")


if __name__ == "__main__":
    print(op_table())
