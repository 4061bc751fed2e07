"""Cuts a failing network down to the smallest run of its nodes that still fails."""

import dataclasses

import numpy as np

from trtcore.ir import evaluate_graph
from trtcore.passes import remove_dead_code
from trtcore.passes.rewrite.extraction import extract, is_source


def shrunk(network, fails):
    """`fails(network)` is not monotonic, since a cut changes what is fused. So ever smaller cuts are tried in turn."""
    for call in network.calls if len(network.calls) > 1 else ():
        if fails(alone := dataclasses.replace(network, calls=[call])):
            network = alone
            break
    step = len(_nodes(network)) // 2
    while step:
        nodes = _nodes(network)
        parts = (_part(network, kept) for kept in (nodes[:-step], nodes[step:]) if kept)
        smaller = next((part for part in parts if part and fails(part)), None)
        network, step = (smaller, min(step, len(_nodes(smaller)) // 2 or 1)) if smaller else (network, step // 2)
    return network


def _nodes(network):
    return [node for node in network.graph.nodes if not is_source(node)]


def _part(network, nodes):
    """What the nodes read becomes inputs, with the values that it had, and their last float result the output."""
    graph = network.graph
    outputs = [y for node in nodes for y in node.results if y.dtype.is_float][-1:]
    if not outputs:
        return None
    needed = set(outputs)
    for node in reversed(nodes):
        needed.update(node.reads() if needed.intersection(node.results) else ())
    part = extract([node for node in nodes if needed.intersection(node.results)], outputs)
    calls = []
    for call in network.calls:
        arrays, dims = dict(zip(graph.inputs, call, strict=True)), graph.interface.bind_dims([x.shape for x in call])
        evaluate_graph(
            graph, call, lambda node, _, results, seen=arrays: seen.update(zip(node.results, results, strict=True))
        )
        calls.append([np.array(arrays[x]) for x in part.inputs] + [np.zeros(dims[dim.name], bool) for dim in part.dims])
    return dataclasses.replace(network, graph=remove_dead_code(part.graph), calls=calls) if part.inputs else None
