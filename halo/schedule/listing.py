"""The tile program as text, for `Schedule.loops`."""

from __future__ import annotations

from collections.abc import Iterator

from halo.lang.indexing import TRUE, constant
from halo.lang.text import describe, describe_shape
from halo.schedule.tiles import Allocate, Block, If, Loop, Parallel, Staging, Statement, Tile, TileProgram

_COMBINED = {"sum": "+=", "prod": "*="}


def loops_text(program: TileProgram) -> str:
    lines: list[str] = []
    for variant in program.variants:
        launches = [
            line for each in variant.launches for line in (f"launch {each.name}:", *_indented(each.body))
        ]
        if len(program.variants) > 1:
            lines.append(
                "otherwise:" if variant.condition is TRUE else f"when {describe(variant.condition)}:"
            )
        lines += ["  " * (len(program.variants) > 1) + line for line in launches]
    return "\n".join(lines)


def _indented(block: Block) -> Iterator[str]:
    return ("  " + line for statement in block for line in _lines(statement))


def _lines(statement: Statement) -> Iterator[str]:
    match statement:
        case Tile():
            yield from _tile(statement)
            return
        case Allocate():
            yield from (
                f"allocate {each.name}: {each.dtype}{describe_shape(each.shape)}"
                for each in statement.buffers
            )
            yield from (line for inner in statement.body for line in _lines(inner))
            return
        case Staging():
            yield f"copy {statement.source.name} to {statement.memory}"
            yield from (line for inner in statement.body for line in _lines(inner))
            return
        case If():
            yield f"if {describe(statement.condition)}:"
        case Parallel():
            pairs = zip(statement.variables, statement.extents, strict=True)
            ranges = ", ".join(f"{variable.name} in range({describe(extent)})" for variable, extent in pairs)
            yield f"parallel for {ranges}:{_buffers(statement.depth)}"
        case Loop():
            start = "" if constant(statement.start) == 0 else f"{describe(statement.start)}, "
            kind = "unrolled for" if statement.unroll else "staggered for" if statement.staggered else "for"
            values = f"range({start}{describe(statement.stop)})"
            yield f"{kind} {statement.variable.name} in {values}:{_buffers(statement.depth)}"
    yield from _indented(statement.body)


def _buffers(depth: int) -> str:
    return f"  # {depth} buffers" if depth > 1 else ""


def _tile(tile: Tile) -> Iterator[str]:
    targets, values = (", ".join(map(describe, each)) for each in (tile.targets, tile.values))
    assignment = f"{targets} = {values}"
    if tile.combiner:
        kind = tile.combiner.kind.replace("custom", "reduce")
        assignment = (
            f"{targets} = {kind}({values})"
            if tile.fresh
            else f"{targets} {_COMBINED.get(kind, kind + '=')} {values}"
        )
    if tile.axes:
        ranges = ", ".join(f"{axis.variable.name} in range({describe(axis.extent)})" for axis in tile.axes)
        yield f"{'cube' if tile.unit == 'cube' else 'vector'} for {ranges}:"
    yield "  " * bool(tile.axes) + assignment
