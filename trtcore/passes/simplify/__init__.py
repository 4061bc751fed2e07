"""Rewrites that make any graph smaller."""
