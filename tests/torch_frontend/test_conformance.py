from trtcore.conformance import pytest_cases

test_conformance = pytest_cases("torch", level="builds", unsupported=[])
