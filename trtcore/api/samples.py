"""Made-up inputs."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trtcore.ir import Array, Interface


def random_arrays(interface: Interface, dims: Mapping[str, int]) -> list[Array]:
    """Seeded: normal floats, and integers of 0 or 1, which suit both token ids and masks. Then the state."""
    generator = np.random.default_rng(0)
    arrays = []
    for port, shape in zip(interface.signature.argument_ports, interface.input_shapes(dims), strict=False):
        values = generator.standard_normal(shape) if port.dtype.is_float else generator.integers(0, 2, shape)
        arrays.append(np.asarray(values).astype(port.dtype.numpy))
    return [*arrays, *interface.signature.state]
