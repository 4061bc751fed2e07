"""TensorRT's engines at run time: loading, execution contexts and compiled kernels."""

from typing import TYPE_CHECKING

from trtcore._moved import old_names

if not TYPE_CHECKING:
    __getattr__ = old_names(__name__)
