"""The automatic scheduler: it completes a schedule with directives, as a person would write them."""

from halo.autoschedule.scheduler import Result, complete
from halo.autoschedule.target import Target

__all__ = ["Result", "Target", "complete"]
