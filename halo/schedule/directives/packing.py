"""Has a stage read a copy of a tensor in another layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from halo.lang.indexing import (
    TRUE,
    all_of,
    ceildiv,
    index,
    less,
    poly,
)
from halo.lang.nodes import Node, Op, Read, Tensor, Variable, rewrite
from halo.lang.operations import cast
from halo.schedule.algorithm.graph import unique
from halo.schedule.algorithm.normalize import plain_stage
from halo.schedule.algorithm.stages import Producer
from halo.schedule.directives.refusal import Refusal, integer, positive
from halo.schedule.facts import Facts
from halo.schedule.plan import Plan


def pack(plan: Plan, label: str, source: Tensor, layout: Sequence[object]) -> tuple[Plan, Producer]:
    """The stage reads a copy of `source` whose axes are those that `layout` lists."""
    graph, stage = plan.graph, plan.graph.stages[label]
    if source not in stage.sources or source in stage.targets or graph.producers[stage.producer].is_pinned:
        raise Refusal(f'does not apply: "{label}" does not read "{source.name}" from another stage')
    if source.shape is None:
        raise Refusal(f'needs to know where "{source.name}" ends', "Give the Func a shape.")
    axes, blocks = _parsed(layout, len(source.shape))
    variables = tuple(Variable(f"axis{axis}{'_block' if is_block else ''}") for axis, is_block in axes)
    shape, original = [], [poly(0)] * len(source.shape)
    for variable, (axis, is_block) in zip(variables, axes, strict=True):
        extent = (
            ceildiv(source.shape[axis], blocks[axis])
            if is_block
            else poly(blocks.get(axis, source.shape[axis]))
        )
        shape.append(extent.node)
        original[axis] += poly(variable) * (blocks[axis] if is_block else 1)
    facts = Facts()
    for variable, length in zip(variables, shape, strict=True):
        facts = facts.within(variable, 0, length)
    inside = all_of(facts.reduced(less(original[axis], source.shape[axis])) for axis in blocks)
    value: Node = Read(source, map(index, original))
    if inside is not TRUE:
        value = Op("where", (inside, value, cast(0, source.dtype)), source.dtype)
    name = unique(f"{source.name}.packed", graph.labels)
    packed = Tensor(f"{source.name}_packed", tuple(shape), source.dtype)
    copy = plain_stage(name, (packed,), variables, (value,))
    copy = replace(copy, formula=f"{source.name} in another layout", location=stage.location)

    def rule(node: Node) -> Node:
        if not isinstance(node, Read) or node.source is not source:
            return node
        positions = [(poly(node.args[axis]), blocks.get(axis), is_block) for axis, is_block in axes]
        return Read(
            packed,
            [
                index(each if not size else each // size if is_block else each % size)
                for each, size, is_block in positions
            ],
        )

    producer = Producer(name, (packed,), (copy,))
    changed = stage.mapped(lambda roots: rewrite(roots, rule))
    return replace(plan, graph=graph.edited([changed], [producer], before=stage.producer)), producer


def _parsed(layout: Sequence[object], rank: int) -> tuple[list[tuple[int, bool]], dict[int, int]]:
    """Each new axis as (old axis, whether it counts blocks), and the block sizes."""
    axes, blocks = [], {}
    for item in layout:
        if isinstance(item, list | tuple) and len(item) == 2:
            axes.append((integer(item[0], "an axis"), True))
            blocks[axes[-1][0]] = positive(item[1], "a block size")
        else:
            axes.append((integer(item, "an axis"), False))
    if sorted(axes) != sorted(
        [*((axis, False) for axis in range(rank)), *((axis, True) for axis in blocks if 0 <= axis < rank)]
    ):
        raise Refusal(
            f"needs each axis from 0 to {rank - 1} once",
            "(axis, size) stands for an axis's blocks, and the bare axis then counts within a block.",
        )
    return axes, blocks
