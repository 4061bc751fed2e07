"""The table of ops in docs/paddle.md: `python -m trtcore_paddle.op_table` prints it."""

from __future__ import annotations

from trtcore_paddle.converters import converters
from trtcore_paddle.importer import CONTROL_FLOW


def op_table() -> str:
    families = {"control flow": list(CONTROL_FLOW)}
    for module, names in converters.by_module().items():
        families[module.rpartition(".")[2]] = [name for name in names if name.startswith("pd_op.")]
    rows = [
        f"| {family.capitalize()} | {', '.join(f'`{name[6:]}`' for name in names)} |"
        for family, names in sorted(families.items())
    ]
    return "\n".join(["| Family | Ops |", "|---|---|", *rows])


if __name__ == "__main__":
    print(op_table())
