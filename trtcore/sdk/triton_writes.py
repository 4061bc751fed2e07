"""Which of its pointers a Triton kernel may write through, from the text of its IR."""

from __future__ import annotations

import re
from collections import defaultdict

_VALUE = r"%[\w$.-]+"
_OP = re.compile(rf'\s*((?:{_VALUE}(?::\d+)?(?:, )?)+ = )?"?(\w+\.[\w.]+)"?(.*)')
_WRITES = re.compile(r"store|atomic|scatter|descriptor_reduce")
_HIDES_POINTERS = re.compile(r"int_to_ptr|ptr_to_int|^tt\.call|inline_asm|extern_elementwise|^cf\.")
_OFFSETS_ITS_FIRST_OPERAND = re.compile(r"addptr|advance|make_tensor_(ptr|descriptor)")
_CARRIED = "carried"  # stands for every value that enters or leaves a loop or a branch


def written_parameters(ttir: str) -> list[bool] | None:
    """For each parameter, whether the address of a store may come from it. None if the IR does not tell."""
    headers = re.findall(r"tt\.func public @.*", ttir)
    if len(headers) != 1:
        return None
    sources: dict[str, list[str]] = defaultdict(list)
    pending: list[str] = []
    for line in ttir.splitlines():
        if line.lstrip().startswith("^"):  # the arguments of a block
            for name in re.findall(_VALUE, line):
                sources[name].append(_CARRIED)
        if (found := _OP.match(line)) is None or found[2] == "tt.func":
            continue
        results, op, operands = re.findall(_VALUE, found[1] or ""), found[2], re.findall(_VALUE, found[3])
        if _HIDES_POINTERS.search(op) and re.search(r"!tt\.(ptr|tensordesc)", line):
            return None
        if _WRITES.search(op):
            pending += operands[:1]
        elif op.startswith("scf."):
            sources[_CARRIED] += operands
            for name in (*results, *re.findall(rf"({_VALUE}) = ", found[3])):
                sources[name].append(_CARRIED)
        elif not op.endswith("load"):
            for name in results:
                sources[name] += operands[:1] if _OFFSETS_ITS_FIRST_OPERAND.search(op) else operands
    reached = set()
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += sources[name]
    return [name in reached for name in re.findall(rf"({_VALUE}): ", headers[0])]
