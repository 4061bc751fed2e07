"""The comparison of a compiled model with its source, for `verify` and for the check in `compile`."""
