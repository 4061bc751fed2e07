"""Differential testing: seeded random networks, on an engine and on the evaluator. `python -m tests.differential`."""
