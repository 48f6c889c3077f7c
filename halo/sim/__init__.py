"""Runs Ascend C kernels for Atlas A2 without the chip: their values, their faults and their time."""

from halo.sim.debugger import debug
from halo.sim.driver import run
from halo.sim.faults import KernelFault
from halo.sim.profile import Profile

__all__ = ["KernelFault", "Profile", "debug", "run"]
