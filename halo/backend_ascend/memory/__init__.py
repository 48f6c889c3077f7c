"""The memory plan: an address for every on-chip buffer."""

from .plan import plan_memory, stride_of

__all__ = ["plan_memory", "stride_of"]
