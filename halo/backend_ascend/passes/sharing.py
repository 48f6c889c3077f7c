"""Computes once what several stages would each load or compute alike."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from functools import partial

from halo.backend_ascend.program import Block, Call, Local, Loop, Routine, Statement, Together
from halo.backend_ascend.program.effects import effects_of, shared_between_sides
from halo.backend_ascend.program.rewriting import rename
from halo.backend_ascend.program.traversal import instructions_in, statements_in, with_blocks
from halo.lang.indexing import Poly, leaves
from halo.lang.nodes import Node, Tensor, Variable, substitute

# Stand for the variables of an instruction's own loops, so that two such instructions can be equal.
_PLACEHOLDERS = tuple(Variable("own") for _ in range(16))
_IMMATERIAL = ("origin", "span", "known", "slots")


def share_results(routine: Routine) -> tuple[Routine, dict[Local, Local]]:
    """Drop an instruction if an earlier one in its block has left the same result in another buffer.

    Needs flat scopes. That buffer is then held longer, so it may not fit. Also returns, for each buffer
    that is dropped, the one that stands in for it.
    """
    writers = Counter(
        buffer for each in instructions_in(routine.vector) for buffer in effects_of(each).writes
    )
    foreign = shared_between_sides(routine)
    instead: dict[Local, Local] = {}

    def share(block: Block, own: frozenset[Tensor] | None) -> Block:
        known: dict[Hashable, Local] = {}
        readers: dict[object, list[Hashable]] = defaultdict(list)
        kept = []
        for statement in block:
            effects = effects_of(statement)
            for changed in (*effects.writes, *effects.assigns, *(foreign if effects.pinned else ())):
                for key in readers.pop(changed, ()):
                    known.pop(key, None)
            result = _sole_result(statement, writers)
            if result and (own is None or result in own):
                key = _key(statement, result, instead)
                if key in known and known[key].size >= result.size:
                    instead[result] = known[key]
                    continue
                known[key] = result
                for source in (*effects.reads, *effects.uses):
                    readers[instead.get(source, source)].append(key)  # type: ignore[call-overload]
            if not isinstance(statement, Together):
                inner = frozenset(statement.buffers if isinstance(statement, Loop) else ())
                statement = with_blocks(statement, partial(share, own=inner))
            kept.append(statement)
        return tuple(kept)

    shared = share(routine.vector, None)
    return dataclasses.replace(routine, vector=rename(shared, instead)) if instead else routine, instead


def _sole_result(statement: Statement, writers: Mapping[Tensor, int]) -> Local | None:
    """The buffer that `statement` fills from other things, if nothing else ever writes it."""
    effects = effects_of(statement)
    if (
        not isinstance(statement, Call | Together)
        or len(effects.writes) != 1
        or effects.writes & effects.reads
    ):
        return None
    (result,) = effects.writes
    alone = writers[result] == 1 and len(effects.defines) <= len(_PLACEHOLDERS)
    return result if alone and isinstance(result, Local) else None


def _key(statement: Statement, result: Local, instead: Mapping[Local, Local]) -> Hashable:
    defined = (getattr(each, "variable", None) for each in statements_in([statement]))
    own = dict(zip(dict.fromkeys(filter(None, defined)), _PLACEHOLDERS, strict=False))

    def key(thing: object) -> Hashable:
        if isinstance(thing, Poly):
            thing = thing.node
        if isinstance(thing, Node):
            return thing if leaves(thing).isdisjoint(own) else substitute([thing], own)[0]
        if isinstance(thing, Local):
            return None if thing is result else instead.get(thing, thing)
        if isinstance(thing, tuple):
            return tuple(map(key, thing))
        if isinstance(thing, Tensor) or not dataclasses.is_dataclass(thing):
            return thing
        names = (each.name for each in dataclasses.fields(thing) if each.name not in _IMMATERIAL)
        return type(thing).__name__, *(key(getattr(thing, name)) for name in names)

    return result.dtype, key(statement)
