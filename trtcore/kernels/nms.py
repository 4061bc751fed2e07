"""Non-maximum suppression with its sort. `nms.cu` says how."""

from __future__ import annotations

from trtcore.builder import Builder
from trtcore.ir import DType, Node, Size, Value, bounds, ceil_divide, dims_in, product, resolve, size_max, size_min
from trtcore.ir.launches import Argument, Launch
from trtcore.kernels.source import C_TYPES, MOST_INDEXED, buffer, cuda_source, emit_kernel
from trtcore.ops.detection import NonMaxSuppression

_THREADS, _RUN, _TILE = 1024, 2048, 256  # a thread sorts a pair
_ENOUGH_BLOCKS = 128  # to fill a large GPU
_KEY_BYTES, _STATE_BYTES, _BOX_BYTES, _INT_BYTES = 8, 16, 16, 4


def is_supported(node: Node) -> bool:
    if not isinstance(node.op, NonMaxSuppression):
        return False
    *problems, count = node.operands[1].shape
    most_slots = bounds(product(problems))[1] * (bounds(count)[1] + _RUN)
    return bounds(node.results[0].type.element_count)[1] > 0 and most_slots <= MOST_INDEXED


def non_max_suppression(
    b: Builder, op: NonMaxSuppression, boxes: Value, scores: Value, valid: Value, *rest: Value, reason: str
) -> list[Value]:
    operands = [b.cast(x, DType.FLOAT32) if x.dtype.is_float else x for x in (boxes, scores, valid, *rest)]
    has_classes = bool(rest) and rest[0].rank > 0
    class_type = rest[0].dtype if has_classes else DType.INT32
    problems, count = product(valid.shape[:-1]), valid.shape[-1]
    candidates, most, runs = op.candidates_of(count), op.kept_of(count), size_max(ceil_divide(count, _RUN), 1)
    usual = max(resolve(problems, {dim.name: dim.optimum for dim in dims_in(problems)}), 1)
    blocks = size_min(ceil_divide(candidates, _TILE), max(_ENOUGH_BLOCKS // usual, 1))
    sharers = valid.shape[-2] if boxes.shape[-3:-2] == (1,) else 1
    source = cuda_source(
        "nms.cu",
        DType.FLOAT16,
        threads=_THREADS,
        run=_RUN,
        tile=_TILE,
        has_classes=has_classes,
        closed=op.closed,
        adapts=op.adapts,
        pixel_offset=op.pixel_offset,
        **{"class": C_TYPES[class_type]},
    )
    sizes = runs * _RUN * _KEY_BYTES, runs * _INT_BYTES, candidates * _INT_BYTES, _STATE_BYTES
    temporaries = [problems * size for size in (*sizes, most * _BOX_BYTES, most * class_type.itemsize)]
    positions, counts, keys, lengths, order, states, kept_boxes, kept_classes = range(len(operands), len(operands) + 8)
    classes, threshold = 3 if has_classes else None, len(operands) - 1 if op.threshold is None else None

    def launch(name: str, each: Size, threads: int, buffers: list[int | None], *numbers: Size | float) -> Launch:
        scalars = (Argument("float32" if isinstance(x, float) else "int32", x) for x in numbers)
        return Launch("cuda", source, name, (problems * each,), (threads,), (*map(buffer, buffers), *scalars))

    merged: list[int | None] = [keys, lengths, order, states, positions, counts]
    suppressed = [0, classes, threshold, order, states, kept_boxes, kept_classes, positions, counts]
    settings = count, blocks, sharers, candidates, most, float(op.threshold or 0), float(op.eta)
    launches = [
        launch("nms_sort", runs, _THREADS, [1, 2, keys, lengths], count, runs),
        launch("nms_merge", runs * (_RUN // _TILE), _TILE, merged, runs, candidates, most),
        launch("nms_suppress", blocks, _THREADS, suppressed, *settings),
    ]
    return emit_kernel(b, "NMS", launches, operands, lambda *taken: b.emit_all(op, taken), reason, temporaries)
