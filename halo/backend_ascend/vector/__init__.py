"""Instruction selection for the Vector cores: each tile is lowered by how it accesses memory."""

from halo.backend_ascend.vector.estimates import Estimate, estimate
from halo.backend_ascend.vector.loops.batching import batched
from halo.backend_ascend.vector.selector import Selector

__all__ = ["Estimate", "Selector", "batched", "estimate"]
