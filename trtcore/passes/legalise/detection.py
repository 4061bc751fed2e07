"""Legal forms: detection."""

from trtcore.passes.rewrite.rules import Rules

rules = Rules()
