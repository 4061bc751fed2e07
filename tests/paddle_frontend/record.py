"""Records Paddle's results for a GPU host that has no Paddle: `python -m tests.paddle_frontend.record`."""

import shutil

from tests.paddle_frontend import programs
from tests.paddle_frontend.op_cases import OP_CASES, record_op_case
from tests.paddle_frontend.ptq import record_ptq_model
from tests.paddle_frontend.records import RECORDS, SHARED, as_list, write_record
from trtcore import conformance
from trtcore_paddle.running import run_in_paddle
from trtcore_paddle.serialising import translate_legacy


def new_folder(name):
    (RECORDS / name).mkdir(parents=True)
    return RECORDS / name


def record_program(name):
    """Seeded weights are left out, to be written again where they are needed."""
    folder = programs.laid_out(name, new_folder(f"programs/{name}"))
    write_record(folder, [], [([x], as_list(run_in_paddle(folder, [x], {}))) for x in programs.images(name)])
    for legacy in folder.glob("*.pdmodel"):
        legacy.with_suffix(".json").write_bytes(translate_legacy(legacy.read_bytes(), legacy))
        legacy.unlink()
    if programs.PROGRAMS[name][2] is not None:
        (folder / "inference.pdiparams").unlink()


if __name__ == "__main__":
    shutil.rmtree(RECORDS, ignore_errors=True)
    for case in OP_CASES:
        for variant in ("static", "dynamic"):
            record_op_case(case, variant == "dynamic", new_folder(f"ops/{case}-{variant}"))
    record_ptq_model(new_folder("quantised"))
    conformance.run("paddle", level="imports", record=RECORDS / "conformance")
    for program in programs.PROGRAMS if SHARED.is_dir() else ():
        record_program(program)
    for cases in SHARED.parent.glob("cases/torch_cases.py"):  # the GPU host lacks that folder too
        shutil.copy(cases, RECORDS)
