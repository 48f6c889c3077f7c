"""A launch as the search sees it: a stage at the root, and what is computed inside its loops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from halo.autoschedule.vector.sketch import Sketch
from halo.autoschedule.vector.work import Pattern
from halo.lang.nodes import Tensor, reads_in


class Level(NamedTuple):
    """Inside the first `depth` of a stage's loops, taken in the order that they get outside its tile.

    One deeper than all of them is inside a single step of a tile that runs in steps.
    """

    stage: str
    depth: int


@dataclass(frozen=True)
class Member:
    """A producer inside the launch. `kind` says who places it.

    "open": the scheduler. "given": the user, at `level`. "floating": it stands before each tile that reads
    it. "sibling": it shares the parallel loops; `shared` maps the root stage's loops to its own, by position.
    """

    sketches: tuple[Sketch, ...]
    kind: Literal["open", "given", "floating", "sibling"]
    level: Level | None = None
    shared: Mapping[int, int] = field(default_factory=dict)
    is_output: bool = False
    scan: int | None = None  # The axis of a recurrence that keeps pace with the root stage in a window.
    is_twin: bool = False  # A sibling with just the root stage's loops, which shares them all.
    is_rider: bool = False  # A sibling that reduces over the parallel loops, into a result on each core.

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.sketches[0].stage.targets

    @cached_property
    def whole_axes(self) -> frozenset[int]:
        first = self.sketches[0]
        return first.plan.graph.producers[first.stage.producer].whole_axes - {self.scan}

    @cached_property
    def label(self) -> str:
        return self.sketches[0].label


@dataclass(frozen=True)
class Tiling:
    """A point of the search space.

    `sizes` are the root stage's tile, by loop. Other stages get tiles of up to `elements`. With `nested`, the
    loops that some member does not depend on run inside the parallel ones, so that it is computed once.
    """

    sizes: tuple[int, ...]
    elements: int = 8192
    depth: int = 2
    nested: bool = False
    staged: bool = True  # Whether what several stages read is copied once.


Reader = tuple[Sketch, Pattern]


@dataclass(frozen=True, eq=False)
class Group:
    """`members` stand after their readers. An earlier launch has brought the inputs in `warm` into L2."""

    root: Sketch
    members: tuple[Member, ...] = ()
    warm: frozenset[Tensor] = frozenset()

    @property
    def identity(self) -> object:
        """Equal for groups that a search would treat alike."""
        stages = [
            (each.label, each.stage.values, each.stage.reduction, each.stage.is_atomic, *each.roles)
            for each in self.sketches.values()
        ]
        return (
            tuple(stages),
            tuple((each.kind, each.is_twin, each.is_rider, each.scan) for each in self.members),
            self.warm,
        )

    def adding(self, member: Member) -> Group:
        return replace(self, members=(*self.members, member))

    @cached_property
    def sketches(self) -> dict[str, Sketch]:
        inner = (sketch for member in self.members for sketch in reversed(member.sketches))
        return {sketch.label: sketch for sketch in (self.root, *inner)}

    @cached_property
    def member_of(self) -> dict[str, Member]:
        return {sketch.label: member for member in self.members for sketch in member.sketches}

    @cached_property
    def riders(self) -> list[Member]:
        return [member for member in self.members if member.is_rider]

    @cached_property
    def carried(self) -> frozenset[Tensor]:
        """What the riders compute."""
        return frozenset(tensor for member in self.riders for tensor in member.tensors)

    @cached_property
    def holders(self) -> dict[Tensor, Member]:
        return {tensor: each for each in self.members if each.kind != "sibling" for tensor in each.tensors}

    @cached_property
    def held(self) -> frozenset[Tensor]:
        """The tensors that are computed on chip."""
        return frozenset(self.holders)

    @cached_property
    def readers(self) -> dict[Tensor, list[Reader]]:
        found: dict[Tensor, list[Reader]] = {}
        placed: set[Tensor] = set()  # An update and its reductions read a Func without deciding its tile.
        for sketch in self.sketches.values():
            placed.update(
                sketch.stage.targets if sketch.stage.is_update or sketch.stage.targets[0] in self.held else ()
            )
            for pattern in sketch.patterns:
                if not pattern.is_write and pattern.tensor not in placed:
                    found.setdefault(pattern.tensor, []).append((sketch, pattern))
        return found

    @cached_property
    def cold(self) -> frozenset[Tensor]:
        """What it reads from HBM."""
        read = frozenset().union(*(sketch.tensors for sketch in self.sketches.values()))
        inputs = self.root.plan.graph.pipeline.inputs
        return frozenset(tensor for tensor in read - self.warm if tensor.inplace or tensor in inputs)

    @cached_property
    def is_foreign(self) -> bool:
        """Whether the Cube takes part, whose rules have the say."""
        return any(sketch.nest.unit == "cube" for sketch in self.sketches.values())

    @cached_property
    def shared_inputs(self) -> list[Tensor]:
        """What several stages read from global memory, at regular indices and with no border to fill."""
        written = {target for sketch in self.sketches.values() for target in sketch.stage.targets}
        given = {copy.source for sketch in self.sketches.values() for copy in sketch.nest.copies}
        patterns = (each for sketch in self.sketches.values() for each in sketch.patterns)
        # The scalar unit would wait for the copy of an index.
        given |= {
            read.source for each in patterns for at in each.indices[:-1] for read in reads_in(*at.atoms)
        }
        return [
            tensor
            for tensor, readers in self.readers.items()
            if tensor not in written | given
            and not self.is_foreign
            and len({(sketch, pattern.in_reduction) for sketch, pattern in readers}) > 1
            and not any(
                atom.args for _, pattern in readers for each in pattern.indices for atom in each.atoms
            )
            and not any(pattern.has_border for _, pattern in readers)
            and any(pattern.variables for _, pattern in readers)
        ]

    def structure(self, nested: bool) -> Structure:
        return self._structures[nested]

    @cached_property
    def _structures(self) -> dict[bool, Structure]:
        flat = Structure(self, frozenset())
        if flat.paced:
            flat = Structure(self, flat.paced)
        inside = [member for member in self.members if member.kind == "open"]
        costly = [
            each for each in inside if any(s.stage.reduction or s.stage.is_update for s in each.sketches)
        ]
        idle = frozenset().union(*map(flat.idle_loops, costly))
        if idle.issuperset(flat.parallel) and any(each.kind == "sibling" for each in self.members):
            return {False: flat, True: flat}  # No loop would be left to share.
        if not idle and (repeated := [loops for each in inside if (loops := flat.idle_loops(each))]):
            idle = repeated[0] if len(repeated[0]) < len(flat.parallel) else idle
        return {False: flat, True: Structure(self, idle | flat.paced) if idle and not self.riders else flat}


class Structure:
    """The order of the loops outside the tiles, and the level of each member and each shared input."""

    def __init__(self, group: Group, serial: frozenset[int]) -> None:
        self.group = group
        root = group.root
        positions = range(len(root.nest.loops))
        if group.riders:
            serial = frozenset(positions).difference(group.riders[0].shared)
        self.parallel = [
            n for n in positions if root.spreadable[n] and (n not in serial or root.nest.parallel)
        ]
        if not root.may_reorder:
            self.parallel = [n for count, n in enumerate(self.parallel) if n == count]
        self.orders = {label: list(range(len(sketch.nest.loops))) for label, sketch in group.sketches.items()}
        self.orders[root.label] = [*self.parallel, *(n for n in positions if n not in self.parallel)]
        self.top = Level(root.label, len(self.parallel))
        self.paced: frozenset[int] = frozenset()  # The root stage's loops that a scan follows.
        self.levels: dict[str | Tensor, Level] = {}
        self._moved_by: dict[str, list[frozenset[tuple[str, int]]]] = {}
        for member in group.members:
            self._place(member)
        for tensor in group.shared_inputs:
            self.levels[tensor] = self._common_level(group.readers[tensor])

    def readers_of(self, member: Member) -> list[Reader]:
        return [reader for tensor in member.tensors for reader in self.group.readers.get(tensor, ())]

    def is_step(self, level: Level) -> bool:
        return level.depth > len(self.orders[level.stage])

    def path(self, label: str) -> list[Level]:
        """The levels around the loops of the stage `label`, outermost first."""
        if label == self.group.root.label:
            return []
        level = self.levels[self.group.member_of[label].label]
        return [*self.path(level.stage), *(Level(level.stage, depth) for depth in range(1, level.depth + 1))]

    @cached_property
    def divided(self) -> list[int]:
        """The parallel loops among which the work of every member is divided, and not repeated."""
        moving = [frozenset().union(*self._moved_by[member.label]) for member in self.group.members]
        return [n for n in self.parallel if all((self.top.stage, n) in each for each in moving)]

    def has_site(self, member: Member) -> bool:
        """Whether a loop of the root stage stands around `member`."""
        level = self.levels[member.label]
        return self.top.depth > 0 or (level.stage == self.top.stage and level.depth > 0)

    def idle_loops(self, member: Member) -> frozenset[int]:
        """The parallel loops along which `member` would be repeated."""
        moving = frozenset().union(*self._moved_by[member.label])
        return frozenset(n for n in self.parallel if (self.group.root.label, n) not in moving)

    def _place(self, member: Member) -> None:
        readers = self.readers_of(member)
        if member.kind == "sibling":
            (sketch,), root = member.sketches, self.group.root.label
            movers = [
                frozenset((root, n) for n, own in member.shared.items() if variable in sketch.origins[own])
                for variable in range(len(sketch.variables))
            ]
            self._moved_by[sketch.label] = movers
            self.levels[member.label] = Level(root, len(member.shared)) if member.is_twin else self.top
            return
        whole = member.whole_axes
        rank = len(member.sketches[0].stage.indices)
        by_axis = [
            frozenset().union(
                *(
                    self.movers(sketch, pattern.moving[axis])
                    for sketch, pattern in readers
                    if axis not in whole
                )
            )
            for axis in range(rank)
        ]
        for sketch in member.sketches:
            plain = sketch.stage.plain
            self._moved_by[sketch.label] = [
                by_axis[plain[each]] if each in plain else frozenset() for each in sketch.variables
            ]
        if member.scan is not None and member.kind == "open":
            order, root = self.orders[self.group.root.label], self.group.root.label
            self.paced |= {n for label, n in by_axis[member.scan] if label == root}
            self.levels[member.label] = Level(root, max((order.index(n) + 1 for n in self.paced), default=0))
        elif member.kind == "floating" and readers:
            host = readers[0][0]
            self.levels[member.label] = Level(host.label, len(host.nest.loops) + ("steps" in host.roles))
        else:
            self.levels[member.label] = member.level or self._common_level(
                readers, frozenset().union(*by_axis)
            )

    def movers(
        self, sketch: Sketch, variables: tuple[int, ...] | frozenset[int]
    ) -> frozenset[tuple[str, int]]:
        """The loops, of `sketch` and around it, that move these variables of it."""
        own = frozenset(
            (sketch.label, n) for n, origins in enumerate(sketch.origins) if not origins.isdisjoint(variables)
        )
        around = self._moved_by.get(sketch.label)
        return own.union(*(around[each] for each in variables)) if around else own

    def _common_level(self, readers: list[Reader], movers: frozenset[tuple[str, int]] | None = None) -> Level:
        """The innermost level around all `readers` whose loop moves what they read, or else the top."""
        if movers is None:
            movers = frozenset().union(
                *(self.movers(sketch, pattern.variables) for sketch, pattern in readers)
            )
        paths = []
        for sketch, pattern in readers:
            order = self.orders[sketch.label]
            reach = (
                len(order)
                if pattern.in_reduction
                else next((k for k, n in enumerate(order) if sketch.reducing[n]), len(order))
            )
            member = self.group.member_of.get(sketch.label)
            if member and member.is_twin:
                paths.append(self.path(sketch.label)[:reach])
                continue
            paths.append(
                [*self.path(sketch.label), *(Level(sketch.label, depth) for depth in range(1, reach + 1))]
            )
        common = [levels[0] for levels in zip(*paths, strict=False) if len(set(levels)) == 1]
        for level in reversed([each for each in common if not self.is_step(each)]):
            sketch, position = self.group.sketches[level.stage], self.orders[level.stage][level.depth - 1]
            if level.stage == self.top.stage and level.depth <= self.top.depth:
                break
            if (level.stage, position) in movers and sketch.roles[position] != "tiled":
                return level
        return self.top
