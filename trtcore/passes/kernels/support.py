"""What a build may assume of the machine that runs its kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from trtcore.target.libraries import problem_with


@dataclass(frozen=True)
class KernelSupport:
    """`architecture` is that of the oldest GPU to run on, if it is known."""

    architecture: int | None = None
    problem_with: Callable[[str], str | None] = problem_with

    def obstacle(self, oldest: int, *libraries: str) -> str | None:
        """Why a kernel that needs this architecture and these libraries cannot be used."""
        if self.architecture is not None and self.architecture < oldest:
            return f"its kernel needs sm{oldest} or later, and the model is for sm{self.architecture}"
        return next(filter(None, map(self.problem_with, libraries)), None)
