"""The conformance suite that all frontends share. docs/conformance.md describes it."""

from trtcore.conformance.outcomes import Level, Outcome, Status
from trtcore.conformance.report import Report
from trtcore.conformance.suite import case_names, check_case, replay, run
from trtcore.conformance.testing import pytest_cases

__all__ = ["Level", "Outcome", "Report", "Status", "case_names", "check_case", "pytest_cases", "replay", "run"]
