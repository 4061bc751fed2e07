import pytest

from tests.paddle_frontend.records import RECORDS
from trtcore import conformance

pytestmark = pytest.mark.gpu

test_torch = conformance.pytest_cases("torch", level="runs", unsupported=[])


@pytest.mark.skipif(not (RECORDS / "conformance").exists(), reason="needs Paddle's recorded cases")
def test_paddle_from_its_record():
    report = conformance.replay("paddle", RECORDS / "conformance", level="runs", jobs=4)
    assert report.ok, str(report)
    assert report.pass_rate > 0.99
