"""From a launch with tensorized stages to what each kind of core runs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import cast

from halo.backend_ascend import program, vector
from halo.backend_ascend.cube import stages
from halo.backend_ascend.cube.absorbing import with_bare_products, with_epilogues, without_empty_sums
from halo.backend_ascend.cube.contraction import contractions_in
from halo.backend_ascend.cube.edits import Edits, Held
from halo.backend_ascend.cube.mixed.lags import lags_in
from halo.backend_ascend.cube.mixed.overlap import overlapped
from halo.backend_ascend.cube.mixed.rings import Rings, Signal
from halo.backend_ascend.cube.mixed.sharing import guarded, halved
from halo.backend_ascend.cube.mixed.strips import runs_in_strips
from halo.backend_ascend.cube.mixed.turns import in_few_turns, only
from halo.backend_ascend.cube.nests import Selected, with_bodies, written_by
from halo.backend_ascend.program import HALF, Local, Routine
from halo.backend_ascend.program.traversal import loads_of, statements_in
from halo.backend_ascend.selection.translation import Embedded, blocks_of, translate
from halo.chips import Chip
from halo.errors import UnsupportedError
from halo.lang.nodes import Node, Tensor
from halo.schedule.facts import Facts
from halo.schedule.tiles import Block, Buffer, Launch, Tile


def select(launch: Launch, chip: Chip, facts: Facts, squeeze: int = 0) -> Routine:
    """Each step of `squeeze` shortens the strips in which the Vector side works, to fit UB."""
    facts = facts.within(HALF, 0, 2)
    body = with_epilogues(with_bare_products(without_empty_sums(launch.body), facts))
    contractions = list(contractions_in(body))
    edits = Edits(chip, len(contractions))
    for contraction in contractions:
        stages.lower(contraction, edits, facts)
    body = edits.applied(body)
    if not contractions:
        return Routine(launch.name, blocks_of(body, chip.vector_cores), _vector_side(body, chip, facts))
    rings = Rings(chip.cube_cores)
    body = rings.connect(in_few_turns(body))
    body = overlapped(body, rings.rings)
    ordered = rings.ordered(body)
    cube = rings.around("cube", translate(only("cube", body), _CubeSelector(), facts))
    _check_loads(cube)
    shared = only("vector", body)
    if shared:
        shared = runs_in_strips(halved(shared, ordered, facts), chip, squeeze)
        shared = guarded(shared, facts)
    vectors = rings.around("vector", _vector_side(shared, chip, facts, written_by(body))) if shared else ()
    lags = lags_in(body, rings.channels)
    return Routine(launch.name, blocks_of(launch.body, chip.cube_cores), vectors, cube, ordered, lags)


class _CubeSelector:
    """The Cube's instructions are chosen by now; this hands them over."""

    def locals_of(self, buffer: Buffer) -> tuple[Local, ...]:
        return (buffer.local,) if isinstance(buffer, Held) and buffer.local else ()

    def select(self, tile: Tile, facts: Facts) -> program.Block:
        assert isinstance(tile, Selected)
        return tile.code

    def scalar(self, node: Node) -> Node:
        return node


def _vector_side(block: Block, chip: Chip, facts: Facts, written: Iterable[Tensor] = ()) -> program.Block:
    in_gm = [each for each in written if isinstance(each, Buffer) and each.memory == "GM"]
    block = _embedding(block)
    return translate(block, vector.Selector(block, chip, in_gm), facts)


def _embedding(block: Block) -> Block:
    embedded = [
        Embedded(each.code) if isinstance(each, Signal) else with_bodies(each, _embedding) for each in block
    ]
    return cast(Block, tuple(embedded))


def _check_loads(cube: Iterable[program.Statement]) -> None:
    for statement in statements_in(cube):
        for load in loads_of(statement):
            if isinstance(load.source, Buffer) and load.source.memory != "GM":
                raise UnsupportedError(
                    f'The Cube needs "{load.source.name}" as an index, but it is computed in this launch',
                    f'Inline it, or give it a launch of its own: s["{load.source.name}"].compute_root().',
                )
