"""Legal forms: scattering."""

from trtcore.passes.rewrite.rules import Rules

rules = Rules()
