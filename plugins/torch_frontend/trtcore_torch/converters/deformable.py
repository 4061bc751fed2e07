"""Deformable."""
