"""What a chain of engines and kernels adds to a saved model's manifest."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from trtcore.errors import GraphError
from trtcore.ir import DType, Interface, TensorType
from trtcore.ir.codec import Decoder, Encoder
from trtcore.ir.fields import check_fields
from trtcore.storage.chain import Chain, Link
from trtcore.storage.plan import Plan

_LINK_FIELDS = "inputs", "outputs", "title", "layer", "reason"


def described_chain(chain: Chain, encoder: Encoder, describe: Callable[[Plan], Any]) -> dict[str, Any]:
    links = [
        {name: encoder.encode(getattr(link, name)) for name in _LINK_FIELDS}
        | ({"plan": describe(link.work)} if isinstance(link.work, Plan) else {"call": encoder.encode(link.work)})
        for link in chain.links
    ]
    names = "interface", "inner", "weights", "oldest_architecture", "kept_in_place"
    return {"links": links} | {name: encoder.encode(getattr(chain, name)) for name in names}


def decoded_chain(described: Any, interface: Interface, decoder: Decoder, decode: Callable[[Any], Plan]) -> Chain:
    inner, weights = decoder.decode(described["inner"]), decoder.decode(described["weights"])
    if not all(isinstance(x, TensorType) for x in inner) or not all(isinstance(x, np.ndarray) for x in weights):
        raise GraphError("its chain has a buffer that is neither a type nor an array")
    types = [*interface.inputs, *interface.outputs, *inner, *(TensorType(DType.of(x.dtype), x.shape) for x in weights)]
    links = []
    for each in described["links"]:
        fields = {name: decoder.decode(each[name]) for name in _LINK_FIELDS}
        fields["work"] = decode(each["plan"]) if "plan" in each else decoder.decode(each["call"])
        check_fields(Link, fields)
        links.append(Link(**fields))
        _check_buffers(links[-1], types)
    in_place = checked_in_place(decoder.decode(described.get("kept_in_place", [])), interface)
    chain = Chain(interface, tuple(links), inner, weights, int(described["oldest_architecture"]), in_place)
    if not chain.is_one_part:
        raise GraphError("its chain has no kernel")
    return chain


def checked_in_place(pairs: Any, interface: Interface) -> tuple[tuple[int, int], ...]:
    if not set(pairs) <= set(zip(interface.signature.updates, count(len(interface.signature.result_ports)))):
        raise GraphError("its plan changes an input in place that its signature does not")
    return tuple(pairs)


def _check_buffers(link: Link, types: list[TensorType]) -> None:
    numbers = *link.inputs, *link.outputs
    if not all(each in range(len(types)) for each in numbers):
        raise GraphError("a step of its chain names a buffer that the chain lacks")
    if isinstance(link.work, Plan):
        wanted = *link.work.interface.inputs, *link.work.interface.outputs
        fits = len(wanted) == len(numbers) and all(
            _flat(types[x]).provably_equals(_flat(y)) for x, y in zip(numbers, wanted, strict=True)
        )
    else:
        fits = len(numbers) == 2 if link.work is None else {*link.work.buffers} <= {*range(len(numbers)), None}
    if not fits:
        raise GraphError("a step of its chain does not fit its buffers")


def _flat(tensor: TensorType) -> TensorType:
    return tensor.with_shape([tensor.element_count])
