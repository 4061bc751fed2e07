import subprocess
import sys

import numpy as np
import pytest

import trtcore
from tests.paddle_frontend import programs
from tests.paddle_frontend.records import SHARED, as_list, errors_of
from trtcore_paddle.running import run_in_paddle

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the published programs in ../shared/paddle-models")


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_published_programs_match_paddle_and_build(name, tmp_path, record_property):
    pytest.importorskip("paddle")
    folder = programs.laid_out(name, tmp_path)
    model = programs.compiled(name, folder)
    calls = [([x], as_list(run_in_paddle(folder, [x], {}))) for x in programs.images(name)]
    (x,), expected = calls[1]
    change = min(errors_of(as_list(run_in_paddle(folder, [np.flip(x, -1) / 2], {})), expected))
    error = programs.largest_error(model.reference, calls)
    record_property("relative_error", error)
    record_property("change_with_input", change)
    assert change > 1e-2
    assert error < 1e-4
    assert len(model.plans) == 1


def test_the_listed_ranges_are_the_default_and_other_sizes_are_refused_by_name(tmp_path):
    graph = trtcore.convert(programs.laid_out("PP-OCRv5_mobile_det", tmp_path))
    assert [(dim.min, dim.opt, dim.max) for dim in graph.interface.dim_sources] == [(32, 736, 4000)] * 2
    with pytest.raises(trtcore.InputError, match=r"cannot take input 'x' of shape \[1, 3, 100, 100\]"):
        trtcore.evaluate(graph, np.zeros((1, 3, 100, 100), np.float32))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of peak memory")
def test_detection_converts_quickly_in_little_memory_without_paddle(tmp_path, record_property):
    script = (
        "import sys, time; sys.modules['paddle'] = None\n"
        "from trtcore.cli import main\n"
        "try: main(sys.argv[1:])\n"
        "finally: print(time.process_time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    arguments = ["convert", programs.laid_out("PP-OCRv5_mobile_det", tmp_path), "-o", tmp_path / "det.trtc"]
    printed = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    seconds, kilobytes = map(float, printed.stdout.split()[-2:])
    record_property("cpu_seconds_and_megabytes", (seconds, kilobytes / 1e3))
    assert trtcore.load(tmp_path / "det.trtc").plans
    assert seconds < 10
    assert kilobytes < 1e6
