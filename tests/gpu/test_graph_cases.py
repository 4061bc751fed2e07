import pytest

import trtcore
from tests.graph_cases import CASES, VARIANTS
from tests.support import EXACT_FLOAT32, assert_same

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("name", "variant"), VARIANTS)
def test_the_engine_is_right_and_matches_the_evaluator(name, variant):
    case = CASES[name]
    model = trtcore.compile(case.graph(variant), precision=case.precision, options=EXACT_FLOAT32)
    for arrays in case.calls(variant):
        evaluated = model.reference(*arrays)
        for _ in ("enqueued", "replayed"):
            results = model(*arrays)
            case.check(results, arrays)
            for result, expected in zip(results, evaluated, strict=True):
                assert_same(result, expected, case.tolerance)
