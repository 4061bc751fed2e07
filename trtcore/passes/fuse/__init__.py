"""Rewrites that join several ops into one."""
