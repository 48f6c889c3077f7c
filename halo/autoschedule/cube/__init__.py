"""The automatic scheduler's rules for sums of products."""

from halo.autoschedule.cube.rules import candidates

__all__ = ["candidates"]
