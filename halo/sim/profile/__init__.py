"""The Python side of the simulator's clock: what it is told, and the `Profile` made from its record."""

from halo.sim.profile.profile import CoreProfile, Profile, read_profile
from halo.sim.profile.record import clock_parameters
from halo.sim.profile.scalar_work import weigh_scalar_work

__all__ = ["CoreProfile", "Profile", "clock_parameters", "read_profile", "weigh_scalar_work"]
