"""Sizes from data, as tensors that are padded to a bound and counts that go with them."""
