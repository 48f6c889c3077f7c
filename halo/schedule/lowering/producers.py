"""Computes producers and makes copies at the sites that the plan gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from halo.lang.indexing import index, mentions, minimum
from halo.lang.nodes import Node, Tensor
from halo.schedule.algorithm.regions import Region
from halo.schedule.algorithm.stages import Producer
from halo.schedule.facts import Facts
from halo.schedule.footprints import Interval, Limit
from halo.schedule.lowering import windows
from halo.schedule.lowering.copies import copy_box, in_buffer, in_tensor
from halo.schedule.lowering.cursor import Cursor, Place
from halo.schedule.lowering.exports import export_condition
from halo.schedule.lowering.hazards import check_order
from halo.schedule.lowering.layout import Layout
from halo.schedule.lowering.loops import LoopBuilder
from halo.schedule.lowering.ordering import Built, in_order
from halo.schedule.lowering.patches import Patch, find_patches
from halo.schedule.lowering.staging import staged_for_cube, staged_in_ub
from halo.schedule.lowering.statements import (
    Use,
    allocating,
    guarded,
    read_by,
    redirected,
    uses_of,
    written_by,
)
from halo.schedule.nest import Copy
from halo.schedule.plan import Site
from halo.schedule.tiles import Block, Buffer, Tile


class Producers:
    """The `Supplier` of a `LoopBuilder`. Reads keep their tensors until the site that holds them is built."""

    def __init__(self, layout: Layout, given: Facts) -> None:
        self._layout, self._given = layout, given
        self._plan, self._graph = layout.plan, layout.plan.graph
        self._loops = LoopBuilder(layout.plan, self)

    def nests(
        self, regions: Mapping[str, Region], place: Place, *, is_root: bool, only: str | None = None
    ) -> list[Built]:
        """The nests of the producers in `regions`, joined as `compute_with` says and in order.

        With `only`, just the nest of that stage.
        """
        teams: dict[str, list[Cursor]] = {}
        for label in sorted(regions, key=self._layout.rank):
            for stage in self._layout.stages_of(label):
                cursor = Cursor.start(
                    stage, self._plan.nest(stage.label), regions[label], place.facts, is_root=is_root
                )
                teams.setdefault(self._plan.leader(stage.label), []).append(cursor)
        built = []
        for team in teams.values() if only is None else [teams[self._plan.leader(only)]]:
            body = self._loops.build(team, place)
            if len(team) > 1:
                check_order(body, self._plan, place.facts)
            built.append(Built(tuple(cursor.stage.label for cursor in team), body))
        is_joined = len(regions) > 1 or any(len(nest.stages) > 1 for nest in built)
        return in_order(built, self._plan) if is_root or is_joined else built

    def slides_at(self, sites: Sequence[Site]) -> bool:
        return any(
            self._layout.is_stored_further_out(each.label) for each in self._layout.producers_at(sites)
        )

    def supply(
        self, sites: Sequence[Site], body: Block, place: Place, loop: Limit | None = None
    ) -> tuple[Block, list[Buffer]]:
        return self.surround(
            self._layout.producers_at(sites), self._layout.copies_at(sites), body, place, loop
        )

    def surround(
        self,
        producers: Sequence[Producer],
        copies: Sequence[Copy],
        body: Block,
        place: Place,
        loop: Limit | None = None,
    ) -> tuple[Block, list[Buffer]]:
        for copy in sorted(copies, key=lambda copy: copy.memory):  # L0 inside L1.
            if copy.memory != "UB":
                body = staged_for_cube(copy, body)
        buffers: list[Buffer] = []
        kept: list[Buffer] = []
        due = sorted({*producers, *self._layout.floating}, key=lambda each: -self._layout.rank(each.label))
        if any(self._layout.shares_loops(each) for each in producers):
            body = self._together(due, body, place, buffers)
            due = []
        wanted = set(read_by(*body)) if due else set()
        for producer in due:
            if not wanted.isdisjoint(producer.tensors):
                ahead, body = self._realize(producer, body, place, loop, buffers, kept)
                wanted |= read_by(*ahead)
                body = (*ahead, *body)
        for copy in copies:
            if copy.memory == "UB":
                body = staged_in_ub(copy, body, self._graph, place.facts, buffers)
        return allocating(buffers, body), kept

    def _realize(
        self,
        producer: Producer,
        body: Block,
        place: Place,
        loop: Limit | None,
        buffers: list[Buffer],
        kept: list[Buffer],
    ) -> tuple[Block, Block]:
        """The statements that compute what `body` reads of `producer`, and `body` reading that."""
        uses = self._reads(producer, body)
        if not uses:
            return (), body
        self._layout.check_storage(producer.label, place.sites)
        if loop and (window := self._window(producer, uses, body, place, loop)):
            return self._slide(producer, window, body, place, kept)
        ahead: Block = ()
        for patch in find_patches(uses, body, self._graph, place.facts, producer.whole_axes):
            held = self._buffers(producer, patch)
            buffers += held.values()
            part = patch.view.part(patch.box)
            nests = redirected(self._computed(producer, part, place), held, patch.offsets)
            # Each patch that is written out makes up the whole tensor, so a second would race with the first.
            is_written = producer.tensors[0] in written_by(*ahead)
            ahead += self._completed(producer, patch, held, nests, place, writes_out=not is_written)
            body = redirected(body, held, patch.offsets, patch.reads)
        return ahead, body

    def _together(self, due: Sequence[Producer], body: Block, place: Place, buffers: list[Buffer]) -> Block:
        """`_realize` for `due`, some of which share loops. Each is first built alone, for its reads."""
        patches: dict[str, Patch] = {}
        alone = body
        for producer in due:
            if uses := self._reads(producer, alone):
                (patch,) = find_patches(
                    uses, alone, self._graph, place.facts, producer.whole_axes, single=True
                )
                self._buffers(producer, patch)
                patches[producer.label] = patch
                alone = (*self._computed(producer, patch.view.part(patch.box), place), *alone)
        regions = {label: patch.view.part(patch.box) for label, patch in patches.items()}
        ahead = tuple(each for nest in self.nests(regions, place, is_root=False) for each in nest.body)
        for label, patch in patches.items():
            producer = self._graph.producers[label]
            held = self._buffers(producer, patch)
            buffers += held.values()
            ahead = self._completed(producer, patch, held, redirected(ahead, held, patch.offsets), place)
            body = redirected(body, held, patch.offsets)
        return *ahead, *body

    def _reads(self, producer: Producer, body: Block) -> list[Use]:
        return [use for use in uses_of(producer.tensors, body) if not use.is_write]

    def _computed(self, producer: Producer, region: Region, place: Place) -> Block:
        return tuple(
            each for nest in self.nests({producer.label: region}, place, is_root=False) for each in nest.body
        )

    def _completed(
        self,
        producer: Producer,
        patch: Patch,
        held: Mapping[Tensor, Buffer],
        nests: Block,
        place: Place,
        *,
        writes_out: bool = True,
    ) -> Block:
        """`nests` with the copies that an output needs: of its old values before, and to GM after."""
        tensor, label = producer.tensors[0], producer.label
        local = in_buffer(held[tensor], patch.box)
        if producer.start:
            nests = (
                *copy_box(label, patch.box, local, in_tensor(producer.start, patch), place.facts),
                *nests,
            )
        if writes_out and self._graph.is_output(producer):
            condition = export_condition(patch, place, self._given)
            if condition is not None:
                out = copy_box(
                    producer.stages[-1].label, patch.box, in_tensor(tensor, patch), local, place.facts
                )
                nests = (*nests, *guarded(place.facts.reduced(condition), out))
        return nests

    def _window(
        self, producer: Producer, uses: list[Use], body: Block, place: Place, loop: Limit
    ) -> windows.Window | None:
        if not self._layout.is_stored_further_out(producer.label) or self._graph.is_output(producer):
            return None
        if producer.whole_axes:
            (read,) = find_patches(uses, body, self._graph, place.facts, single=True)
            if not read.view.merged and (scan := windows.recurrence(producer, read, loop, place.facts)):
                return scan
        (patch,) = find_patches(uses, body, self._graph, place.facts, producer.whole_axes, single=True)
        return None if None in patch.sizes or producer.start else windows.sliding(patch, loop, place.facts)

    def _slide(
        self, producer: Producer, window: windows.Window, body: Block, place: Place, kept: list[Buffer]
    ) -> tuple[Block, Block]:
        patch, axis = window.patch, window.axis
        held = self._buffers(producer, patch)
        kept += held.values()
        nests = guarded(window.when, self._computed(producer, window.fresh, place.assuming(window.when)))
        offsets = patch.offsets
        shifts: Block = ()
        if axis is not None and _is_row_by_row(patch, axis, list(uses_of(held, (*nests, *body)))):

            def offsets(indices: Sequence[Node]) -> list[Node]:  # type: ignore[misc]
                found = patch.offsets(indices)
                found[axis] = index(patch.view.indices(indices)[axis] % (patch.sizes[axis] or 1))
                return found

        elif axis is not None and window.before:
            first, last = patch.box[axis].ends
            later = place.facts.assuming(window.is_later)
            shared = Interval(first, later.simplify(minimum(last, window.before.ends[1])))
            box, before = (
                (*patch.box[:axis], each, *patch.box[axis + 1 :]) for each in (shared, window.before)
            )
            for buffer in held.values():
                shifts += copy_box(
                    producer.label, box, in_buffer(buffer, patch.box), in_buffer(buffer, before), later
                )
        ahead = (*guarded(window.is_later, shifts), *redirected(nests, held, offsets))
        return ahead, redirected(body, held, offsets)

    def _buffers(self, producer: Producer, patch: Patch) -> dict[Tensor, Buffer]:
        placement = self._plan.placement(producer.label)
        directive = (
            f"{producer.stages[0].spelling}.{'compute_at' if placement and placement.sites else 'inline'}"
        )
        location = placement.location if placement else producer.stages[0].location
        return {tensor: patch.buffer(tensor, directive, location) for tensor in producer.tensors}


def _is_row_by_row(patch: Patch, axis: int, uses: Sequence[Use]) -> bool:
    """Whether no tile spans several positions along `axis`, so that a ring can stand in for shifting."""
    return not any(
        mentions(patch.view.indices(use.element.args)[axis], [each.variable for each in use.statement.axes])
        for use in uses
        if isinstance(use.statement, Tile)
    )
