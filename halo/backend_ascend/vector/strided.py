"""Where the elements of a tile lie in UB."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from halo.backend_ascend.program import BYTES, Access, Local, View, round_up, view
from halo.lang.indexing import Index, Poly, index, poly
from halo.lang.nodes import Variable
from halo.schedule.tiles import Axis

BLOCK = 32  # Bytes. Every Vector operand starts on a multiple of it.
REPEAT = 256  # Bytes that an instruction handles in one step.
MOST_REPEATS = 255

# A box of elements, outermost axis first. Instructions run along the last axis, the lanes.
Space = tuple[Axis, ...]

# The lanes of a space that has none of its own.
SINGLE = Axis(Variable("lane"), index(1), 1)


def stored_as(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def new_axis(name: str, extent: Index, bound: int) -> Axis:
    return Axis(Variable(name), index(extent), bound)


def resized(space: Space, variable: Variable, extent: Index, bound: int | None = None) -> Space:
    """`space` with another extent along one axis, which is no greater than before."""
    fixed = poly(extent).constant
    return tuple(
        Axis(variable, index(extent), max(1, min(axis.bound, bound or axis.bound, fixed or axis.bound)))
        if axis.variable is variable
        else axis
        for axis in space
    )


def at_bounds(space: Space) -> Space:
    """`space` at its greatest. What is computed over it does not change with the tail of a loop."""
    return tuple(Axis(axis.variable, index(axis.bound), axis.bound) for axis in space)


def restricted(space: Space, variables: Collection[Variable]) -> Space:
    return tuple(axis for axis in space if axis.variable in variables)


def without(space: Space, variables: Collection[Variable]) -> Space:
    return tuple(axis for axis in space if axis.variable not in variables)


def variables_of(space: Iterable[Axis]) -> frozenset[Variable]:
    return frozenset(axis.variable for axis in space)


@dataclass(frozen=True, eq=False)
class Strided:
    """The element at each point of a space is `buffer[offset + sum(stride * variable)]`, seen as `dtype`.

    It is the same all along an axis that has no stride.
    """

    buffer: Local
    dtype: str
    offset: Poly
    strides: Mapping[Variable, int]
    # Along these axes, what lies between the extent and this many elements from the start is of no use.
    spare: Mapping[Variable, int] = field(default_factory=dict)
    spread: bool = False  # Each element fills a block, and so serves any number of lanes.
    margin: bool = False  # The buffer holds a block before the first element.

    @property
    def width(self) -> int:
        return BYTES[self.dtype]

    @property
    def block(self) -> int:
        """The elements in a block."""
        return BLOCK // self.width

    def stride(self, axis: Axis) -> int:
        return self.strides.get(axis.variable, 0)

    def moved(self, elements: Index) -> Strided:
        return replace(self, offset=self.offset + elements, spare={})

    def starting(self, axis: Axis, position: Index) -> Strided:
        """The elements from `position` on along `axis`."""
        offset = self.offset + poly(position) * self.stride(axis)
        spare = {each: room for each, room in self.spare.items() if each is not axis.variable}
        return replace(self, offset=offset, spare=spare)

    def at_point(self, looped: Iterable[Axis]) -> Strided:
        """The part that one iteration of the loops over `looped` has."""
        part = self
        for axis in looped:
            part = part.fixed(axis, axis.variable)
        return part

    def fixed(self, axis: Axis, position: Index) -> Strided:
        """The slice at `position` along `axis`."""
        strides = {each: stride for each, stride in self.strides.items() if each is not axis.variable}
        return replace(self.starting(axis, position), strides=strides)

    def reversed(self, axis: Axis) -> Strided:
        strides = {**self.strides, axis.variable: -self.stride(axis)}
        return replace(self.starting(axis, poly(axis.extent) - 1), strides=strides)

    def seen_as(self, dtype: str) -> Strided:
        """The same elements as another type of the same width."""
        return replace(self, dtype=dtype)

    def in_parts(self, dtype: str) -> Strided:
        """The lowest part of each element, as the narrower type `dtype`."""
        parts = self.width // BYTES[dtype]
        strides = {variable: stride * parts for variable, stride in self.strides.items()}
        spare = {variable: room * parts for variable, room in self.spare.items()}
        return replace(self, dtype=dtype, offset=self.offset * parts, strides=strides, spare=spare)

    def reach(self, space: Space) -> tuple[int, int]:
        """How far before and after `offset` the elements of `space` can lie."""
        steps = [self.stride(axis) * (axis.bound - 1) for axis in space]
        return -sum(step for step in steps if step < 0), sum(step for step in steps if step > 0)

    def length(self, space: Space) -> Poly:
        """The elements from the first to the last, where no stride is negative."""
        return sum(((poly(axis.extent) - 1) * self.stride(axis) for axis in space), poly(1))

    def address(self) -> Poly:
        """The offset of the element at the point that the axes' variables name."""
        return sum((poly(variable) * stride for variable, stride in self.strides.items()), self.offset)

    def operand(self, access: Access, shift: Index = 0, span: Index | None = None) -> View:
        return view(self.buffer, access, self.offset + shift, span, self.dtype)


@dataclass(frozen=True)
class Frame:
    """The layout that the temporaries of a tile share, so that one instruction can cover all rows.

    Rows are padded to a multiple of `granule` elements: a block of the narrowest type that is in use.
    """

    axes: Space
    granule: int
    pitches: Mapping[Variable, int] = field(default_factory=dict)  # Wider rows, by their lanes.

    def space(self, variables: Collection[Variable]) -> Space:
        return restricted(self.axes, variables)

    def length(self, space: Space) -> tuple[Poly, int]:
        """The elements from the first of a temporary to its last, and the most that there can be."""
        strides = self.strides(space)
        exact = sum(((poly(axis.extent) - 1) * strides[axis.variable] for axis in space), poly(1))
        return exact, sum((axis.bound - 1) * strides[axis.variable] for axis in space) + 1

    def over(self, axes: Space) -> Frame:
        return Frame(axes, self.granule)

    def strides(self, space: Space) -> dict[Variable, int]:
        if not space:
            return {}
        lanes = space[-1]
        strides = {lanes.variable: 1}
        step = max(round_up(lanes.bound, self.granule), self.pitches.get(lanes.variable, 0))
        for axis in reversed(space[:-1]):
            strides[axis.variable] = step
            step *= axis.bound
        return strides


def packed_strides(space: Space) -> dict[Variable, int]:
    """Row-major, with no padding at all."""
    strides, step = {}, 1
    for axis in reversed(space):
        strides[axis.variable] = step
        step *= axis.bound
    return strides
