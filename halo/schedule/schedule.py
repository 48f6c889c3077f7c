"""`Schedule`: the directives for one algorithm."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from halo.errors import AlgorithmError, Location, ScheduleError, suggest, user_location
from halo.lang.expr import as_node
from halo.lang.func import Func
from halo.lang.indexing import TRUE, all_of, leaves, negate
from halo.lang.nodes import Node
from halo.lang.pipeline import Pipeline
from halo.schedule import size_conditions, storage, tile_spec
from halo.schedule.algorithm.graph import quoted
from halo.schedule.algorithm.normalize import normalize
from halo.schedule.directives.placement import check_team
from halo.schedule.facts import Facts
from halo.schedule.listing import loops_text
from halo.schedule.log import Directive
from halo.schedule.lowering.lower import check_shared_loops, lower
from halo.schedule.plan import Plan
from halo.schedule.polyhedra.tree import schedule_tree
from halo.schedule.stage import Stage, StageLike
from halo.schedule.tiles import TileProgram

MOST_VARIANTS = 64


class Schedule:
    """In what order, where and on which unit the stages of `outputs` are computed.

    `s[f]` is the stage of `f`, and takes the directives. `str(s)` is Python that gives them all again.
    """

    def __init__(self, outputs: Func | Sequence[Func]) -> None:
        pipeline = Pipeline.of(outputs)
        self._blank = self._plan = Plan(normalize(pipeline))
        self._definitions = [len(func.definitions) for func in pipeline.funcs]
        self._log: tuple[Directive, ...] = ()
        self._inherited = 0  # Of a variant as its parent lists it: how much of the log came from there.
        self._variants: tuple[tuple[Node, Schedule], ...] = ()
        self._replaying: Directive | None = None

    def __getitem__(self, f: StageLike) -> Stage:
        return Stage(self, self._find(f))

    @property
    def stages(self) -> tuple[Stage, ...]:
        """Producers before their readers."""
        return tuple(Stage(self, label) for label in self._plan.graph.stages)

    def specialize(self, condition: Any) -> Schedule:
        """Returns a schedule for the sizes that meet `condition`, which starts with the directives so far.

        `condition` is like `T < 16`, or that as text. The first match wins; this schedule serves the rest.
        """
        node, text = self._size_condition(condition)
        if len(self._variants) >= MOST_VARIANTS:
            raise ScheduleError(
                f"A schedule can be specialised at most {MOST_VARIANTS} times", location=self._location()
            )
        variant = self._fork()
        variant._variants, variant._log = (), _handed_down(self._log)
        self._variants += ((node, variant),)
        self._accept(self._plan, Directive(None, "specialize", (text,), location=self._location()))
        return variant

    def manual(self) -> Self:
        """Tells the scheduler to add nothing: what is left open is at the root, serial and scalar."""
        self._accept(self._plan, Directive(None, "manual", location=self._location()))
        return self

    def tile_spec(self, text: str) -> Self:
        """Gives the directives that a tile specification, such as `S_0: 32@UB, 256@UB`, stands for."""
        trial = self._fork()
        tile_spec.apply(trial, text)
        self._plan, self._log = trial._plan, trial._log
        return self

    def loops(self) -> str:
        """The loop nest, as text. What is left open is shown at the root, serial and scalar."""
        return loops_text(self._lower())

    def tree(self) -> str:
        """The isl schedule tree of each launch, as text that `islpy.Schedule` reads."""
        return schedule_tree(self._lower())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Stores the directives as JSON."""
        storage.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], outputs: Func | Sequence[Func]) -> Schedule:
        """The schedule that `save` stored for the algorithm of `outputs`."""
        return storage.load(cls(outputs), path)

    def __str__(self) -> str:
        return "\n".join(self._lines("s"))

    def __repr__(self) -> str:
        names = ", ".join(quoted(tensor.name) for tensor in self._pipeline.outputs)
        return f"<Schedule of {names}: {len(self._plan.graph.stages)} stages, {len(self._log)} directives>"

    @property
    def _pipeline(self) -> Pipeline:
        return self._plan.graph.pipeline

    @property
    def _is_manual(self) -> bool:
        return any(each.name == "manual" for each in self._log)

    def _check_belongs_to(self, pipeline: Pipeline) -> None:
        if set(pipeline.outputs) != set(self._pipeline.outputs):
            names = [", ".join(f'"{t.name}"' for t in each.outputs) for each in (self._pipeline, pipeline)]
            raise ScheduleError(
                f"This schedule was made for the Funcs {names[0]}, which are not these {names[1]}",
                "Make it with halo.Schedule(outputs), from the very Funcs that are built.",
            )
        if self._definitions != [len(func.definitions) for func in self._pipeline.funcs]:
            raise ScheduleError(
                "A Func was updated after its schedule was made", "Finish the algorithm first."
            )

    def _find(self, given: StageLike) -> str:
        graph = self._plan.graph
        name = given.name if isinstance(given, Stage) else given
        tensor = getattr(given, "_tensor", None)
        if tensor in graph.producer_of:
            name = self._blank.graph.producer_of.get(tensor, graph.producer_of[tensor]).label
        if isinstance(name, str) and name in graph.producers:
            return graph.producers[name].stages[0].label
        if isinstance(name, str) and name in graph.stages:
            return name
        label = str(getattr(given, "name", given))
        if label in graph.inputs:
            hint = 'It is an input, so it has no loops. To copy it on chip, use s[f].stage(x, "UB", at=loop).'
        elif tensor is not None:
            hint = "The outputs do not depend on this Func."
        else:
            hint = suggest(label, graph.stages)
        raise ScheduleError(f'The schedule has no stage "{label}"', hint, location=self._location())

    def _location(self) -> Location | None:
        return (self._replaying and self._replaying.location) or user_location()

    def _accept(self, plan: Plan, directive: Directive) -> None:
        self._plan, self._log = plan, (*self._log, directive)

    def _check_shared_loops(self, plan: Plan, label: str) -> None:
        if plan.partners and len(plan.team(label)) > 1:
            check_team(plan, label)
            check_shared_loops(plan, label, self._location())

    def _size_condition(self, given: Any) -> tuple[Node, str]:
        try:
            text = size_conditions.to_text(
                size_conditions.from_text(given) if isinstance(given, str) else as_node(given)
            )
            node = size_conditions.from_text(text)
        except (ValueError, AlgorithmError):
            raise ScheduleError(
                f"specialize cannot use {given!r:.80} as its condition",
                "It compares sizes and integers, as in T < 16 or (M * N >= 4096) & (N <= 64).",
                location=self._location(),
            ) from None
        if isinstance(given, bool):
            raise ScheduleError(
                f"specialize is given {given}, which is no condition on sizes",
                'Python decides T == 1 at once. Write it as text, "T == 1", or as sympy.Eq(T, 1).',
                location=self._location(),
            )
        names = [size.name for size in self._pipeline.sizes]
        for stray in sorted(
            getattr(leaf, "name", "") for leaf in leaves(node).difference(self._pipeline.sizes)
        ):
            raise ScheduleError(
                f'The algorithm has no size "{stray}"', suggest(stray, names), location=self._location()
            )
        return node, text

    def _fork(self) -> Self:
        """A copy that later directives to either do not reach."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, _replaying=None)
        copy._variants = tuple((condition, variant._fork()) for condition, variant in self._variants)
        return copy

    def _blank_copy(self) -> Self:
        blank = self._fork()
        blank._plan, blank._log, blank._variants = self._blank, (), ()
        return blank

    def _own_log(self) -> Iterator[tuple[Directive, Schedule | None]]:
        """The directives, each `specialize` with a schedule that lists only those that it adds."""
        variants = (variant for _, variant in self._variants)
        for position, directive in enumerate(self._log[self._inherited :], self._inherited):
            variant = next(variants)._fork() if directive.name == "specialize" else None
            if variant:
                variant._inherited = len(_handed_down(self._log[:position]))
            yield directive, variant

    def _replay(self, directive: Directive) -> Any:
        self._replaying = directive
        try:
            receiver = self if directive.stage is None else self[directive.stage]
            return getattr(receiver, directive.name)(*directive.args, **directive.options)
        finally:
            self._replaying = None

    def _edited(self, edit: Callable[[Directive], Directive]) -> Schedule:
        """The schedule that the directives give after `edit`."""
        blank = self._blank_copy()
        self._replay_into(blank, edit)
        return blank

    def _replay_into(self, target: Schedule, edit: Callable[[Directive], Directive]) -> None:
        for directive, variant in self._own_log():
            result = target._replay(edit(directive))
            if variant:
                variant._replay_into(result, edit)

    def _lines(self, receiver: str) -> Iterator[str]:
        count = 0
        for directive, variant in self._own_log():
            if variant:
                count += 1
                name = f"{receiver}{count}" if receiver == "s" else f"{receiver}_{count}"
                yield f"{name} = {receiver}.{directive.call}"
                yield from variant._lines(name)
            elif directive.stage is None:
                yield f"{receiver}.{directive.call}"
            else:
                yield f"{receiver}{self._plan.graph.stages[directive.stage].spelling[1:]}.{directive.call}"

    def _cases(
        self, condition: Node = TRUE, facts: Facts | None = None
    ) -> Iterator[tuple[Node, Facts, Schedule]]:
        """Each variant in the order tried, with its condition and what is known when it runs."""
        facts = facts or Facts()
        for own, variant in self._variants:
            yield from variant._cases(all_of([condition, own]), facts.assuming(own))
            facts = facts.assuming(negate(own))
        yield condition, facts, self

    def _lower(self, pipeline: Pipeline | None = None) -> TileProgram:
        cases = list(self._cases())
        reachable = [case for case in cases if case[1].is_possible] or cases[-1:]
        variants = [(condition, facts, each._plan) for condition, facts, each in reachable]
        variants[-1] = (TRUE, *variants[-1][1:])
        return lower(pipeline or self._pipeline, variants)


def _handed_down(log: Sequence[Directive]) -> tuple[Directive, ...]:
    """What a variant starts with, if it is made after `log`."""
    return tuple(each for each in log if each.name != "specialize")
