"""Rewrites of a tile that keep its meaning and make its accesses plainer."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from halo.backend_ascend.program import BYTES
from halo.backend_ascend.vector.access import affine, axes_in, buffer_of, guards_of
from halo.backend_ascend.vector.shapes.extremes import POSITIONAL, combined, with_narrow_extremes
from halo.backend_ascend.vector.strided import BLOCK, Space, new_axis, variables_of, without
from halo.lang.indexing import Index, Poly, at_most, constant, index, is_loaded, is_op, less, poly
from halo.lang.nodes import Node, Op, Read, Variable, reads_in, rewrite, substitute, walk
from halo.lang.operations import cast
from halo.lang.simplify import fold
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis, Tile

_LEAST_SPLIT = 8  # Lanes. Shorter periods are cheaper to gather than to make rows of.
_LEAST_WRAP = 256  # Elements. Shorter periods are cheaper to gather from than to cut at.
_MOST_TAPS = 64
_MOST_UNROLLED_NODES = 1200


def shaped(tile: Tile, address: Callable[[Read], Poly], facts: Facts) -> Tile:
    """`tile` with as many affine indices as it can have. `address` locates a read."""
    tile = without_unit_axes(tile)
    if not tile.axes:
        return tile
    tile = _with_taps_unrolled(_without_divisions(tile, address, facts))
    return _with_wraps_as_choices(with_narrow_extremes(tile), address, facts)


def substituted(tile: Tile, axes: Space, replacements: Mapping[Any, Node]) -> Tile:
    return _mapped(replace(tile, axes=axes), lambda nodes: substitute(nodes, replacements))


def _mapped(tile: Tile, change: Callable[[tuple[Node, ...]], tuple[Node, ...]]) -> Tile:
    changed = [fold(each) for each in rewrite(change((*tile.targets, *tile.values, *tile.known)), _canonical)]
    count = len(tile.targets)
    targets = tuple(each for each in changed[:count] if isinstance(each, Read))
    return replace(
        tile,
        targets=targets,
        values=tuple(changed[count : 2 * count]),
        known=tuple(changed[2 * count :]),
        reduced=tile.reduced & variables_of(tile.axes),
    )


def _canonical(node: Node) -> Node:
    return node.with_args([index(arg) for arg in node.args]) if isinstance(node, Read) else node


def without_unit_axes(tile: Tile) -> Tile:
    units = {axis.variable: index(0) for axis in tile.axes if axis.bound == 1 or constant(axis.extent) == 1}
    axes = tuple(
        replace(axis, bound=constant(axis.extent) or axis.bound) for axis in without(tile.axes, units)
    )
    return substituted(tile, axes, units) if units else replace(tile, axes=axes)


def _replace_axes(tile: Tile, old: Space, new: Space, values: Mapping[Variable, Index]) -> Tile:
    position = tile.axes.index(old[-1])
    gone = variables_of(old)
    axes = (*without(tile.axes[:position], gone), *new, *without(tile.axes[position:], gone))
    reduced = tile.reduced | variables_of(new) if gone <= tile.reduced else tile.reduced
    return substituted(replace(tile, reduced=reduced), axes, {each: index(to) for each, to in values.items()})


def _index_nodes(tile: Tile) -> list[Node]:
    return list(walk(arg for read in reads_in(*tile.targets, *tile.values) for arg in read.args))


def _without_divisions(tile: Tile, address: Callable[[Read], Poly], facts: Facts) -> Tile:
    """Turn `a // n` and `a % n` into axes of their own, where a whole number of periods fits the tile."""
    while any(is_op(node, "floordiv", "mod", "xor") for node in _index_nodes(tile)) and not _is_flat(
        tile, address
    ):
        tile = _with_periods_resolved(tile, facts)
        split = next(filter(None, (_period(node, tile, address, facts) for node in _index_nodes(tile))), None)
        if split is None:
            break
        axis, period = split
        name = axis.variable.name
        outer = new_axis(name, poly(axis.extent) // period, axis.bound // period)
        inner = new_axis(f"{name} inner", period, period)
        value = poly(outer.variable) * period + inner.variable
        tile = without_unit_axes(_replace_axes(tile, (axis,), (outer, inner), {axis.variable: value}))
    return tile


def _is_flat(tile: Tile, address: Callable[[Read], Poly]) -> bool:
    """Whether the quotients and remainders cancel in every address, as those of a fused loop do."""
    reads, variables = reads_in(*tile.targets, *tile.values), variables_of(tile.axes)
    return not guards_of(tile.values) and not any(
        affine(address(read), variables).irregular for read in reads
    )


def _period(node: Node, tile: Tile, address: Callable[[Read], Poly], facts: Facts) -> tuple[Axis, int] | None:
    if not is_op(node, "floordiv", "mod") or (period := constant(node.args[1]) or 0) < 2:
        return None
    axis = next((each for each in tile.axes if poly(node.args[0]) == each.variable), None)
    if axis is None or axis.bound <= period or not facts.divides(period, axis.extent):
        return None
    accesses = reads_in(*tile.targets, *tile.values)
    dense = [each for each in accesses if affine(address(each), {axis.variable}).step(axis.variable) == 1]
    # Rows that are written in UB must start on blocks.
    on_chip = [each for each in dense if each in tile.targets and buffer_of(each).memory == "UB"]
    if (dense and period < _LEAST_SPLIT) or any(period * BYTES[each.dtype] % BLOCK for each in on_chip):
        return None
    return axis, period


def _with_periods_resolved(tile: Tile, facts: Facts) -> Tile:
    bounds = {axis.variable: axis.bound for axis in tile.axes}
    in_indices = set(_index_nodes(tile))
    inside = facts.inside(tile)

    def is_exact(node: Node) -> bool:
        """A value wraps where an index does not."""
        if node in in_indices:
            return True
        low, high = inside.range(node.args[0])
        return low is not None and high is not None and low >= -(2**31) and high < 2**31

    def rule(node: Node) -> Node:
        if not is_op(node, "floordiv", "mod", "xor") or node.dtype not in ("int32", "int64"):
            return node
        operand = constant(node.args[1]) or 0
        if operand < 1 or is_loaded(node) or not axes_in(node, bounds) or not is_exact(node):
            return node
        if is_op(node, "xor") and node not in in_indices:
            return node
        resolved = _resolved(node, poly(node.args[0]), operand, bounds)
        in_indices.update(walk([resolved.node]) if node in in_indices else ())
        return cast(resolved.node, node.dtype)

    return _mapped(tile, lambda nodes: rewrite(nodes, rule))


def _resolved(node: Node, left: Poly, right: int, bounds: Mapping[Variable, int]) -> Poly:
    if is_op(node, "xor"):
        return left + right - (left // right % 2) * (2 * right) if right & (right - 1) == 0 else poly(node)
    whole = Poly({monomial: factor for monomial, factor in left.terms.items() if factor % right == 0})
    rest = affine(left - whole, bounds)
    steps = [(rest.step(variable) or -1, bounds[variable]) for variable in rest.strides]
    room = math.gcd(right, *rest.offset.terms.values())
    if rest.offset.constant is not None:
        room = right - rest.offset.offset % right
    if (
        rest.irregular
        or any(step < 0 for step, _ in steps)
        or sum(s * (bound - 1) for s, bound in steps) >= room
    ):
        return left // right if is_op(node, "floordiv") else left % right
    # The tile lies within one period.
    if is_op(node, "floordiv"):
        return (whole + rest.offset) // right
    return rest.offset % right + (left - whole - rest.offset)


def _with_wraps_as_choices(tile: Tile, address: Callable[[Read], Poly], facts: Facts) -> Tile:
    """Where a tile crosses the end of a long period at most once, read each side with a plain index."""
    variables = variables_of(tile.axes)
    reads = [
        node for node in walk(tile.values, lambda node: not isinstance(node, Read)) if isinstance(node, Read)
    ]
    choices: dict[Node, Node] = {read: read for read in reads}
    for read in reads:
        if affine(address(read), variables).irregular:
            found = (_wrapped(read, node, tile.axes, facts) for node in walk(read.args))
            choices[read] = next(filter(None, found), read)
    return replace(tile, values=substitute(tile.values, choices))


def _wrapped(read: Read, division: Node, axes: Space, facts: Facts) -> Node | None:
    if not is_op(division, "floordiv", "mod") or is_loaded(division):
        return None
    dividend, period = affine(division.args[0], variables_of(axes)), poly(division.args[1])
    axis = next((each for each in axes if dividend.strides == {each.variable: 1}), None)
    if axis is None or dividend.irregular or axes_in(period, variables_of(axes)):
        return None
    if (period.constant or math.inf) < _LEAST_WRAP or not facts.holds(at_most(axis.extent, period)):
        return None
    quotient, remainder = (Op(name, division.args, division.dtype) for name in ("floordiv", "mod"))
    turn, phase = dividend.offset // period, dividend.offset % period + axis.variable
    before, after = (
        _canonical(*substitute([read], {quotient: index(turn + n), remainder: index(phase - period * n)}))
        for n in (0, 1)
    )
    return Op("where", (less(phase, period), before, after), read.dtype)


def _with_taps_unrolled(tile: Tile) -> Tile:
    """Write out the short reduced axes that slide a window, such as `r` in `x[i + r]`."""
    if tile.combiner is None:
        return tile
    variables = variables_of(tile.axes)
    shared = [
        axes_in(arg, variables) for read in reads_in(*tile.values) for arg in read.args if not is_loaded(arg)
    ]
    sliding = {each for group in shared if group - tile.reduced for each in group & tile.reduced}
    if sliding:
        # The rest of a window, where the tile has one row only.
        rest = [axis for axis in tile.axes if axis.variable in tile.reduced]
        is_small = math.prod(axis.bound for axis in rest) <= _MOST_TAPS
        sliding |= variables_of(rest) if is_small and tile.combiner.kind in POSITIONAL else set()
    budget = min(
        _MOST_TAPS,
        _MOST_UNROLLED_NODES // len(list(walk(tile.values, lambda node: not isinstance(node, Read)))),
    )
    taps: list[Axis] = []
    for axis in reversed(tile.axes):
        written = any(axes_in(target, {axis.variable}) for target in tile.targets)
        if axis.variable in sliding and constant(axis.extent) and axis.bound <= budget and not written:
            taps.insert(0, axis)
            budget //= axis.bound
    if not taps:
        return tile
    points = itertools.product(*(map(index, range(axis.bound)) for axis in taps))
    terms = [
        substitute(tile.values, dict(zip((axis.variable for axis in taps), point, strict=True)))
        for point in points
    ]
    total = combined(tile.combiner, terms)
    known = tuple(each for each in tile.known if not axes_in(each, variables_of(taps)))
    return substituted(replace(tile, values=total, known=known), without(tile.axes, variables_of(taps)), {})


def coalesced(tile: Tile, address: Callable[[Read], Poly]) -> Tile:
    """Make one axis of any two that run on from each other in every access."""
    while len(tile.axes) > 1:
        variables = variables_of(tile.axes)
        places = [affine(address(read), variables) for read in reads_in(*tile.targets, *tile.values)]
        free = without(tile.axes, _pinned(tile).union(*(place.irregular for place in places)))
        for outer, inner in itertools.permutations(free, 2):
            length = constant(inner.extent)
            alike = (outer.variable in tile.reduced) == (inner.variable in tile.reduced)
            if length and alike and all(_follows(place.strides, outer, inner) for place in places):
                break
        else:
            break
        both = new_axis(inner.variable.name, poly(outer.extent) * inner.bound, outer.bound * inner.bound)
        position = poly(both.variable)
        values = {outer.variable: position // inner.bound, inner.variable: position % inner.bound}
        joined = _replace_axes(tile, (outer, inner), (both,), values)
        if any(
            affine(address(read), {both.variable}).irregular
            for read in reads_in(*joined.targets, *joined.values)
        ):
            break
        tile = joined
    return tile


def _follows(strides: Mapping[Variable, Poly], outer: Axis, inner: Axis) -> bool:
    return strides.get(outer.variable, poly(0)) == strides.get(inner.variable, poly(0)) * inner.bound


def _pinned(tile: Tile) -> set[Variable]:
    """The axes that must stay as they are: values, and those of reads that are clipped or share a window."""
    variables = variables_of(tile.axes)
    pinned = set(variables.intersection(walk(tile.values, lambda node: not isinstance(node, Read))))
    guards = guards_of(tile.values)
    by_buffer: dict[object, list[Read]] = defaultdict(list)
    for read in reads_in(*tile.values):
        by_buffer[read.source].append(read)
        if read in guards:
            pinned |= axes_in(read, variables)
    for reads in by_buffer.values():
        for indices in zip(*(read.args for read in reads), strict=True):
            if len(set(indices)) > 1:
                pinned.update(*(axes_in(each, variables) for each in indices))
    return pinned
