"""IR to IR. Every pass takes a Graph and gives a new one, or the same one if it has nothing to change."""

from trtcore.passes.fuse.weights import fold_into_weights as fold_batch_norms
from trtcore.passes.legalise import legalise
from trtcore.passes.partition.partitioner import Partition, PartitionReport
from trtcore.passes.pipeline import extend, finish, prepare_for_lowering, refuse_unbuildable
from trtcore.passes.precision.half import set_precision
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.simplify.deduplication import deduplicate
from trtcore.passes.simplify.folding import fold_constants
from trtcore.passes.tracing import PassRun, watching

__all__ = [
    "Partition",
    "PartitionReport",
    "PassRun",
    "deduplicate",
    "extend",
    "finish",
    "fold_batch_norms",
    "fold_constants",
    "legalise",
    "prepare_for_lowering",
    "refuse_unbuildable",
    "remove_dead_code",
    "set_precision",
    "watching",
]
