"""`s[f]`: the directives of one stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from halo.errors import Location, ScheduleError, suggest
from halo.lang.func import Func
from halo.lang.nodes import Tensor, Variable
from halo.schedule.algorithm import stages
from halo.schedule.directives import legality, loops, merging, packing, placement, rewrites
from halo.schedule.directives.refusal import Refusal, integer, positive
from halo.schedule.directives.rfactor import rfactor
from halo.schedule.log import Directive
from halo.schedule.nest import Nest
from halo.schedule.plan import Plan, Site

if TYPE_CHECKING:
    from halo.schedule.schedule import Schedule

MOST_BUFFERS = 16
PROVISIONAL_FACTOR = 16  # Stands in for a factor of None until the scheduler has chosen.

LoopLike = Any  # A Var, an RVar, a Loop or a name.
StageLike = Any  # A Func, a Stage or a name.
Factor = int | Sequence[int] | None


@dataclass(frozen=True)
class Loop:
    """A loop that a directive made. It stands for the loop of this name in any stage."""

    name: str


@dataclass
class _Draft:
    """A directive that is being given, and the plan that it leads to."""

    plan: Plan
    args: list[Any]
    options: dict[str, Any]
    location: Location | None


class Stage:
    """One definition of a `Func` in a schedule. A refused directive leaves the schedule as it was."""

    def __init__(self, schedule: Schedule, label: str) -> None:
        self._schedule, self._label = schedule, label

    @property
    def name(self) -> str:
        return self._label

    @property
    def loops(self) -> tuple[Loop, ...]:
        """The loops as they now stand, outermost first."""
        return self._handles(self._nest.loops)

    def update(self, n: int = 0) -> Stage:
        """The stage of the Func's n-th update, from 0."""
        label = self._producer.label
        producer = self._schedule._blank.graph.producers.get(label, self._producer)  # Merging drops some.
        updates = producer.stages[producer.stages[0].label == label :]
        return self._numbered("update", [each.label for each in updates], n)

    def reduction(self, n: int = 0) -> Stage:
        """The stage of this definition's n-th reduction: inner before outer, then left to right."""
        stage = self._stage
        return self._numbered("reduction", stage.reductions or [self._label] * bool(stage.reduction), n)

    def split(self, v: LoopLike, factor: Factor) -> tuple[Loop, Loop]:
        """`for v` becomes `for outer: for inner in range(factor)`, with an exact tail."""
        with self._giving("split", v, factor) as draft:
            self._reshape(draft, loops.split(self._nest, self._loop(draft, 0), self._factor(draft, 1)))
        outer, inner = self._handles(self._nest.steps[-1].made)
        return outer, inner

    def tile(self, u: LoopLike, v: LoopLike, fu: Factor, fv: Factor) -> tuple[Loop, Loop, Loop, Loop]:
        """Splits `u` and `v`, and puts both outer loops outside both inner ones."""
        with self._giving("tile", u, v, fu, fv) as draft:
            first, second = self._loop(draft, 0), self._loop(draft, 1)
            self._reshape(
                draft, loops.tile(self._nest, first, second, [self._factor(draft, n) for n in (2, 3)])
            )
        uo, vo, ui, vi = self._handles(loops.tile_loops(self._nest))
        return uo, vo, ui, vi

    def fuse(self, outer: LoopLike, inner: LoopLike) -> Loop:
        """`for outer: for inner` becomes one loop over the pairs."""
        with self._giving("fuse", outer, inner) as draft:
            self._reshape(draft, loops.fuse(self._nest, *self._loops(draft)))
        return self._handles(self._nest.steps[-1].made)[0]

    def reorder(self, *order: LoopLike) -> Self:
        """Puts these loops in this order, outermost first. The others stay where they are."""
        with self._giving("reorder", *_listed(order)) as draft:
            self._reshape(draft, loops.reorder(self._nest, self._loops(draft)))
        return self

    def skew(self, outer: LoopLike, inner: LoopLike, factor: int) -> Loop:
        """`inner` becomes a loop over `inner + factor * outer`."""
        with self._giving("skew", outer, inner, factor) as draft:
            first, second = self._loop(draft, 0), self._loop(draft, 1)
            draft.args[2] = integer(factor, "a factor")
            self._reshape(draft, loops.skew(self._nest, first, second, draft.args[2]))
        return self._handles(self._nest.steps[-1].made)[0]

    def unroll(self, v: LoopLike) -> Self:
        """Writes the body out once for each iteration. The loop needs a constant upper bound."""
        with self._giving("unroll", v) as draft:
            self._reshape(draft, loops.unroll(self._nest, self._loop(draft, 0)), "unroll")
        return self

    def stagger(self, v: LoopLike) -> Self:
        """Starts this loop of a tensorized sum at another iteration on each core, which wraps around.

        Cores that share an operand then do not ask L2 for the same bytes at once. The order of the sum,
        and so its rounding, comes to depend on the core.
        """
        with self._giving("stagger", v) as draft:
            self._reshape(draft, loops.stagger(self._nest, self._loop(draft, 0)))
        return self

    def parallel(self, *outermost: LoopLike, cores: int | None = None) -> Self:
        """Deals the iterations of these outermost loops out to the cores, or to at most `cores` of them."""
        with self._giving("parallel", *_listed(outermost)) as draft:
            chosen = self._loops(draft)
            if cores is not None:
                draft.options["cores"] = cores  # As a refusal prints it.
                draft.options["cores"] = positive(cores, "a number of cores")
            self._reshape(draft, loops.parallel(self._nest, chosen, draft.options.get("cores")))
        return self

    def vectorize(self, *innermost: LoopLike) -> Self:
        """Makes these innermost loops Vector instructions. Each needs a constant upper bound."""
        return self._run_on("vectorize", "vector", innermost)

    def tensorize(self, *innermost: LoopLike) -> Self:
        """Makes these innermost loops Cube instructions. Each needs a constant upper bound."""
        return self._run_on("tensorize", "cube", innermost)

    def double_buffer(self, v: LoopLike, depth: int = 2) -> Self:
        """Overlaps the copies and the computing of `depth` successive iterations of `v`."""
        with self._giving("double_buffer", v, *_unless(depth, 2)) as draft:
            loop, count = self._loop(draft, 0), positive(depth, "a depth", MOST_BUFFERS)
            draft.args[1:] = _unless(count, 2)
            self._reshape(draft, loops.double_buffer(self._nest, loop, count))
        return self

    def inline(self) -> Self:
        """Computes the Func anew wherever it is read, with its rounding."""
        with self._giving("inline") as draft:
            draft.plan = placement.inline(draft.plan, self._producer, draft.location)
        return self

    def compute_root(self) -> Self:
        """Computes all of the Func into global memory, in a launch ahead of its readers."""
        with self._giving("compute_root") as draft:
            draft.plan = placement.compute_root(draft.plan, self._producer, draft.location)
        return self

    def compute_at(self, g: StageLike, v: LoopLike) -> Self:
        """In each iteration of the loop `v` of `g`, computes on chip just what that iteration reads."""
        with self._giving("compute_at", g, v) as draft:
            draft.plan = placement.compute_at(draft.plan, self._producer, self._sites(draft), draft.location)
        return self

    def store_at(self, g: StageLike, v: LoopLike) -> Self:
        """Keeps the Func's storage at a loop further out, so that iterations compute only what is new."""
        with self._giving("store_at", g, v) as draft:
            draft.plan = placement.store_at(draft.plan, self._producer, self._sites(draft), draft.location)
        return self

    def store_root(self) -> Self:
        """Has each tile that a later `compute_at` gives the Func written to global memory too.

        Later launches can then read it, as they can an output.
        """
        with self._giving("store_root") as draft:
            draft.plan = placement.store_root(draft.plan, self._producer)
        return self

    def compute_with(self, g: StageLike, v: LoopLike, shift: int = 0) -> Self:
        """Shares the loops of `g` down to `v`, and runs `shift` iterations of `v` behind it."""
        with self._giving("compute_with", g, v, *_unless(shift, 0)) as draft:
            site, lag = self._sites(draft)[0], integer(shift, "a shift")
            draft.args[2:] = _unless(lag, 0)
            draft.plan = placement.compute_with(draft.plan, self._label, site, lag, draft.location)
        return self

    def stage(self, x: Any, memory: str, at: LoopLike | None = None) -> Self:
        """Copies what one iteration of `at` reads of `x` into `memory`; without `at`, once on each core."""
        with self._giving("stage", x, memory) as draft:
            source, loop = self._tensor(draft, 0), None
            if at is not None:
                draft.options["at"] = _name(at)
                loop = _find_loop(self._nest, at, self._label)
                draft.options["at"] = self._nest.names[loop]
            draft.plan = placement.stage(draft.plan, self._label, source, memory, loop, draft.location)
        return self

    def rfactor(self, r: LoopLike) -> Func:
        """Returns a Func of partial results, one for each `r`. This stage then only combines them."""
        with self._giving("rfactor", r) as draft:
            draft.plan, partial = rfactor(draft.plan, self._label, self._loop(draft, 0))
        return Func._wrap(partial.tensors[0])

    def partition(self, ways: int) -> Loop:
        """Returns a new outermost loop that shares a scatter's elements out, and so may be parallel.

        Each of its iterations goes through all the indices, and makes only the updates that are its own.
        """
        with self._giving("partition", ways) as draft:
            draft.args[0] = positive(ways, "a number of parts")
            draft.plan, owner = rewrites.partition(draft.plan, self._label, draft.args[0])
        return self._handles([owner])[0]

    def atomic(self) -> Self:
        """Lets the loops of `f[ids[r]] += e` be parallel: the copies to global memory do the adding.

        The chip does not fix the order among cores, so a float sum may round differently from run to run.
        """
        with self._giving("atomic") as draft:
            draft.plan = legality.with_nest(rewrites.atomic(draft.plan, self._label), self._label, self._nest)
        return self

    def merge(self) -> Self:
        """Makes this update do the following ones too, where together they fill a range of one axis.

        `f[2 * r] = a[r]` and `f[2 * r + 1] = b[r]` become one loop that writes neighbouring elements.
        """
        with self._giving("merge") as draft:
            draft.plan, gone = merging.merge(draft.plan, self._label)
            if any(each.stage in gone for each in self._schedule._log):
                raise Refusal("must come before the directives of the updates that it takes over")
        return self

    def detach(self) -> Stage:
        """Makes the stage's one reduction a stage of its own, over just the variables that it depends on."""
        with self._giving("detach") as draft:
            draft.plan, producer = rewrites.detach(draft.plan, self._label)
        return Stage(self._schedule, producer.label)

    def write_back(self) -> Stage:
        """Returns a new stage that copies the Func to its place, so that all its updates can be on chip."""
        with self._giving("write_back") as draft:
            draft.plan, producer = rewrites.write_back(draft.plan, self._producer)
        return Stage(self._schedule, producer.label)

    def pack(self, x: Any, layout: Sequence[int | Sequence[int]]) -> Func:
        """Returns a copy of `x` in another layout, which this stage reads in its place.

        `layout` lists the old axes in their new order. `(axis, n)` counts that axis's blocks of `n`, and
        the bare axis then counts within a block: NCHW to NC1HWC0 is `[0, (1, 16), 2, 3, 1]`.
        """
        with self._giving("pack", x, layout) as draft:
            if not isinstance(layout, list | tuple):
                raise Refusal("needs a list of axes")
            draft.plan, producer = packing.pack(draft.plan, self._label, self._tensor(draft, 0), layout)
            draft.args[1] = [
                [int(n) for n in each] if isinstance(each, Sequence) else int(each) for each in layout
            ]
        return Func._wrap(producer.tensors[0])

    def __repr__(self) -> str:
        return f"<Stage {self._stage.spelling}: loops {self._nest.listed()}>"

    @property
    def _stage(self) -> stages.Stage:
        if stage := self._schedule._plan.graph.stages.get(self._label):
            return stage
        raise ScheduleError(f'"{self._label}" has been merged into an earlier update', "Schedule that one.")

    @property
    def _producer(self) -> stages.Producer:
        return self._schedule._plan.graph.producers[self._stage.producer]

    @property
    def _nest(self) -> Nest:
        return self._schedule._plan.nest(self._stage.label)

    @contextmanager
    def _giving(self, name: str, *args: Any) -> Iterator[_Draft]:
        schedule = self._schedule
        spelling = self._stage.spelling
        draft = _Draft(schedule._plan, list(args), {}, schedule._location())
        try:
            yield draft
            schedule._check_shared_loops(draft.plan, self._label)
        except Refusal as refusal:
            call = Directive(self._label, name, tuple(map(_name, draft.args)), draft.options).call
            headline = f"{spelling}.{call} {refusal.verdict}"
            raise ScheduleError(headline, *refusal.details, location=draft.location) from None
        schedule._accept(
            draft.plan, Directive(self._label, name, tuple(draft.args), draft.options, draft.location)
        )

    def _reshape(self, draft: _Draft, nest: Nest, blamed: str = "reorder") -> None:
        """`blamed` is the directive at whose line a fault that only lowering finds is reported."""
        if blamed != "reorder" or nest.loops != self._nest.loops:
            nest = replace(nest, locations={**nest.locations, blamed: draft.location})
        draft.plan = legality.with_nest(draft.plan, self._label, nest)

    def _run_on(self, name: str, unit: Literal["vector", "cube"], innermost: Sequence[LoopLike]) -> Self:
        with self._giving(name, *_listed(innermost)) as draft:
            self._reshape(draft, loops.run_on(self._nest, self._loops(draft), unit), name)
        return self

    def _numbered(self, kind: str, labels: Sequence[str], n: object) -> Stage:
        if not isinstance(n, int) or not 0 <= n < len(labels):
            raise ScheduleError(
                f"{self._stage.spelling} has no {kind} {n!r}",
                f"It has {len(labels)}, numbered from 0." if labels else "It has none.",
            )
        return Stage(self._schedule, labels[n])

    def _handles(self, variables: Sequence[Variable]) -> tuple[Loop, ...]:
        return tuple(Loop(self._nest.names[variable]) for variable in variables)

    def _loop(self, draft: _Draft, position: int) -> Variable:
        loop = _find_loop(self._nest, draft.args[position], self._label)
        draft.args[position] = self._nest.names[loop]
        return loop

    def _loops(self, draft: _Draft) -> list[Variable]:
        return [self._loop(draft, position) for position in range(len(draft.args))]

    def _factor(self, draft: _Draft, position: int) -> int:
        given = draft.args[position]
        if given is None:
            return PROVISIONAL_FACTOR
        if not isinstance(given, list | tuple | range):
            draft.args[position] = positive(given, "a factor")
            return int(draft.args[position])
        if not given:
            raise Refusal("is given no factor to choose from")
        draft.args[position] = [positive(each, "a factor") for each in given]
        return int(draft.args[position][0])

    def _sites(self, draft: _Draft) -> list[Site]:
        """The loop that the first two arguments name, in each definition that has it if they name a Func."""
        plan, host = draft.plan, self._schedule._find(draft.args[0])
        producer = plan.graph.producers[plan.graph.stages[host].producer]
        labels = [each.label for each in producer.stages] if host == producer.label else [host]
        given, draft.args[0] = draft.args[1], host
        nests = {label: plan.nest(label) for label in labels}
        first = next((label for label, nest in nests.items() if nest.named(_loop_name(nest, given))), host)
        name = draft.args[1] = nests[first].names[_find_loop(nests[first], given, first)]
        return [Site(label, loop) for label, nest in nests.items() if (loop := nest.named(name))]

    def _tensor(self, draft: _Draft, position: int) -> Tensor:
        graph, given = draft.plan.graph, draft.args[position]
        known = {**graph.inputs, **{label: each.tensors[0] for label, each in graph.producers.items()}}
        for label, tensor in known.items():
            if tensor is getattr(given, "_tensor", None) or (
                isinstance(given, str | Stage) and label == _name(given)
            ):
                draft.args[position] = label
                return tensor
        raise Refusal("names no tensor of this algorithm", suggest(str(_name(given)), known))


def _unless(given: object, default: int) -> list[Any]:
    """An optional argument, as it is printed."""
    return [] if isinstance(given, int) and given == default else [given]


def _listed(given: Sequence[LoopLike]) -> Sequence[LoopLike]:
    return given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given


def _name(given: Any) -> Any:
    name = getattr(given, "name", given)
    return name if name is None or isinstance(name, str | int | float | list | tuple) else str(name)


def _loop_name(nest: Nest, given: LoopLike) -> Any:
    return nest.name_of(getattr(given, "_node", None)) or _name(given)


def _find_loop(nest: Nest, given: LoopLike, stage: str) -> Variable:
    name = _loop_name(nest, given)
    if loop := nest.named(name):
        return loop
    if name in nest.names.values():
        raise Refusal(
            f'names a loop that "{stage}" no longer has',
            f'"{name}" was split, fused, skewed or factored out. The loops are now {nest.listed()}.',
        )
    raise Refusal(
        f'names a loop that "{stage}" does not have',
        suggest(str(name), map(nest.names.__getitem__, nest.loops)),
    )
