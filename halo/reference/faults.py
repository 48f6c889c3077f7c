"""Accesses outside a tensor. Each is packed into a flag, and reported only if it reaches an output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halo.errors import BoundsError, Location
from halo.lang.nodes import Read
from halo.lang.text import describe
from halo.reference.storage import Box, ramp_within
from halo.reference.values import Array, Operand, Ramp, dense, merge_flags

# A flag is the number of its site in the low bits, below its nearness to the tensor. The greatest of
# several flags is thus the index that lies just past the edge.
_SITES = 2**22
_FARTHEST = 2**40
_WAYS_OUT = {
    "reads": "Keep the index in range with halo.clip, or guard the read with halo.where or halo.pad.",
    "writes": "To skip a write, clip its index and keep what is there: f[p] = halo.where(wanted, new, f[p]).",
}


class _Site(NamedTuple):
    access: Read
    verb: str
    axis: int
    box: Box
    below: bool
    location: Location | None


class Faults:
    def __init__(self) -> None:
        self._sites: dict[_Site, int] = {}

    def flag(
        self, access: Read, indices: Sequence[Operand], box: Box, verb: str, location: Location | None
    ) -> Array:
        """The flags of `access` at `indices`: their own, and those for leaving `box`."""
        flags = []
        for number, (index, axis) in enumerate(zip(indices, box, strict=True)):
            if isinstance(index, Ramp) and ramp_within(index, axis):
                continue
            position = dense(index)
            flags.append(position.flag)
            for below, distance in ((True, axis.start - position.lo), (False, position.hi - (axis.stop - 1))):
                if (distance > 0).any():
                    site = self._sites.setdefault(
                        _Site(access, verb, number, box, below, location), len(self._sites)
                    )
                    nearness = _FARTHEST - np.minimum(distance, _FARTHEST - 1)
                    flags.append(np.where(distance > 0, nearness * _SITES + site, 0))
        return merge_flags(flags)

    def error(self, flags: Array) -> BoundsError:
        nearness, number = divmod(int(flags.max()), _SITES)
        site = list(self._sites)[number]
        distance, axis = _FARTHEST - nearness, site.box[site.axis]
        index = axis.start - distance if site.below else axis.stop - 1 + distance
        source = site.access.source
        if source.shape is None:
            advice = f'Give "{source.name}" a shape that holds every index at which it is read.'
        else:
            advice = f'The shape of "{source.name}" is {tuple(map(len, site.box))}.'
        return BoundsError(
            f'{describe(site.access)} {site.verb} outside "{source.name}"',
            f"Its index on axis {site.axis} is {index}{' or further out' if nearness == 1 else ''}. {advice}",
            _WAYS_OUT[site.verb],
            location=site.location,
        )
