"""Legal forms: matrices."""

from trtcore.passes.rewrite.rules import Rules

rules = Rules()
