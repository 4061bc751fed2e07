import pytest

from tests.paddle_frontend.records import check_op_record

op_cases = pytest.importorskip("tests.paddle_frontend.op_cases", reason="needs Paddle")
both_ways = pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])


@both_ways
@pytest.mark.parametrize("name", op_cases.OP_CASES)
def test_ops_match_paddle_and_build(name, is_dynamic, tmp_path):
    op_cases.record_op_case(name, is_dynamic, tmp_path)
    check_op_record(tmp_path, lambda model: model.reference)
