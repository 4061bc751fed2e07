"""Division of a graph into engines and the rest."""

from trtcore.passes.partition.partitioner import Part, Partition, PartitionReport

__all__ = ["Part", "Partition", "PartitionReport"]
