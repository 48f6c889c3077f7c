"""Lowers one tensorized stage: the copies on the way in, the product, and the way out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend import program
from halo.backend_ascend.cube import level0, level1, multiply
from halo.backend_ascend.cube.arrangement import Arrangement, Product, arrange, joined
from halo.backend_ascend.cube.contraction import Contraction, pair_of, tile_number
from halo.backend_ascend.cube.dimensions import Dimension, unit_axis
from halo.backend_ascend.cube.edits import Edits
from halo.backend_ascend.cube.handover import Finish, finish_of, operands_of
from halo.backend_ascend.cube.level0 import Side
from halo.backend_ascend.cube.nests import (
    Selected,
    controls,
    facts_in,
    repeat,
    variables_of,
    written_by,
)
from halo.backend_ascend.cube.operands import Factor
from halo.backend_ascend.cube.packing import Site
from halo.backend_ascend.cube.places import Places, places_of
from halo.backend_ascend.cube.products import FRACTAL, is_hf32, role_of
from halo.backend_ascend.cube.regions import gather
from halo.backend_ascend.cube.results import store
from halo.backend_ascend.program import Local, View, view
from halo.chips import Chip
from halo.errors import CapacityError
from halo.lang.indexing import FALSE, Index, Poly, index, poly, select
from halo.lang.nodes import Node, Read, Variable
from halo.schedule.facts import Facts
from halo.schedule.tiles import Allocate, Axis, Block, Buffer, If, Loop, Tile, statements_in


def lower(found: Contraction, edits: Edits, facts: Facts) -> None:
    """Record in `edits` what replaces the tiles of `found`; `facts` hold around the launch."""
    tile, pair = found.product, pair_of(found.product)
    axes: dict[str, list[Axis]] = {"first": [], "second": [], "batch": [], "summed": []}
    for axis in tile.axes:
        axes[role_of(axis.variable, pair, axis.variable in tile.reduced)].append(axis)
    first, second, summed = (tuple(axes[role] or [unit_axis()]) for role in ("first", "second", "summed"))
    places, summing = places_of(found, pair), found.summing.union(variables_of(summed))
    factors = [
        Factor(value, own, summed, (*controls(found.path[at:]), *_loops(axes["batch"])), summing)
        for value, own, at in zip(pair, (first, second), places.level1, strict=True)
    ]
    inside = facts_in((*found.path, tile), facts)
    sites = [
        Site((*controls(found.path[at:]), *_loops(axes["batch"])), facts_in(found.path[:at], facts))
        for at in places.packing
    ]
    chosen = operands_of(found, factors, places.left, sites, inside)
    order = chosen.left, 1 - chosen.left
    left, right = (chosen.operands[side] for side in order)
    finish = finish_of(found, left, right, axes["batch"], facts)
    product = joined(finish.product, inside)
    plan = arrange(product, inside)
    _check_terms(plan, tile, edits.chip)
    stage = _Stage(found, plan, product, finish, (*axes["batch"], *plan.looped), edits, facts)
    for at, packed in zip(places.packing, chosen.packed, strict=True):
        if packed:
            edits.precede(stage.anchor(at), packed.body, [packed.buffer])
    stage.lower(places.ordered(order))


def _check_terms(plan: Arrangement, tile: Tile, chip: Chip) -> None:
    """One fractal row of int8 that fills L0A is a term too long. Longer ones are reported as overflows."""
    terms = plan.k.capacity if plan.k.others else plan.k.lane.bound
    fits = plan.left.size * program.BYTES[plan.left.operand.read.dtype] <= chip.memories["L0A"]
    if fits and terms > multiply.MOST_TERMS:
        raise CapacityError(
            f'One tile of "{tile.stage}" adds up {terms:,} terms; the Cube takes {multiply.MOST_TERMS:,}',
            f'Split "{plan.k.lane.variable.name}" into shorter parts, and tensorize only the inner loop.',
            location=tile.location,
        )


def _loops(axes: Sequence[Axis]) -> list[Loop]:
    return [Loop("", axis.variable, index(0), axis.extent, ()) for axis in axes]


@dataclass
class _Stage:
    found: Contraction
    plan: Arrangement
    product: Product
    finish: Finish
    looped: tuple[Axis, ...]  # Axes of the tile that one Mmad cannot cover.
    edits: Edits
    facts: Facts

    def lower(self, places: Places) -> None:
        found, loops = self.found, _loops(self.looped)
        summing = [*found.summing_loops, *(loop for loop in loops if self._is_summed(loop.variable))]
        nest = [*controls(found.path[found.scope :]), *loops]
        counters = {loop.variable: self._stagger(loop) for loop in summing if loop.staggered}
        steps = multiply.steps_of(nest, summing, counters, found.finishing, self._facts_at(found.scope))
        inside = facts_in((*found.path, *loops), self.facts)
        total = self._accumulator(steps)
        sides = self.plan.left, self.plan.right
        staged = [self._to_level1(side, at) for side, at in zip(sides, places.level1, strict=True)]
        bias = self._bias()
        if steps.skipped is not FALSE:
            self._clear(total, bias, steps.skipped, nest, summing)
        loads = [self._to_level0(*each) for each in zip(sides, staged, places.level0, strict=True)]
        flag = (
            select(steps.last, multiply.HAND_OVER, multiply.KEEP)
            if total.unit_flags and steps.last
            else poly(0)
        )
        operands = self._part(total, found.product.targets[0], "update", inside), loads[0][0], loads[1][0]
        code = multiply.multiply(self.plan, operands, bias, steps.first, flag, inside)
        code = multiply.in_hf32(code) if is_hf32(found.product.values[0]) else code
        body = self.edits.holding(
            [each for load in loads for each in load[1]], (*loads[0][2], *loads[1][2], self._tile(code))
        )
        self.edits.replace(found.originals[0], ())
        self.edits.replace(found.originals[1], repeat(loops, body))
        self.edits.replace(found.originals[2], self._store(total))

    def anchor(self, depth: int) -> Tile | Loop | If:
        """The statement before which a copy at this depth of the path goes."""
        return (*self.found.path, self.found.originals[1])[depth]  # type: ignore[return-value]

    def _stagger(self, loop: Loop) -> Variable:
        inner = (each for each in statements_in(loop.body) if isinstance(each, Allocate))
        lasting = written_by(loop.body).difference(
            *(each.buffers for each in inner), [self.found.accumulator]
        )
        if any(isinstance(each, Buffer) and each.memory == "UB" for each in lasting):
            raise self.found.refuse(
                f'"{loop.variable.name}" cannot be staggered: an iteration uses what the one before computed',
                "Leave out stagger, or store_at.",
            )
        return self.edits.stagger(loop)

    def _facts_at(self, depth: int) -> Facts:
        return facts_in(self.found.path[:depth], self.facts)

    def _is_summed(self, variable: Node) -> bool:
        return variable in self.plan.left.operand.factor.summing

    def _tile(self, code: program.Block, reads: Sequence[Read] = (), axes: Sequence[Axis] = ()) -> Selected:
        tile = self.found.product
        return Selected(
            tile.stage,
            "cube",
            "copy" if reads else "accumulate",
            tuple(axes),
            (),
            tuple(reads),
            formula=tile.formula,
            location=tile.location,
            code=code,
        )

    def _accumulator(self, steps: multiply.Steps) -> Local:
        found, plan = self.found, self.plan
        _, count = self._number(found.product.targets[0], facts_in(found.path, self.facts))
        layout = " x ".join(map(str, [*[count] * (count > 1), plan.m.capacity, plan.n.capacity]))
        size = count * plan.m.capacity * plan.n.capacity
        total = Local(f"{found.product.stage}_l0c", found.accumulator.dtype, size, "L0C", layout=layout)
        drained = all(each.granule == FRACTAL for each in (plan.m, plan.n)) and steps.last is not None
        self.edits.accumulate_in(
            found.accumulator, total, found.path[: found.scope], may_use_unit_flags=drained
        )
        return total

    def _number(self, element: Read, facts: Facts) -> tuple[Poly, int]:
        """Which `Mmad` result holds `element` of the accumulator, and how many there are."""
        found = tile_number(element, {axis.variable: axis for axis in self.found.product.axes}, facts)
        if found is None:
            raise self.found.refuse("its tiles overlap in its accumulator")
        number, count = found
        for axis in self.looped:
            if not self._is_summed(axis.variable):
                number, count = number * axis.bound + axis.variable, count * axis.bound
        return number, count

    def _part(self, total: Local, element: Read, access: program.Access, facts: Facts) -> View:
        size = self.plan.m.capacity * self.plan.n.capacity
        return view(total, access, self._number(element, facts)[0] * size, size)

    def _to_level1(self, side: Side, depth: int) -> level1.Staged:
        nest = [*controls(self.found.path[depth:]), *_loops(self.looped)]
        staged = level1.stage(side.operand, side.rows, side.columns, nest, self._facts_at(depth))
        boxes = [Axis(loop.variable, loop.stop, most) for loop, most in staged.region.counts]
        copy = self._tile(staged.code, [staged.read], [*boxes, *staged.axes])
        self.edits.rotate(staged.local, self.found.path[:depth], self.found.product.stage)
        self.edits.precede(self.anchor(depth), (copy,), [staged.local])
        return staged

    def _to_level0(
        self, side: Side, staged: level1.Staged, depth: int | None
    ) -> tuple[View, list[Local], Block]:
        """The operand of `Mmad`, and the buffers and statements to put directly before that."""
        path, loops = self.found.path, _loops(self.looped)
        nest = [] if depth is None else [*controls(path[depth:]), *loops]
        outside = facts_in((*path, *loops), self.facts) if depth is None else self._facts_at(depth)
        memory: program.Memory = "L0A" if side.left else "L0B"
        name = side.operand.read.source.name
        signature: list[Index] = [staged.start, *staged.region.position.values()]
        axes = (*side.own.order, *side.summed.order)
        region = gather(
            f'the copy of "{name}" in {memory}', signature, axes, nest, outside, accept=lambda _: False
        )
        layout = " x ".join(
            str(size) for size in (region.boxes, side.own.capacity, side.summed.capacity) if size > 1
        )
        local = Local(
            f"{name}_{memory.lower()}", staged.local.dtype, region.boxes * side.size, memory, layout=layout
        )
        offset = region.box_number * side.size
        code = level0.load(side, staged, local, offset, facts_in(region.repeated, outside))
        load = self._tile((program.Together(level1.replayed(region, code)),))
        self.edits.rotate(local, path[:depth], self.found.product.stage)
        if depth is None:
            return view(local, "read", offset), [local], (load,)
        self.edits.precede(self.anchor(depth), (load,), [local])
        return view(local, "read", offset), [], ()

    def _bias(self) -> Local | None:
        found, read = self.found, self.product.bias
        if read is None:
            return None
        facts = self._facts_at(found.scope)
        staged, table, code = multiply.load_bias(read, self.plan.n, found.accumulator.dtype, facts)
        for local in (staged, table):
            self.edits.rotate(local, found.path[: found.scope])
        copy = self._tile(code, [read], self.plan.n.order)
        self.edits.precede(self.anchor(found.scope), (copy,), [staged, table])
        return table

    def _clear(
        self, total: Local, bias: Local | None, skipped: Node, nest: list[Loop | If], summing: list[Loop]
    ) -> None:
        found = self.found
        nest = [
            each
            for each in nest
            if (each.condition in found.finishing if isinstance(each, If) else each not in summing)
        ]
        facts = facts_in(nest, self._facts_at(found.scope))
        part = self._part(total, found.product.targets[0], "write", facts)
        code = multiply.clear(self.plan, part, bias, multiply.HAND_OVER * total.unit_flags, facts)
        self.edits.precede(self.anchor(found.scope), (If(skipped, repeat(nest, (self._tile(code),))),), [])

    def _store(self, total: Local) -> Block:
        found, finish, ends = self.found, self.finish, self.product.ends

        def ending(axis: Axis) -> Axis:
            return replace(axis, extent=ends.get(axis.variable, axis.extent))

        m, n = (
            Dimension(ending(each.lane), tuple(map(ending, each.order)), each.granule)
            for each in (self.plan.m, self.plan.n)
        )
        loops = _loops([ending(axis) for axis in self.looped if not self._is_summed(axis.variable)])
        facts = facts_in((*found.finish_path, *loops), self.facts)
        # Fixpipe clears the unit flags, so no pass may let one Mmad serve two of them.
        access: program.Access = "update" if total.unit_flags else "read"
        source, target = self._part(total, found.total, access, facts), self.product.target
        code = store(finish.flow, source, target, m, n, multiply.HAND_OVER * total.unit_flags, facts)
        tile = replace(self._tile(code, (), (*m.order, *n.order)), role="finish", targets=(target,))
        body = repeat(loops, (replace(tile, values=(target,) * finish.flow.adds),))
        return (Allocate((finish.buffer,), (*body, finish.rest)),) if finish.buffer and finish.rest else body
