"""Finds the nests of a tensorized stage and reads them as a product with a finishing expression."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.nests import (
    Path,
    controls,
    depends_on,
    identity,
    paths_in,
    substituted,
    tile_at,
    variables_of,
)
from halo.backend_ascend.cube.packing import linear_forms
from halo.backend_ascend.cube.products import factors
from halo.errors import ScheduleError
from halo.lang.indexing import Monomial, Poly, constant, index, is_op, mentions, poly
from halo.lang.nodes import Node, Read, Tensor, Variable, reads_in, rewrite
from halo.lang.text import describe
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis, Block, If, Loop, Tile


@dataclass(frozen=True)
class Contraction:
    """`product` adds up in an accumulator, which `finish` then reads. They use the same axis variables.

    The first `scope` statements of the two paths are the same ones; an accumulator lives within them.
    `originals` are the init, accumulate and finish tiles as they stand in the program.
    """

    product: Tile
    path: Path
    finish: Tile
    finish_path: Path
    scope: int
    originals: tuple[Tile, Tile, Tile]

    @property
    def accumulator(self) -> Tensor:
        return self.product.targets[0].source

    @property
    def total(self) -> Read:
        """The accumulator's element, as `finish` reads it."""
        return next(read for read in reads_in(*self.finish.values) if read.source is self.accumulator)

    @property
    def summing_loops(self) -> list[Loop]:
        loops = (each for each in controls(self.path[self.scope :]) if isinstance(each, Loop))
        return [loop for loop in loops if not mentions(self.product.targets[0], [loop.variable])]

    @property
    def summing(self) -> frozenset[Variable]:
        return self.product.reduced | {loop.variable for loop in self.summing_loops}

    @property
    def finishing(self) -> list[Node]:
        """The conditions under which the sum is finished."""
        return [each.condition for each in self.finish_path[self.scope :] if isinstance(each, If)]

    def refuse(self, reason: str, *advice: str) -> ScheduleError:
        return refusal(self.product, reason, *advice)


def refusal(tile: Tile, reason: str, *advice: str) -> ScheduleError:
    return ScheduleError(f'"{tile.stage}" is tensorized, but {reason}', *advice, location=tile.location)


def contractions_in(block: Block) -> Iterator[Contraction]:
    found = [(tile, path) for tile, path in paths_in(block) if tile.unit == "cube"]
    for tile, _ in found:
        if tile.role not in ("init", "accumulate", "finish"):
            raise refusal(
                tile, "it has no sum of products", "The Cube computes only those; vectorize it instead."
            )
    for tile, path in found:
        if tile.role == "accumulate":
            _check_product(tile)
            total = tile.targets[0].source
            inits = [each for each in found if each[0].role == "init" and each[0].targets[0].source is total]
            ends = [each for each in found if each[0].role == "finish" and _reads(each[0], total)]
            sums = [
                each for each in found if each[0].role == "accumulate" and each[0].targets[0].source is total
            ]
            if not len(inits) == len(ends) == len(sums) == 1:
                raise refusal(
                    tile, "its sum is not one loop nest", "Give it loops of its own, without compute_with."
                )
            yield _contraction(inits[0], (tile, path), ends[0])


def _reads(tile: Tile, source: Tensor) -> bool:
    return any(read.source is source for read in reads_in(*tile.values))


def _check_product(tile: Tile) -> None:
    if tile.combiner is None or tile.combiner.kind != "sum":
        raise refusal(
            tile, "its reduction is not a sum", "The Cube only adds products; vectorize it instead."
        )
    if factors(tile.values[0]) is None:
        raise refusal(
            tile,
            f"the Cube cannot add up {describe(tile.values[0])}",
            "It multiplies two operands of float16, bfloat16, float32 or int8.",
            "Convert the operands with astype, move other factors out of the sum, or vectorize the stage.",
            *["Put the where around one operand: where(c, a, 0) * b."] * is_op(tile.values[0], "where"),
        )


def _contraction(
    init: tuple[Tile, Path], product: tuple[Tile, Path], finish: tuple[Tile, Path]
) -> Contraction:
    scope = 0
    for statements in zip(init[1], product[1], finish[1], strict=False):
        if len(set(map(identity, statements))) > 1:
            break
        scope += 1
    tiles = _forwards(_within_periods(_without_units(product[0]))), _without_units(finish[0])
    found = Contraction(tiles[0], product[1], tiles[1], finish[1], scope, (init[0], product[0], finish[0]))
    found = replace(found, finish=_on_same_axes(found))
    shaping = [axis.extent for axis in found.product.axes if axis.variable not in found.product.reduced]
    loops = [
        each
        for each in controls(found.path[scope:])
        if isinstance(each, Loop) and each not in found.summing_loops
    ]
    if any(mentions(each, found.summing) for each in shaping) or any(
        depends_on(loop) & found.summing for loop in loops
    ):
        raise found.refuse("the part of its result that a step adds to changes along the sum")
    return found


def _without_units(tile: Tile) -> Tile:
    units = [axis.variable for axis in tile.axes if axis.bound == 1]
    kept = [axis for axis in tile.axes if axis.bound > 1]
    return replace(tile_at(tile, dict.fromkeys(units, 0), kept), reduced=tile.reduced.difference(units))


def _within_periods(tile: Tile) -> Tile:
    """A tile that cannot straddle a multiple of `n` has one `i // n`, and its `i % n` runs on."""
    bounds: dict[Monomial, int] = {(axis.variable,): axis.bound for axis in tile.axes}

    def rule(node: Node) -> Node:
        period = constant(node.args[1]) if is_op(node, "floordiv", "mod") and node.dtype == "int32" else None
        if not period or period < 0:
            return node
        moving = Poly({term: step for term, step in poly(node.args[0]).terms.items() if term in bounds})
        start, reach = (
            poly(node.args[0]) - moving,
            sum(step * (bounds[term] - 1) for term, step in moving.terms.items()),
        )
        inside = min(moving.terms.values(), default=0) > 0 and reach < math.gcd(period, *start.terms.values())
        if not inside or mentions(start, variables_of(tile.axes)):
            return node
        return index(start // period if is_op(node, "floordiv") else start % period + moving)

    return replace(tile, values=substituted(rewrite(tile.values, rule), {}))


def _forwards(tile: Tile) -> Tile:
    free = [each for each in variables_of(tile.axes) if each not in tile.reduced]
    flipped = reversal(tile.values, [axis for axis in tile.axes if axis.variable in tile.reduced], free)
    return tile_at(tile, flipped) if flipped else tile


def reversal(
    values: Iterable[Node], summed: Iterable[Axis], free: Collection[Variable]
) -> dict[Variable, Poly]:
    """Sum backwards along the taps of a flipped filter, since windows only slide forwards."""
    forms = [form.terms for value in values for form in linear_forms(value)]
    rising = [terms for terms in forms if any(terms.get((each,), 0) > 0 for each in free)]
    flipped = [axis for axis in summed if any(terms.get((axis.variable,), 0) < 0 for terms in rising)]
    return {axis.variable: poly(axis.extent) - 1 - axis.variable for axis in flipped}


def _on_same_axes(found: Contraction) -> Tile:
    """The finishing tile, each axis renamed to the product's axis that indexes the accumulator alike."""
    names: dict[Variable, Axis] = {}
    for written, read in zip(found.product.targets[0].args, found.total.args, strict=True):
        ours, theirs = (
            [a for a in tile.axes if mentions(each, [a.variable])]
            for tile, each in ((found.product, written), (found.finish, read))
        )
        if len(ours) > 1 or [axis.bound for axis in ours] != [axis.bound for axis in theirs]:
            raise found.refuse("its tiles do not match those in which its result is finished")
        names.update(zip(variables_of(theirs), ours, strict=True))
    axes = [replace(axis, variable=names.get(axis.variable, axis).variable) for axis in found.finish.axes]
    return tile_at(found.finish, {old: new.variable for old, new in names.items()}, axes)


def tile_number(element: Read, axes: Mapping[Variable, Axis], facts: Facts) -> tuple[Poly, int] | None:
    """Which of an accumulator's tiles holds `element`, and how many it has; `axes` span one tile."""
    assert element.source.shape is not None
    number, count = poly(0), 1
    for position, extent in zip(element.args, element.source.shape, strict=True):
        axis = next((axis for variable, axis in axes.items() if mentions(position, [variable])), None)
        start, length = (poly(position) - axis.variable, axis.bound) if axis else (poly(position), 1)
        if mentions(start, axes) or not facts.divides(length, start):
            return None
        tiles = -(-(constant(extent) or 1) // length)
        if tiles > 1:
            number, count = number * tiles + start // length, count * tiles
    return number, count


def pair_of(tile: Tile) -> tuple[Node, Node]:
    pair = factors(tile.values[0])
    assert pair is not None
    return pair
