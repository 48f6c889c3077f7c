"""Rewrites the serial loops of a launch so that their iterations do less, and wait less for each other."""

from __future__ import annotations

import operator
from dataclasses import replace

from halo.backend_ascend.vector.loops.carrying import with_rows_carried
from halo.backend_ascend.vector.loops.recurrences import with_terms_ahead
from halo.backend_ascend.vector.loops.sieves import sifted
from halo.lang.indexing import negate
from halo.schedule.facts import Facts
from halo.schedule.tiles import Block, If, Loop, Statement, Tile

_REWRITES = (sifted, with_terms_ahead, with_rows_carried)


def batched(block: Block, facts: Facts) -> Block:
    """The same results, from more of UB. `block` itself if there is nothing to move."""
    changed = tuple(each for statement in block for each in _batched(statement, facts))
    return block if len(changed) == len(block) and all(map(operator.is_, changed, block)) else changed


def _batched(statement: Statement, facts: Facts) -> Block:
    if isinstance(statement, Tile):
        return (statement,)
    body = batched(statement.body, facts.inside(statement))
    statement = statement if body is statement.body else replace(statement, body=body)
    if isinstance(statement, If):
        otherwise = batched(statement.otherwise, facts.assuming(negate(statement.condition)))
        return (statement if otherwise is statement.otherwise else replace(statement, otherwise=otherwise),)
    if isinstance(statement, Loop) and statement.body:
        return next(filter(None, (rewrite(statement, facts) for rewrite in _REWRITES)), (statement,))
    return (statement,)
