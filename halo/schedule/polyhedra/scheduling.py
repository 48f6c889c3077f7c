"""Asks isl's scheduler for the outermost band of one statement."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import islpy as isl

from halo.lang.nodes import Node
from halo.schedule.polyhedra.encoding import Describe, Encoder
from halo.schedule.polyhedra.solver import TooHard, limited

_LARGEST_COEFFICIENT = 16


class Band(NamedTuple):
    """New loops that may be tiled and put in any order. Each row has a factor for each of the old loops."""

    rows: tuple[tuple[int, ...], ...]
    is_parallel: tuple[bool, ...]


def outer_band(
    dependences: Iterable[Sequence[Node]], first: Sequence[Node], second: Sequence[Node], describe: Describe
) -> Band | None:
    """Each of `dependences` is the conditions under which the iteration `second` must follow `first`.

    None if isl gives up.
    """
    texts = []
    for conditions in dependences:
        encoder = Encoder(describe)
        for counter in (*first, *second):
            encoder.name(counter)
        for condition in conditions:
            encoder.require(condition)
        texts.append(encoder.set_text())
    try:
        return _band(tuple(texts), len(first))
    except TooHard:
        return None


@lru_cache(maxsize=1 << 10)
def _band(texts: tuple[str, ...], rank: int) -> Band | None:
    point = f"S[{', '.join(f'x{n}' for n in range(rank))}]"
    with limited() as context:
        context.set_schedule_max_coefficient(_LARGEST_COEFFICIENT)
        order = isl.UnionMap("{ }", context)
        for text in texts:
            order = order.union(_relation(isl.Set(text, context), rank))
        constraints = isl.ScheduleConstraints.on_domain(isl.UnionSet(f"{{ {point} }}", context))
        node = constraints.set_validity(order).set_coincidence(order).compute_schedule().get_root().child(0)
        if node.get_type() != isl.schedule_node_type.band:
            return None
        count = node.band_n_member() if node.band_get_permutable() else 1
        loops = isl.PwMultiAff.from_map(isl.Map.from_union_map(node.band_get_partial_schedule_union_map()))
        members = [loops.get_pw_aff(n).get_pieces()[0][1] for n in range(count)]
        return Band(
            tuple(
                tuple(each.get_coefficient_val(isl.dim_type.in_, n).to_python() for n in range(rank))
                for each in members
            ),
            tuple(bool(node.band_member_get_coincident(n)) for n in range(count)),
        )


def _relation(pairs: isl.Set, rank: int) -> isl.Map:
    """From the first `rank` coordinates to the next. The others, such as sizes, may be anything."""
    pairs = pairs.project_out(isl.dim_type.set, 2 * rank, pairs.dim(isl.dim_type.set) - 2 * rank)
    relation = isl.Map.from_range(pairs).move_dims(isl.dim_type.in_, 0, isl.dim_type.out, 0, rank)
    return relation.set_tuple_name(isl.dim_type.in_, "S").set_tuple_name(isl.dim_type.out, "S")
