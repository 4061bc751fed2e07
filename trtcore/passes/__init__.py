"""IR to IR. Every pass takes a Graph and gives a new one."""

from trtcore.passes.batch_norm import fold_batch_norms
from trtcore.passes.dead_code import remove_dead_code
from trtcore.passes.deduplication import deduplicate
from trtcore.passes.folding import fold_constants
from trtcore.passes.legalise import legalise
from trtcore.passes.partition import Partition, PartitionReport
from trtcore.passes.pipeline import extend, finish, prepare_for_lowering, refuse_unbuildable
from trtcore.passes.precision import set_precision

__all__ = [
    "Partition",
    "PartitionReport",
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
]
