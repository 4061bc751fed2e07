"""Batch inference with Ray Data: `python examples/ray_batch.py MODEL.trtc INPUT.parquet OUTPUT_FOLDER`.

It needs trtcore's [ray] extra, and a running cluster: this machine's, or that of RAY_ADDRESS. It starts none.
The data has a column for each input of the model, and gains one for each output.
"""

import os
import sys
from typing import Any

import numpy as np
import ray

import trtcore

Batch = dict[str, Any]


class Predictor:
    """One for each worker. The model arrives pickled, and loads onto the worker's GPU at its first call."""

    def __init__(self, model: "ray.ObjectRef[trtcore.CompiledModel]", on_gpu: bool) -> None:
        self.model = ray.get(model)
        self.run = self.model if on_gpu else self.model.reference

    def __call__(self, batch: Batch) -> Batch:
        signature = self.model.interface.signature
        args, kwargs = signature.unflatten(np.stack(batch[port.name]) for port in signature.argument_ports)
        outputs: list[Any] = []
        signature.result.flatten(self.run(*args, **kwargs), "the result", outputs)
        return batch | {port.name: output for port, output in zip(signature.result_ports, outputs, strict=True)}


def predict(model: trtcore.CompiledModel, data: ray.data.Dataset, batch_size: int) -> ray.data.Dataset:
    """With one worker for each of the cluster's GPUs. If it has none, two workers run the evaluator."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if not gpus:
        print("The cluster has no GPU, so the NumPy evaluator stands in.", file=sys.stderr)
    return data.map_batches(
        Predictor,
        fn_constructor_args=(ray.put(model), gpus > 0),
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=gpus or 2),
        num_gpus=1 if gpus else 0,
    )


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    loaded = trtcore.load(sys.argv[1])
    limits = [dim.max for dim, source in loaded.interface.dim_sources.items() if source.axis == 0 and dim.min == 1]
    if not limits or limits[0] is None:
        sys.exit("error: the model needs a dynamic first axis that starts at 1, since the last batch may be short")
    if os.environ.get("RAY_ADDRESS") == "local":
        sys.exit("error: RAY_ADDRESS=local would start a cluster; give the address of a running one")
    try:
        ray.init(address="auto")
    except ConnectionError as error:
        sys.exit(f"error: there is no Ray cluster to join; start one, or set RAY_ADDRESS ({error})")
    predict(loaded, ray.data.read_parquet(sys.argv[2]), limits[0]).write_parquet(sys.argv[3])
