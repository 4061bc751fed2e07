"""Division of a graph into engines and the rest."""

from trtcore.passes.partition.partitioner import Partition, PartitionReport

__all__ = ["Partition", "PartitionReport"]
