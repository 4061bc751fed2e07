"""Needs no Paddle, only what `python -m tests.paddle_frontend.record` wrote on a machine that has it."""

import shutil

import numpy as np
import pytest

from tests.paddle_frontend import programs
from tests.paddle_frontend.records import RECORDS, check_op_record, check_ptq_record, read_record, write_seeded_weights
from tests.support import EXACT_FLOAT32

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not RECORDS.is_dir(), reason="needs Paddle's recorded results")]


def recorded(kind):
    return sorted(folder.name for folder in RECORDS.glob(f"{kind}/*"))


@pytest.mark.parametrize("name", recorded("programs"))
def test_published_programs_match_paddle(name, tmp_path, record_property):
    shutil.copytree(RECORDS / "programs" / name, tmp_path, dirs_exist_ok=True)
    if (gain := programs.PROGRAMS[name][2]) is not None:
        write_seeded_weights(tmp_path / "inference.json", gain)
    model = programs.compiled(name, tmp_path, options=EXACT_FLOAT32)
    errors = {call[0][0].shape: programs.largest_error(model, [call]) for call in read_record(tmp_path)[2]}
    record_property("relative_error", max(errors.values()))
    assert all(error < 1e-3 for error in errors.values()), errors


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_the_detector_finds_the_text_regions_that_paddle_finds(precision, record_property):
    folder = RECORDS / "programs" / programs.TEXT_DETECTOR
    (page,), (expected,) = read_record(folder)[2][-1]
    found = programs.compiled(programs.TEXT_DETECTOR, folder, precision=precision)(page)
    ours, theirs = (
        np.array([[(side.start, side.stop) for side in region] for region in programs.text_regions(each)])
        for each in (found, expected)
    )
    assert len(ours) == len(theirs) == len(programs.LINES)
    record_property("largest_shift_in_pixels", int(np.abs(ours - theirs).max()))
    assert np.abs(ours - theirs).max() <= 1


@pytest.mark.parametrize("name", recorded("ops"))
def test_ops_match_paddle(name):
    check_op_record(RECORDS / "ops" / name, lambda model: model)


def test_a_ptq_model_matches_paddle():
    check_ptq_record(RECORDS / "quantised", lambda model: model)
