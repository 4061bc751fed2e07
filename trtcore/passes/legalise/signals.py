"""Legal forms: signals."""

from trtcore.passes.rewrite.rules import Rules

rules = Rules()
