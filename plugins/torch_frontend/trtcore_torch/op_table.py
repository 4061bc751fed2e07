"""The table in docs/torch-ops.md: `python -m trtcore_torch.op_table` prints it."""

from __future__ import annotations

from trtcore_torch.converters import converters


def op_table() -> str:
    rows = ["| Family | Ops |", "|---|---|"]
    for module, names in sorted(converters.by_module().items()):
        # trtcore's own ops stand in for torch's during a trace, and no model calls them.
        listed = [f"`{name.removeprefix('aten.')}`" for name in names if not name.startswith("trtcore.")]
        if listed and module.startswith(f"{__package__}."):
            rows.append(f"| {module.rpartition('.')[2].capitalize()} | {', '.join(listed)} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(op_table())
