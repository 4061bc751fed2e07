import pytest

from tests.torch_frontend.op_cases import NAMES, check_op_case


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_ops_match_torch(name):
    check_op_case(name, lambda model: model)
