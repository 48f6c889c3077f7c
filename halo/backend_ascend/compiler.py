"""Compiles a tile program: selection and the passes for each distinct launch, and then printing."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from halo.backend_ascend import cube, host, vector
from halo.backend_ascend.fingerprints import fingerprint
from halo.backend_ascend.passes.order import Stages, lower
from halo.backend_ascend.printing.names import Names
from halo.backend_ascend.printing.source import print_source, print_statements
from halo.backend_ascend.program import Routine, Slow
from halo.backend_ascend.program.traversal import statements_in
from halo.backend_ascend.selection.strips import in_strips, operand_bytes
from halo.backend_ascend.selection.translation import blocks_of, translate
from halo.chips import Chip
from halo.errors import ArgumentError, CapacityError, suggest
from halo.lang.indexing import less, negate
from halo.progress import tracked
from halo.schedule import tiles
from halo.schedule.facts import Facts
from halo.schedule.lowering.statements import written_by

Select = Callable[[tiles.Launch, Chip, Facts], Iterable[Routine]]
_MOST_SQUEEZES = 3
_STRIPS = (2, 4, 8)


def selections(
    launch: tiles.Launch, chip: Chip, facts: Facts, may_cut: Container[str] | None = None
) -> Iterator[Routine]:
    """The instructions for `launch`, and then others that need less of UB, if there are any.

    With `may_cut`, Vector tiles are cut into strips only in a launch that has one of those stages.
    """

    def selected(block: tiles.Block) -> Routine:
        body = translate(block, vector.Selector(block, chip), facts)
        return Routine(launch.name, blocks_of(block, chip.vector_cores), vector=body)

    own = list(tiles.tiles_in(launch.body))
    if any(tile.unit == "cube" for tile in own):
        yield from (cube.select(launch, chip, facts, squeeze) for squeeze in range(_MOST_SQUEEZES + 1))
        return
    if (faster := vector.batched(launch.body, facts)) is not launch.body:
        yield selected(faster)
    yield selected(launch.body)
    is_allowed = may_cut is None or any(tile.stage in may_cut for tile in own)
    if is_allowed and operand_bytes(launch.body) <= chip.memories["UB"]:
        yield from (selected(in_strips(launch.body, count)) for count in _STRIPS)


def _first_that_fits(
    candidates: Iterable[Routine], chip: Chip, facts: Facts, until_planned: bool = False
) -> Stages:
    overflows = []
    for candidate in candidates:
        try:
            return lower(candidate, chip, _launched(candidate, facts), until_planned=until_planned)
        except CapacityError as error:
            overflows.append(error)
            if error.memory != "UB":
                break
    # A Vector launch is reported with the tiles that its schedule gave it.
    raise overflows[-1 if candidate.cube else 0]


@dataclass(frozen=True)
class Compiled:
    program: tiles.TileProgram
    source: str
    plans: tuple[host.Plan, ...]
    stages: dict[host.Entry, Stages]

    @property
    def entries(self) -> list[host.Entry]:
        return list(self.stages)

    @property
    def warnings(self) -> tuple[Slow, ...]:
        routines = (stages["selection"] for stages in self.stages.values())
        statements = (each for routine in routines for each in statements_in(routine.cube + routine.vector))
        return tuple(dict.fromkeys(each for each in statements if isinstance(each, Slow)))

    def lowering(self, name: str) -> str:
        """Every launch as it stands after the pass `name`."""
        texts = []
        for entry, stages in self.stages.items():
            if name not in stages:
                raise ArgumentError(f'There is no pass named "{name}"', suggest(name, stages))
            texts.append(print_statements(host.Entry.of(entry.stem, stages[name], entry.facts, self.program)))
        return "\n\n".join(texts)


def compile(program: tiles.TileProgram, chip: Chip, select: Select = selections) -> Compiled:
    """Raises `CapacityError` if a launch does not fit the chip's memories."""
    names = Names()
    stages: dict[host.Entry, Stages] = {}
    known: dict[Hashable, tuple[host.Entry | None, list[tiles.Buffer]]] = {}

    def compile_launch(launch: tiles.Launch, title: str, facts: Facts) -> host.Entry | None:
        lowered = _first_that_fits(select(launch, chip, facts), chip, facts)
        routine = lowered["subexpressions"]
        if not routine.vector and not routine.cube:
            return None
        entry = host.Entry.of(names.stem(title), routine, _launched(routine, facts), program)
        stages[entry] = lowered
        return entry

    plans = []
    for variant, facts in _variants(program):
        steps, titles = [], _titles(variant.launches, program.outputs)
        for launch, title in zip(tracked(variant.launches, "Compiling launches"), titles, strict=True):
            key, buffers = fingerprint(launch)
            if (key, facts) not in known:
                known[key, facts] = compile_launch(launch, title, facts), buffers
            entry, its_own = known[key, facts]
            if entry:
                instead = dict(zip(its_own, buffers, strict=True))
                steps.append(
                    host.Step(launch.name, entry, tuple(instead.get(each, each) for each in entry.buffers))
                )
        plans.append(host.Plan.of(variant.condition, steps))
    return Compiled(program, print_source(program, list(stages), plans, chip), tuple(plans), stages)


def fit(program: tiles.TileProgram, chip: Chip, select: Select = selections) -> None:
    """Raise what `compile` would for want of memory, in less time."""
    for variant, facts in _variants(program):
        for launch in variant.launches:
            _first_that_fits(select(launch, chip, facts), chip, facts, until_planned=True)


def _titles(launches: Sequence[tiles.Launch], outputs: Sequence[tiles.Buffer]) -> list[str]:
    """A launch is called after the first output that it completes, or else after its last stage."""
    titles = [launch.name for launch in launches]
    last_writers = {buffer: n for n, launch in enumerate(launches) for buffer in written_by(*launch.body)}
    for output in reversed(outputs):
        if output in last_writers and output.name not in titles:
            titles[last_writers[output]] = output.name
    return titles


def _launched(routine: Routine, facts: Facts) -> Facts:
    """Nothing is launched with no blocks."""
    return facts.assuming(less(0, routine.blocks))


def _variants(program: tiles.TileProgram) -> Iterator[tuple[tiles.Variant, Facts]]:
    facts = Facts()
    for variant in program.variants:
        yield variant, facts.assuming(variant.condition)
        facts = facts.assuming(negate(variant.condition))
