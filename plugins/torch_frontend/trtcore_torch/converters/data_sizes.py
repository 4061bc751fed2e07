"""Data sizes."""
