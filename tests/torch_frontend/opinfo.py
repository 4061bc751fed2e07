"""torch's OpInfo database against trtcore. `python -m tests.torch_frontend.opinfo [NAME ...]` runs it all."""

import collections
import dataclasses
import functools
import os
import sys
import warnings

import numpy as np
import torch
from torch.utils import _pytree as pytree

import trtcore
from tests.support import EXACT_FLOAT32
from tests.torch_frontend.models import Function
from trtcore.conformance.workers import in_workers
from trtcore.ops import refuse_opaque_nodes
from trtcore_torch.tensors import to_numpy

SAMPLE_COUNTS = {torch.float32: 4, torch.int64: 2, torch.bool: 1}
# torch's own tests compare a composite with its decomposition at about these.
RELATIVE, ABSOLUTE = 1e-4, 1e-4
# torch leaves these results open: uninitialised memory, and which of equal values a position names.
OPEN_VALUES = ("empty", "new_empty", "resize_", "resize_as_")
OPEN_POSITIONS = ("sort", "argsort", "topk", "kthvalue", "median", "nanmedian", "mode")


@functools.cache
def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return {each.full_name: each for each in op_db if torch.float32 in each.supported_dtypes("cpu")}


def samples(entry, dtype):
    """Spread evenly from the last back, since the first ones are mostly 0-d or empty."""
    torch.manual_seed(0)
    every = list(entry.sample_inputs("cpu", dtype)) if dtype in entry.supported_dtypes("cpu") else []
    places = dict.fromkeys(np.linspace(len(every) - 1, 0, SAMPLE_COUNTS[dtype], endpoint=False).round().astype(int))
    return [(place, every[place]) for place in (places if every else ())]


def as_module(entry, sample):
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def call(*tensors):
        given = dict(zip(places, tensors, strict=True))
        args, kwargs = pytree.tree_unflatten([given.get(place, leaf) for place, leaf in enumerate(leaves)], structure)
        return [each for each in pytree.tree_leaves(entry(*args, **kwargs)) if isinstance(each, torch.Tensor)]

    return Function(call), [leaves[place].detach() for place in places]


@dataclasses.dataclass
class Trial:
    """It needs no torch to be checked again."""

    graph: trtcore.Graph
    inputs: list
    expected: list
    compared: list

    def check(self, results):
        for actual, wanted, is_compared in zip(results, self.expected, self.compared, strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), f"{actual.dtype}{actual.shape}"
            if is_compared and wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, wanted)
            elif is_compared:
                np.testing.assert_allclose(actual.astype(complex), wanted.astype(complex), RELATIVE, ABSOLUTE)

    def run(self):
        model = trtcore.compile(self.graph, options=EXACT_FLOAT32)
        for runner in (model.reference, model) if trtcore.gpu_count() else (model.reference,):
            self.check(runner(*map(np.copy, self.inputs)))


def trial_of(entry, sample):
    module, tensors = as_module(entry, sample)
    graph = trtcore.convert(module, tensors)
    refuse_opaque_nodes(graph)
    expected = module(*(each.clone() for each in tensors))
    has_ties = entry.name.removeprefix("masked.") in OPEN_POSITIONS and tensors[0].unique().numel() < tensors[0].numel()
    are_positions_open = has_ties and not sample.kwargs.get("stable")
    compared = [
        not entry.name.startswith(OPEN_VALUES) and not (are_positions_open and (place or entry.name == "argsort"))
        for place in range(len(expected))
    ]
    return Trial(graph, list(map(to_numpy, tensors)), list(map(to_numpy, expected)), compared)


def outcomes(name):
    """(dtype, sample number, "passed" or "refused" or "wrong", the reason or the trial) for each sample."""
    entry, found = entries()[name], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for dtype in SAMPLE_COUNTS:
            for place, sample in samples(entry, dtype):
                try:
                    (trial := trial_of(entry, sample)).run()
                    found.append((dtype, place, "passed", trial))
                except trtcore.TrtcoreError as refusal:
                    found.append((dtype, place, "refused", " ".join(str(refusal).split())))
                except Exception as error:
                    found.append((dtype, place, "wrong", f"{type(error).__name__}: {' '.join(str(error).split())}"))
            if not any(status == "passed" for _, _, status, _ in found):
                break
    return found


def verdict(found):
    """An entry passes if all its float32 samples do, and no sample is wrong."""
    if any(status == "wrong" for _, _, status, _ in found):
        return "wrong"
    floats = [status for dtype, _, status, _ in found if dtype is torch.float32]
    return "passed" if floats and set(floats) == {"passed"} else "refused"


if __name__ == "__main__":
    names, verdicts, statuses = sys.argv[1:] or list(entries()), collections.Counter(), collections.Counter()
    for name, found in zip(names, in_workers(outcomes, names, os.cpu_count(), lambda found: False), strict=True):
        found = [(None, 0, "wrong", found)] if isinstance(found, str) else found
        verdicts[verdict(found)] += 1
        statuses.update(status for _, _, status, _ in found)
        print(verdict(found), name, flush=True)
        for dtype, place, status, why in (each for each in found if each[2] != "passed"):
            print(f"  {status} {dtype} #{place}: {why[:300]}")
    print(f"entries: {dict(verdicts)}; samples: {dict(statuses)}")
