"""Made-up inputs."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trtcore import ops
from trtcore.ir import Array, Graph, Interface


def random_arrays(interface: Interface, dims: Mapping[str, int]) -> list[Array]:
    """The arguments, and then the state."""
    return [*random_arguments(interface, dims), *interface.signature.state]


def random_arguments(interface: Interface, dims: Mapping[str, int]) -> list[Array]:
    """Seeded: normal floats, and integers of 0 or 1, which suit both token ids and masks."""
    generator = np.random.default_rng(0)
    arrays = []
    for port, shape in zip(interface.signature.argument_ports, interface.input_shapes(dims), strict=False):
        values = generator.standard_normal(shape) if port.dtype.is_float else generator.integers(0, 2, shape)
        arrays.append(np.asarray(values).astype(port.dtype.numpy))
    return arrays


def takes_any_values(graph: Graph) -> bool:
    """On made-up ones, a while loop might never end, and a scatter to one place twice has no defined result."""
    for node in graph.body.walk():
        if isinstance(node.op, ops.Loop) and node.op.trips is None:
            return False
        if isinstance(node.op, ops.ScatterElements | ops.ScatterND) and ops.constant_of(node.operands[1]) is None:
            return False
    return True
