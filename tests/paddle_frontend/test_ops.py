import pytest

import trtcore
from tests.paddle_frontend.records import check_op_record, read_record
from tests.support import assert_same

op_cases = pytest.importorskip("tests.paddle_frontend.op_cases", reason="needs Paddle")
both_ways = pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])


@both_ways
@pytest.mark.parametrize("name", op_cases.OP_CASES)
def test_ops_match_paddle_and_build(name, is_dynamic, tmp_path):
    op_cases.record_op_case(name, is_dynamic, tmp_path)
    check_op_record(tmp_path, lambda model: model.reference)


@both_ways
@pytest.mark.parametrize("name", op_cases.EVALUATED_CASES)
def test_sizes_from_data_match_paddle_but_do_not_build(name, is_dynamic, tmp_path):
    op_cases.record_op_case(name, is_dynamic, tmp_path)
    _, inputs, calls = read_record(tmp_path)
    graph = trtcore.convert(tmp_path, inputs)
    for arrays, expected in calls:
        for actual, wanted in zip(trtcore.evaluate(graph, *arrays), expected, strict=True):
            assert_same(actual, wanted)
    with pytest.raises(trtcore.UnsupportedOpError, match="depends on the data, which TensorRT-RTX cannot build"):
        trtcore.compile(graph)
