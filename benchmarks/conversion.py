"""trtcore's own time and memory for a conversion, without torch.export's or TensorRT's. It needs no GPU."""

import gc
import time
import tracemalloc

import torch
from models import example
from torch import nn

import trtcore
from trtcore.ir import DType
from trtcore.passes import prepare_for_lowering


def seconds_for(layers: int) -> float:
    """The mean over equal work, since the best of a few short runs would leave out Python's full collections."""
    blocks = (nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()) for _ in range(layers))
    program = torch.export.export(nn.Sequential(*blocks).eval(), (torch.randn(1, 8, 8, 8),))
    runs = 3000 // layers
    gc.collect()
    started = time.process_time()
    for _ in range(runs):
        prepare_for_lowering(trtcore.convert(program), DType.FLOAT16)
    return (time.process_time() - started) / runs


def copies_of_weights(name: str, precision: DType | None, is_dynamic: bool) -> float:
    module, inputs = example(name, 2 if is_dynamic else 1)
    batch = {0: trtcore.Dim("batch", 1, 2, 8)}
    graph = trtcore.convert(module, inputs, dynamic=[batch] * len(inputs) if is_dynamic else None)
    tracemalloc.start()  # which sees NumPy's arrays
    prepare_for_lowering(graph, precision)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / sum(each.nbytes for each in module.parameters())


if __name__ == "__main__":
    short, long = seconds_for(100), seconds_for(1000)
    print(f"100 layers: {short:.2f} s; 1000 layers: {long:.2f} s; {long / short:.1f}x")
    for model in ("ResNet-50", "BERT-base"):
        for dtype, is_dynamic in ((None, False), (DType.FLOAT16, False), (DType.FLOAT16, True)):
            case = f"{model}, {dtype or DType.FLOAT32}{', dynamic' * is_dynamic}"
            print(f"{case}: {copies_of_weights(model, dtype, is_dynamic):.2f} copies of the weights")
