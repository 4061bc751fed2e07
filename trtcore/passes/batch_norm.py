"""Batch normalisation folds into the layer before it, as any other scale and bias does."""

from trtcore.passes.weights import fold_into_weights as fold_batch_norms

__all__ = ["fold_batch_norms"]
