"""Random directive sequences. Most follow the loops well enough to be legal; a few are drawn blindly."""

import math
import re
from dataclasses import replace

from tests.fuzz.blind import blind_directives
from tests.fuzz.case import Case
from tests.fuzz.draft import Loop, Stage
from tests.fuzz.pipelines import random_pipeline

_FACTORS = (4, 1, 2, 3, 5, 7, 8, 16, 17, 32, 64, 100, 256)
_MOST_LANES = 4096


class Scheduler:
    """Writes directives for one stage, and follows what they do to its loops."""

    def __init__(self, draft, lines, stage):
        self.draft, self.random, self.lines, self.stage = draft, draft.random, lines, stage
        self.loops = list(stage.loops)
        self.outer = []  # The loops that are neither vectorized nor tensorized.
        self.reader = self  # After an rfactor, the partial stage does the reading.

    def sites(self):
        """The loops of which one iteration reads a bounded part of each operand."""
        unbounded = [at for at, loop in enumerate(self.loops) if loop.bound is None]
        return self.outer if self.blindly() else self.outer[max(unbounded, default=0) :]

    def give(self, directive, *arguments, made=()):
        call = f"{self.stage.handle}.{directive}({', '.join(map(str, arguments))})"
        self.lines.append(f"{', '.join(made)} = {call}" if made else call)

    def blindly(self):
        return self.random.random() > 0.96

    def _halves(self, loop, factor):
        known = isinstance(factor, int)
        bound = math.ceil(loop.bound / factor) if loop.bound is not None and known else None
        names = self.draft.fresh(f"{loop.name}_o"), self.draft.fresh(f"{loop.name}_i")
        return replace(loop, name=names[0], bound=bound), replace(
            loop, name=names[1], bound=factor if known else 16
        )

    def split(self, loop=None, factor=None):
        loop = loop or self.random.choice(self.loops)
        factor = factor or self.random.choice((*_FACTORS, None, [8, 32]))
        halves = self._halves(loop, factor)
        self.give("split", loop.name, factor, made=[half.name for half in halves])
        position = self.loops.index(loop)
        self.loops[position : position + 1] = halves
        return halves

    def _neighbours(self, suits):
        pairs = [at for at in range(len(self.loops) - 1) if suits(*self.loops[at : at + 2]) or self.blindly()]
        return self.random.choice(pairs) if pairs else None

    def tile(self):
        if (at := self._neighbours(lambda a, b: not b.ordered or not a.ordered)) is not None:
            u, v = self.loops[at : at + 2]
            factors = self.random.choices(_FACTORS, k=2)
            (uo, ui), (vo, vi) = self._halves(u, factors[0]), self._halves(v, factors[1])
            self.give("tile", u.name, v.name, *factors, made=[each.name for each in (uo, vo, ui, vi)])
            self.loops[at : at + 2] = uo, vo, ui, vi

    def fuse(self):
        if (
            at := self._neighbours(lambda a, b: _alike(a, b) and (b.bound or a is self.loops[0]))
        ) is not None:
            a, b = self.loops[at : at + 2]
            fused = replace(
                b, name=self.draft.fresh("fused"), bound=a.bound and b.bound and a.bound * b.bound
            )
            self.give("fuse", a.name, b.name, made=[fused.name])
            self.loops[at : at + 2] = [fused]

    def skew(self):
        if (at := self._neighbours(lambda a, b: _alike(a, b) and not a.reduces)) is not None:
            a, b = self.loops[at : at + 2]
            skewed = replace(b, name=self.draft.fresh("skewed"), bound=None)
            self.give("skew", a.name, b.name, self.random.choice((1, 1, 2, -1)), made=[skewed.name])
            self.loops[at + 1] = skewed

    def reorder(self, order=None):
        if order is None:
            order = self.random.sample(self.loops, len(self.loops))
            kept = iter([loop for loop in self.loops if loop.ordered])
            order = order if self.blindly() else [next(kept) if loop.ordered else loop for loop in order]
        if order != self.loops:
            self.give("reorder", *(loop.name for loop in order))
            self.loops = list(order)

    def rfactor(self):
        axes = [loop for loop in self.loops if loop.reduces]
        if not axes or ("update" in self.stage.handle and self.random.random() < 0.5):
            return
        axis = self.random.choice(self.split(self.random.choice(axes)))
        partial = self.draft.fresh("partial")
        self.give("rfactor", axis.name, made=[partial])
        kept = [loop for loop in self.loops if not loop.reduces]
        loops = [
            *kept,
            replace(axis, reduces=False),
            *(each for each in self.loops if each.reduces and each != axis),
        ]
        self.loops = [*kept, axis]
        self.reader = Scheduler(self.draft, self.lines, Stage(f"s[{partial}]", loops, self.stage.reads))
        inside = kept and self.random.random() > 0.7 and axis.bound is not None
        if inside:
            self.reader.give("compute_at", self.stage.handle, kept[-1].name)
        if self.random.random() > 0.4:
            self.reader.give("reorder", *(loop.name for loop in loops))
            self.reader.schedule(at_root=not inside)
        self.stage = replace(self.stage, reads=[])

    def vectorize(self):
        if self.loops[-1].bound is None or self.loops[-1].bound > _MOST_LANES:
            self.split(self.loops[-1], self.random.choice(_FACTORS[4:]))
        lanes = []
        for loop in self.loops[::-1][: self.random.choice((1, 1, 2, 2, 3))]:
            suits = loop.bound is not None and not loop.ordered and _lanes([*lanes, loop]) <= _MOST_LANES
            if not (suits or self.blindly()):
                break
            lanes.insert(0, loop)
        if lanes:
            self.give("vectorize", *(loop.name for loop in lanes))
            self.outer = self.loops[: -len(lanes)]

    def tensorize(self):
        *names, left, right = self.stage.product
        by_name = {loop.name: loop for loop in self.loops}
        halves = [self.split(by_name[name], self.random.choice((16, 32, 48, 64, 128, 20))) for name in names]
        inner = [pair[1] for pair in halves]
        self.outer = sorted((loop for loop in self.loops if loop not in inner), key=lambda loop: loop.reduces)
        self.reorder(self.outer + inner)
        self.give("tensorize", *(loop.name for loop in inner))
        if self.random.random() > 0.8:
            self.give("stagger", halves[2][0].name)
        for operand, memory in ((left, "L0A"), (right, "L0B")):
            if self.random.random() > 0.5:
                self.give("stage", operand.name, '"L1"', f"at={self.random.choice(self.outer[-2:]).name}")
                if self.random.random() > 0.4:
                    self.give("stage", operand.name, f'"{memory}"', f"at={self.outer[-1].name}")

    def pack(self, tensor):
        layout = self.random.sample(range(len(tensor.shape)), len(tensor.shape))
        self.give("pack", tensor.name, [(self.random.choice(layout), self.random.choice((3, 16))), *layout])
        self.stage = replace(self.stage, reads=[each for each in self.stage.reads if each is not tensor])

    def partition(self):
        owner = Loop(self.draft.fresh("owner"), self.random.choice((2, 3, 8, 48)))
        self.give("partition", owner.bound, made=[owner.name])
        self.loops.insert(0, owner)

    def atomic(self):
        self.give("atomic")
        self.loops = [replace(loop, ordered=False) for loop in self.loops]

    def parallel(self):
        loops = []
        for loop in self.outer[: self.random.choice((1, 1, 2, 3))]:
            if (loop.reduces or loop.ordered) and not self.blindly():
                break
            loops.append(loop.name)
        if loops:
            self.give("parallel", *loops, *self.random.choice(([], [], ["cores=3"], ["cores=8"])))

    def schedule(self, at_root):
        random = self.random
        if not self.loops:
            return
        tensors = [tensor for tensor in self.stage.reads if tensor.shape]
        if tensors and not self.stage.product and random.random() > 0.95:
            self.pack(random.choice(tensors))
        if self.stage.scatters and random.random() > 0.7:
            random.choice((self.partition, self.atomic))()
        cube = self.stage.product and random.random() < 0.7
        if cube:
            self.tensorize()
        else:
            steps = (*[self.split] * 5, *[self.tile] * 2, *[self.reorder] * 3, *[self.fuse] * 2, self.skew)
            if random.random() > 0.75:
                self.rfactor()
            for step in random.choices(steps, k=random.choice((0, 1, 1, 2, 2, 3))):
                step()
            self.outer = self.loops
            if random.random() < 0.7:
                self.vectorize()
        if at_root and random.random() < 0.6:
            self.parallel()
        if self.outer and random.random() > 0.7:
            self.give("double_buffer", random.choice(self.outer).name, random.choice((2, 2, 3)))
        short = [loop for loop in self.outer[1:] if loop.bound is not None and loop.bound <= 5]
        if short and random.random() > 0.7:
            self.give("unroll", random.choice(short).name)
        inputs = [tensor for tensor in self.stage.reads if not tensor.stages]
        places = [loop.name for loop in self.sites()] + [None] * all(loop.bound for loop in self.loops)
        if inputs and places and not cube and random.random() > 0.75:
            self.give("stage", random.choice(inputs).name, '"UB"', f"at={random.choice(places)}")


def _alike(a, b):
    return (a.reduces, a.ordered) == (b.reduces, b.ordered)


def _lanes(loops):
    return math.prod(loop.bound or 1 for loop in loops)


def _place(draft, lines, func, readers, is_output):
    """Say where `func` is computed. True if that leaves it at the root."""
    random = draft.random
    roll = random.random()
    if len(func.stages) > 1 and func.shape and "reduction" not in func.stages[1].handle and roll > 0.85:
        copy = draft.fresh("copy")
        lines.append(f"{copy} = s[{func.name}].write_back()")
        lines.append(f"s[{func.name}].compute_at({copy}, {copy}.loops[{random.randrange(len(func.shape))}])")
        return False
    if roll < (0.75 if is_output else 0.1):
        return True
    if is_stored := readers and random.random() > 0.85:
        lines.append(f"s[{func.name}].store_root()")
    reader = readers[-1] if len(readers) == 1 or is_stored or (readers and roll > 0.97) else None
    if reader and roll > 0.35 and (sites := reader.sites()):
        at = random.randrange(len(sites))
        lines.append(f"s[{func.name}].compute_at({reader.stage.handle}, {sites[at].name})")
        further_out = reader.outer[: reader.outer.index(sites[at])]
        if further_out and random.random() > 0.6:
            place = random.choice([further_out[-1], *sites[:at]])
            lines.append(f"s[{func.name}].store_at({reader.stage.handle}, {place.name})")
        return False
    if roll < 0.3 and len(func.stages) == 1:
        lines.append(f"s[{func.name}].inline()")
        return None
    lines.append(f"s[{func.name}].compute_root()")
    return True


def random_directives(draft, outputs):
    random, lines, done, roots = draft.random, [], [], []
    share = random.choice((1, 1, 0.6))
    for func in reversed([tensor for tensor in draft.tensors if tensor.stages]):
        readers = [each.reader for each in done if func in each.reader.stage.reads]
        if len(func.stages) > 2 and random.random() > 0.8:
            lines.append(f"s[{func.name}].update(0).merge()")
        at_root = _place(draft, lines, func, readers, func in outputs)
        for stage in func.stages:
            scheduler = Scheduler(draft, lines, stage)
            done.append(scheduler)
            if at_root is None or random.random() > share:
                continue
            partners = [
                each for each in roots if each.outer and len(func.stages) == 1 and at_root and stage.loops
            ]
            if partners and random.random() > 0.7:
                _share_loops(scheduler, random.choice(partners))
            else:
                scheduler.schedule(at_root and "reduction" not in stage.handle)
                roots += (
                    [scheduler] if at_root and (scheduler.reader is scheduler or scheduler.blindly()) else []
                )
    return lines


def _share_loops(scheduler, partner):
    shift = scheduler.random.choice((0, 0, 0, 1, -2))
    if "_o" in partner.outer[0].name:
        scheduler.split(scheduler.loops[0], partner.loops[1].bound if len(partner.loops) > 1 else 4)
    scheduler.give("compute_with", partner.stage.handle, partner.outer[0].name, f"shift={shift}")
    if len(scheduler.loops) > 1 and scheduler.random.random() < 0.6:
        scheduler.loops = scheduler.loops[1:]
        scheduler.vectorize()


def random_case(random):
    """`random` is a `random.Random`."""
    draft, outputs = random_pipeline(random)
    directives = random_directives(draft, outputs) if random.random() > 0.2 else []
    if draft.dims and random.random() > 0.85:
        dim = random.choice(sorted(draft.dims))
        special = [re.sub(r"\bs\[", "special[", line) for line in random_directives(draft, outputs)]
        directives = [
            f"special = s.specialize({dim} < {max(run[dim] for run in draft.runs)})",
            *special,
            *directives,
        ]
    case = Case(
        tuple(draft.lines),
        tuple(func.name for func in outputs),
        frozenset(draft.dims),
        tuple(draft.runs),
        tuple(directives),
        auto=random.random() < (0.6 if directives else 0.95),
        replay=random.random() > 0.9,
        stand_ins=draft.stand_ins,
    ).pruned()
    is_blind = directives and random.random() > 0.75
    return replace(case, directives=blind_directives(random, case)) if is_blind else case
