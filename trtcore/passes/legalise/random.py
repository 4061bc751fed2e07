"""Legal forms: random."""

from trtcore.passes.rewrite.rules import Rules

rules = Rules()
