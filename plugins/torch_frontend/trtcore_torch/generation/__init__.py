"""Generators from transformers' models. Loading one imports neither torch nor transformers."""
