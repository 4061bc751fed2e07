import pytest

from trtcore.conformance import pytest_cases

pytest.importorskip("paddle")

test_conformance = pytest_cases("paddle", level="builds", unsupported=[])
