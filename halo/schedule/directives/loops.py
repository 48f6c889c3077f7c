"""The directives that reshape or mark the loops of one stage. Each maps a nest to a nest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from halo.lang.nodes import Variable
from halo.schedule.directives.refusal import Refusal
from halo.schedule.nest import Fuse, Nest, Skew, Split


def split(nest: Nest, loop: Variable, factor: int) -> Nest:
    name = nest.names[loop]
    return nest.after(Split(loop, nest.fresh(f"{name}_outer"), nest.fresh(f"{name}_inner"), factor))


def tile(nest: Nest, first: Variable, second: Variable, factors: Sequence[int]) -> Nest:
    _check_distinct(nest, [first, second])
    nest = split(split(nest, first, factors[0]), second, factors[1])
    return reorder(nest, tile_loops(nest))


def tile_loops(nest: Nest) -> tuple[Variable, ...]:
    """The four loops that the last two splits made, outer ones first."""
    first, second = (step.made for step in nest.steps[-2:])
    return first[0], second[0], first[1], second[1]


def fuse(nest: Nest, outer: Variable, inner: Variable) -> Nest:
    _check_distinct(nest, [outer, inner])
    names = nest.names
    if nest.loops.index(inner) != nest.loops.index(outer) + 1:
        raise Refusal(
            f'needs "{names[inner]}" to be the loop just inside "{names[outer]}"',
            f"The order is {nest.listed()}. Use reorder first.",
        )
    if (outer in nest.reducing) != (inner in nest.reducing):
        raise Refusal(
            "would mix a reduction loop with one that is not",
            "The accumulator lives between them. To vectorize both, name both in vectorize.",
        )
    if any((outer in marked) != (inner in marked) for marked in (nest.parallel, nest.tiled, nest.unrolled)):
        raise Refusal("would join loops that are marked differently", "Fuse first, then mark the result.")
    return nest.after(Fuse(outer, inner, nest.fresh(f"{names[outer]}_{names[inner]}")))


def skew(nest: Nest, outer: Variable, inner: Variable, factor: int) -> Nest:
    _check_distinct(nest, [outer, inner])
    if outer in nest.reducing and inner not in nest.reducing:
        raise Refusal(
            f'would make "{nest.names[inner]}" depend on the reduction loop "{nest.names[outer]}"',
            "Each iteration of it must keep one accumulator. Skew the reduction loop instead.",
        )
    skewed = nest.after(Skew(outer, inner, nest.fresh(f"{nest.names[inner]}_skewed"), factor))
    # Only a skew against a loop further out keeps the order of the iterations.
    keeps_order = nest.loops.index(outer) < nest.loops.index(inner)
    return skewed if keeps_order else replace(skewed, is_reordered=True)


def reorder(nest: Nest, loops: Sequence[Variable]) -> Nest:
    """`loops` take, in this order, the positions that they hold between them."""
    _check_distinct(nest, loops)
    order = iter(loops)
    return replace(
        nest, loops=tuple(next(order) if loop in loops else loop for loop in nest.loops), is_reordered=True
    )


def unroll(nest: Nest, loop: Variable) -> Nest:
    return replace(nest, unrolled=nest.unrolled | {loop})


def stagger(nest: Nest, loop: Variable) -> Nest:
    if nest.unit != "cube" or loop not in nest.reducing or loop in nest.tiled:
        raise Refusal("needs a reduction loop outside the tile of a tensorized stage", "Tensorize it first.")
    return replace(nest, staggered=nest.staggered | {loop})


def parallel(nest: Nest, loops: Sequence[Variable], cores: int | None) -> Nest:
    _check_distinct(nest, loops)
    return replace(nest, parallel=nest.parallel.union(loops), cores=cores or nest.cores)


def run_on(nest: Nest, loops: Sequence[Variable], unit: Literal["vector", "cube"]) -> Nest:
    _check_distinct(nest, loops)
    if nest.unit not in ("scalar", unit):
        raise Refusal(
            "would put one stage on both the Cube and the Vector cores",
            "Make the part that the Vector cores should do a Func of its own.",
        )
    if unit == "cube" and not nest.reducing:
        raise Refusal("needs a sum of products, and this stage has no reduction of its own", "Use vectorize.")
    return replace(nest, tiled=nest.tiled.union(loops), unit=unit)


def double_buffer(nest: Nest, loop: Variable, depth: int) -> Nest:
    return replace(nest, depths={**nest.depths, loop: depth})


def _check_distinct(nest: Nest, loops: Sequence[Variable]) -> None:
    if not loops:
        raise Refusal("names no loop", f"The loops are {nest.listed()}.")
    for loop in loops:
        if loops.count(loop) > 1:
            raise Refusal(f'names the loop "{nest.names[loop]}" twice')
