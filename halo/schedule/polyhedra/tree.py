"""The tile program as an isl schedule tree: a statement for each tile, a band for each loop."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import islpy as isl

from halo.errors import UnsupportedError
from halo.lang.indexing import mentions
from halo.lang.nodes import Node, Variable
from halo.lang.text import describe
from halo.schedule.lowering.statements import limits_in
from halo.schedule.polyhedra.encoding import Encoder
from halo.schedule.polyhedra.solver import TooHard, limited
from halo.schedule.tiles import Allocate, Block, If, Parallel, Staging, Statement, Tile, TileProgram


def schedule_tree(program: TileProgram) -> str:
    """What is not affine, such as a loaded bound, is left unconstrained."""
    try:
        with limited() as context:
            context.set_max_operations(0)  # The work is linear in the program.
            builder = _Builder(context)
            launches = [
                builder.marked(builder.block(launch.body, (), (variant.condition,)), f"launch {launch.name}")
                for variant in program.variants
                for launch in variant.launches
            ]
            return str(builder.sequence(launches).get_root())
    except TooHard as error:
        raise UnsupportedError(
            "isl cannot express this schedule as a tree", "Use loops() to see it."
        ) from error


class _Builder:
    def __init__(self, context: isl.Context) -> None:
        self._context = context
        self._count = 0
        self._parameters: dict[Node, str] = {}

    def block(self, block: Block, loops: tuple[Variable, ...], conditions: tuple[Node, ...]) -> isl.Schedule:
        return self.sequence([self._statement(statement, loops, conditions) for statement in block])

    def sequence(self, parts: Sequence[isl.Schedule]) -> isl.Schedule:
        if len(parts) > 1:
            half = len(parts) // 2
            return self.sequence(parts[:half]).sequence(self.sequence(parts[half:]))
        return parts[0] if parts else isl.Schedule.from_domain(isl.UnionSet("{ }", self._context))

    def marked(self, tree: isl.Schedule, text: str) -> isl.Schedule:
        mark = isl.Id(re.sub(r"[^A-Za-z0-9_ ,.]", "_", text), context=self._context)
        return tree.get_root().child(0).insert_mark(mark).get_schedule()

    def _statement(
        self, statement: Statement, loops: tuple[Variable, ...], conditions: tuple[Node, ...]
    ) -> isl.Schedule:
        match statement:
            case If():
                return self.block(statement.body, loops, (*conditions, statement.condition))
            case Allocate():
                names = ", ".join(buffer.name for buffer in statement.buffers)
                return self.marked(self.block(statement.body, loops, conditions), f"allocate {names}")
            case Staging():
                return self.marked(
                    self.block(statement.body, loops, conditions),
                    f"{statement.source.name} in {statement.memory}",
                )
        kind = "parallel" if isinstance(statement, Parallel) else "for"
        if isinstance(statement, Tile):
            kind = f"{statement.stage} {statement.unit}"
        limits = limits_in(statement)
        own = [each.variable for each in limits if isinstance(each.variable, Variable)]
        conditions += tuple(each.condition for each in limits)
        inner = (*loops, *own)
        tree = (
            self._leaf(inner, conditions)
            if isinstance(statement, Tile)
            else self.block(statement.body, inner, conditions)
        )
        if own:
            tree = self._band(
                tree, range(len(loops), len(inner)), is_parallel=isinstance(statement, Parallel)
            )
        return self.marked(tree, f"{kind} {', '.join(variable.name for variable in own)}".strip())

    def _leaf(self, loops: Sequence[Variable], conditions: Iterable[Node]) -> isl.Schedule:
        encoder = Encoder(lambda _: ())
        for variable in loops:
            encoder.name(variable)
        for condition in conditions:
            encoder.require(condition)
        points = isl.Set(encoder.set_text(), self._context)
        for position, unknown in reversed(list(enumerate(encoder.names))[len(loops) :]):
            if unknown.args or mentions(unknown, loops):
                points = points.project_out(isl.dim_type.set, position, 1)
            else:
                name = self._parameters.setdefault(
                    unknown, f"p{len(self._parameters)}_{re.sub(r'[^A-Za-z0-9]', '', describe(unknown))}"
                )
                points = points.set_dim_name(isl.dim_type.set, position, name)
                points = points.move_dims(isl.dim_type.param, 0, isl.dim_type.set, position, 1)
        self._count += 1
        return isl.Schedule.from_domain(
            isl.UnionSet.from_set(points.coalesce().set_tuple_name(f"S{self._count - 1}"))
        )

    def _band(self, tree: isl.Schedule, positions: range, *, is_parallel: bool) -> isl.Schedule:
        statements = tree.get_domain().get_set_list()
        maps = []
        for points in (statements.get_at(n) for n in range(statements.n_set())):
            names = [f"x{n}" for n in range(points.dim(isl.dim_type.set))]
            maps.append(
                f"{points.get_tuple_name()}[{', '.join(names)}] -> [{', '.join(names[n] for n in positions)}]"
            )
        if not maps:
            return tree
        partial = isl.MultiUnionPwAff.from_union_map(
            isl.UnionMap(f"{{ {'; '.join(sorted(maps))} }}", self._context)
        )
        band = tree.get_root().child(0).insert_partial_schedule(partial)
        for member in range(len(positions) if is_parallel else 0):
            band = band.band_member_set_coincident(member, 1)
        return band.get_schedule()
