"""The suite as a pytest test."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Sequence

from trtcore.conformance.outcomes import Level, Status
from trtcore.conformance.suite import case_names, check_case

# Every frontend had to list these while the core could not build them, and such lists still pass.
_ONCE_UNBUILDABLE = "nonzero/", "select_by_mask/"


def pytest_cases(
    frontend: str, *, level: Level | str | None = None, unsupported: Sequence[str] | None = None
) -> Callable[[str], None]:
    """Assign the result to a name that starts with `test_`.

    A wrong case fails, and one that is not expressible skips. An unsupported one is an expected failure; if
    `unsupported` lists names or patterns, exactly those cases must be unsupported.
    """
    import pytest

    def test_case(name: str) -> None:
        outcome = check_case(frontend, name, level)
        is_listed = any(fnmatch.fnmatchcase(name, pattern) for pattern in unsupported or ())
        if outcome.status is Status.NOT_EXPRESSIBLE:
            pytest.skip(f"not expressible: {outcome.detail}")
        if outcome.status is Status.UNSUPPORTED and (is_listed or unsupported is None):
            pytest.xfail(outcome.detail)
        if outcome.status is not Status.PASSED or (is_listed and not name.startswith(_ONCE_UNBUILDABLE)):
            pytest.fail(f"{outcome}{', but it is listed as unsupported' if is_listed else ''}", pytrace=False)

    return pytest.mark.parametrize("name", case_names())(test_case)
