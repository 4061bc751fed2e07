"""The table in docs/torch-ops.md: `python -m trtcore_torch.op_table` prints it."""

from __future__ import annotations

from trtcore_torch.converters import converters


def op_table() -> str:
    own = {module: names for module, names in converters.by_module().items() if module.startswith(f"{__package__}.")}
    # trtcore's own ops stand in for torch's during a trace, and no model calls them.
    listed = {module: [x for x in names if not x.startswith("trtcore.")] for module, names in own.items()}
    return converters.markdown_table(listed, "aten.")


if __name__ == "__main__":
    print(op_table())
