"""Brings a box of elements into UB: what exists of it is copied, and its borders are filled in."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from halo.backend_ascend.program import BYTES, Value
from halo.backend_ascend.vector.access import Affine, affine, axes_in
from halo.backend_ascend.vector.instructions import moves, transfers
from halo.backend_ascend.vector.instructions.code import Code
from halo.backend_ascend.vector.instructions.lanewise import is_ready, lanewise
from halo.backend_ascend.vector.strided import (
    BLOCK,
    SINGLE,
    Frame,
    Space,
    Strided,
    new_axis,
    resized,
    restricted,
    stored_as,
    variables_of,
    without,
)
from halo.lang.indexing import TRUE, Poly, all_of, ceildiv, maximum, minimum, negate, poly
from halo.lang.nodes import Node, Variable
from halo.schedule.conditions import slack_of
from halo.schedule.tiles import Axis, Buffer

# Up to this many bytes apart, elements are copied with the gaps between them, which is cheaper than bursts.
_WIDEST_SKIP = 128


@dataclass(frozen=True)
class Request:
    """The elements at `address` in `source`, which is a GM buffer or the start of a buffer in UB.

    Nothing is read where one of `needed` fails, and nothing need be where one of `wanted` does. There the
    result is `fill`, if given. Along an axis in `edges` only the positions from the first to the second
    exist, and the nearer of the two stands in for the others.
    """

    source: Buffer | Strided
    address: Poly
    space: Space
    needed: tuple[Node, ...] = ()
    wanted: tuple[Node, ...] = ()
    fill: Node | None = None
    edges: dict[Variable, tuple[Poly, Poly]] = field(default_factory=dict)
    gaps_readable: bool = False  # No one writes what lies between the elements.

    @property
    def name(self) -> str:
        return self.source.name if isinstance(self.source, Buffer) else self.source.buffer.name


@dataclass(frozen=True)
class _Clip:
    """The positions that are copied along an axis, and the source's position for the first of them."""

    start: Poly
    stop: Poly
    source: Poly


@dataclass(frozen=True)
class _Plan:
    place: Affine
    clips: dict[Variable, _Clip]
    condition: Node  # For each point of the irregular axes, which are looped over.


def load(code: Code, frame: Frame, request: Request, packed: bool, into: Strided | None = None) -> Strided:
    """The elements of `request`; copied to `into` if that costs nothing. `packed` joins narrow rows."""
    plan, source = _plan(code, request), request.source
    if isinstance(source, Strided):
        return _from_ub(code, frame, request, source, plan)
    strided = _strided_axis(request, plan)
    if strided:
        return _with_gaps(code, frame, request, strided, plan.place.step(strided.variable) or 0, packed)
    space, target = _destination(code, frame, request, plan, packed, into)
    _copy_in(code, request, plan, space, target)
    _fill_borders(code, frame, request, plan, space, target)
    return target


def _plan(code: Code, request: Request) -> _Plan:
    variables = variables_of(request.space)
    place = affine(request.address, variables)
    needed = [each for each in request.needed if not code.facts.holds(each)]
    irregular = set(place.irregular)
    for condition in needed:
        # A condition can clip one axis; the others that it mentions are looped over.
        clipped = sorted(_clippable(condition, variables), key=place.distance)[:1]
        irregular |= axes_in(condition, variables).difference(clipped)
    regular = variables - irregular
    lows: dict[Variable, list[Poly]] = {}
    highs: dict[Variable, list[Poly]] = {}
    checks = []
    for condition in (*(each for each in request.wanted if not code.facts.holds(each)), *needed):
        mentioned = axes_in(condition, regular)
        if not mentioned:
            checks.append(condition)
        elif len(mentioned) == 1 and _clippable(condition, regular):
            (variable,) = mentioned
            room = affine(slack_of(condition) or poly(0), mentioned)
            step = room.step(variable) or 0
            if step > 0:
                lows.setdefault(variable, []).append(ceildiv(-room.offset, step))
            else:
                highs.setdefault(variable, []).append(room.offset // -step + 1)
    clips = {}
    for axis in request.space:
        clip = _clip(code, axis, lows.get(axis.variable, []), highs.get(axis.variable, []), request)
        if clip.start != 0 or clip.stop != axis.extent or clip.source != 0:
            clips[axis.variable] = clip
    return _Plan(affine(request.address, variables, irregular), clips, all_of(checks))


def _clippable(condition: Node, variables: frozenset[Variable]) -> list[Variable]:
    room = slack_of(condition)
    parts = affine(poly(0) if room is None else room, variables)
    return [variable for variable in parts.strides if parts.step(variable)]


def _clip(code: Code, axis: Axis, lows: list[Poly], highs: list[Poly], request: Request) -> _Clip:
    simplify = code.facts.simplify
    if axis.variable in request.edges:
        first, last = request.edges[axis.variable]
        start, end = (simplify(minimum(maximum(each, 0), poly(axis.extent) - 1)) for each in (first, last))
        return _Clip(start, end + 1, simplify(maximum(first, minimum(last, 0))))
    start = simplify(maximum(0, *lows)) if lows else poly(0)
    return _Clip(start, simplify(minimum(axis.extent, *highs)) if highs else poly(axis.extent), start)


def _strided_axis(request: Request, plan: _Plan) -> Axis | None:
    """The axis, if any, that is better copied as a dense run and picked from or reversed in UB."""
    nearest = min(request.space, key=lambda axis: plan.place.distance(axis.variable), default=None)
    if nearest is None or nearest.variable in plan.clips or request.fill is not None or request.edges:
        return None
    step = plan.place.step(nearest.variable)
    small = step and 1 < abs(step) <= _WIDEST_SKIP // BYTES[request.source.dtype] and request.gaps_readable
    affordable = abs(step or 0) * BYTES[request.source.dtype] <= BLOCK or nearest.bound <= 64
    unconditional = not any(axes_in(each, {nearest.variable}) for each in (*request.needed, *request.wanted))
    return nearest if (step == -1 or (small and affordable)) and unconditional else None


def _with_gaps(code: Code, frame: Frame, request: Request, axis: Axis, step: int, packed: bool) -> Strided:
    back = (poly(axis.extent) - 1) * max(0, -step)
    run = new_axis(
        axis.variable.name, (poly(axis.extent) - 1) * abs(step) + 1, (axis.bound - 1) * abs(step) + 1
    )
    address = request.address - poly(axis.variable) * step - back + run.variable
    space = tuple(run if each is axis else each for each in request.space)
    dense = load(code, frame, replace(request, address=address, space=space), packed).fixed(run, back)
    return replace(dense, strides={**dense.strides, axis.variable: step}, spare={})


def in_memory_order(space: Space, place: Affine) -> Space:
    """`space` with its farthest axis first. One with a stride of 1 is last."""
    return tuple(
        sorted(space, key=lambda axis: (place.step(axis.variable) == 1, -place.distance(axis.variable)))
    )


def _destination(
    code: Code, frame: Frame, request: Request, plan: _Plan, packed: bool, into: Strided | None
) -> tuple[Space, Strided]:
    """Where to copy to, and the axes in the order in which they lie there."""
    place, dtype = plan.place, stored_as(request.source.dtype)
    space = in_memory_order(request.space, place)
    dense = bool(space) and place.step(space[-1].variable) == 1
    bordered = bool(plan.clips) or (request.fill is not None and plan.condition is not TRUE)
    if into and dense and _takes_bursts(code, space, place, into):
        return space, into
    strides = transfers.staging_strides(
        space, place, frame.granule, BLOCK // BYTES[dtype], packed and not bordered
    )
    if not dense:
        return (*space, SINGLE), replace(code.strided(request.name, dtype, space, strides), spare={})
    if space[-1] is request.space[-1] and all(
        each == 1 or each % frame.granule == 0 for each in strides.values()
    ):
        return request.space, code.temporary(request.name, dtype, frame, request.space)
    return space, code.strided(request.name, dtype, space, strides)


def _takes_bursts(code: Code, space: Space, place: Affine, target: Strided) -> bool:
    """Whether a copy can go straight to `target`. A burst spoils the rest of its last block."""
    lanes = space[-1]
    whole = lanes.variable in target.spare or code.facts.divides(target.block, lanes.extent)
    return whole and target.strides.keys() == variables_of(space) and is_ready(code, space, target)


def _clipped(space: Space, plan: _Plan) -> Space:
    for variable, clip in plan.clips.items():
        space = resized(space, variable, clip.stop - clip.start)
    return without(space, plan.place.irregular)


def _exists(code: Code, request: Request, plan: _Plan) -> Node:
    clips = (clip for variable, clip in plan.clips.items() if variable not in request.edges)
    return all_of([plan.condition, *(code.unless_empty(clip.stop - clip.start) for clip in clips)])


def _at_start(space: Space, plan: _Plan, target: Strided) -> tuple[Poly, Strided]:
    """The source's offset and the target, at the first element that is copied."""
    offset = plan.place.offset
    for axis in space:
        if axis.variable in plan.place.irregular:
            target = target.fixed(axis, axis.variable)
        elif clip := plan.clips.get(axis.variable):
            offset += clip.source * plan.place.strides.get(axis.variable, poly(0))
            target = target.starting(axis, clip.start)
    return offset, target


def _copy_in(code: Code, request: Request, plan: _Plan, space: Space, target: Strided) -> None:
    assert isinstance(request.source, Buffer)
    offset, target = _at_start(space, plan, target)
    skipped = poly(0) if code.on_block(target) else target.offset % target.block
    place = replace(plan.place, offset=offset)
    with (
        code.together(),
        code.points(restricted(space, place.irregular)),
        code.when(_exists(code, request, plan)),
    ):
        transfers.load(code, _clipped(space, plan), target.moved(-skipped), request.source, place, skipped)


def _from_ub(code: Code, frame: Frame, request: Request, start: Strided, plan: _Plan) -> Strided:
    strides = {variable: stride.offset for variable, stride in plan.place.strides.items()}
    source = replace(start, offset=plan.place.offset, strides=strides)
    if not plan.clips and not plan.place.irregular and plan.condition is TRUE:
        return source
    space = in_memory_order(request.space, plan.place)
    if not space or space[-1].variable in plan.place.irregular:
        space = (*space, SINGLE)
    if source.width == 1:
        source = moves.widened(code, source)
    target = code.temporary(f"{request.name} part", source.dtype, frame, space)
    offset, first = _at_start(space, plan, target)
    source, part = replace(source, offset=offset), _clipped(space, plan)
    with ExitStack() as nest:
        if is_ready(code, part, source) and code.on_block(first):
            nest.enter_context(code.together())
        nest.enter_context(code.points(restricted(space, plan.place.irregular)))
        nest.enter_context(code.when(_exists(code, request, plan)))
        moves.place(code, frame, part, first, source)
    _fill_borders(code, frame, request, plan, space, target)
    target = moves.narrowed(code, target, start.dtype)
    return target.fixed(SINGLE, 0)


def _fill_borders(
    code: Code, frame: Frame, request: Request, plan: _Plan, space: Space, target: Strided
) -> None:
    for axis in reversed(space):
        clip = plan.clips.get(axis.variable)
        if clip is None or (request.fill is None and axis.variable not in request.edges):
            continue
        # A condition on two axes clips one of them, differently at each point of the other.
        tied = {each for end in (clip.start, clip.stop) for each in axes_in(end, plan.place.irregular)}
        looped = restricted(space, tied)
        with code.points(looped):
            _fill_ends(code, frame, request.fill, without(space, tied), target.at_point(looped), axis, clip)
    if request.fill is not None and plan.condition is not TRUE:
        looped = restricted(space, plan.place.irregular)
        with code.together(), code.points(looped), code.when(negate(plan.condition), share=0.5):
            rest, part = without(space, plan.place.irregular), target.at_point(looped)
            lanewise(code, "Duplicate", rest, part, extra=[Value(request.fill)])


def _fill_ends(
    code: Code, frame: Frame, fill: Node | None, space: Space, target: Strided, axis: Axis, clip: _Clip
) -> None:
    """Without `fill`, with the nearest element that was copied."""
    before, after = minimum(clip.start, axis.extent), maximum(clip.stop, 0)
    simplify = code.facts.simplify
    ends = (poly(0), simplify(before)), (simplify(after), simplify(axis.extent))
    if fill is not None:
        for start, stop in ends:
            moves.paste(code, space, target, axis, start, stop, fill)
        return
    # Both edges are read before either end is written, so that no barrier stands between the two.
    edges = []
    for (start, stop), nearest in zip(ends, (clip.start, clip.stop - 1), strict=True):
        with code.when(code.unless_empty(stop - start), share=0.5):
            edges.append(moves.operand(code, frame, space, target.fixed(axis, nearest)))
    with code.together():
        for (start, stop), edge in zip(ends, edges, strict=True):
            moves.paste(code, space, target, axis, start, stop, edge)
