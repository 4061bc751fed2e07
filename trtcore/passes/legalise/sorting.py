"""Legal forms: sorting."""

from trtcore.passes.rewrite.rules import Rules

rules = Rules()
