"""Random algorithms that mix access patterns, types, tile shapes and places of the operands."""

import math
import random
import warnings

import halo
from tests.vector.support import define, tile

TYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float32"]
EXTENTS = [1, 2, 3, 5, 7, 8, 9, 16, 17, 24, 32, 33, 49, 64, 65, 100, 128, 300]


class Pattern:
    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.sizes, self.inputs, self.producers = {}, [], []
        extents = self._extents()
        reduced = [pick.random() < 0.25 for _ in extents]
        self.actual = extents
        self.extents = [self._size(extent) for extent in extents]
        self.loops = [
            halo.RVar(f"r{n}", extent) if is_reduced else halo.Var(f"v{n}")
            for n, (extent, is_reduced) in enumerate(zip(self.extents, reduced, strict=True))
        ]
        self.dtype = pick.choice(TYPES)
        kept = [n for n, is_reduced in enumerate(reduced) if not is_reduced]
        value = self._value()
        if any(reduced):
            value = self._reduction(value, [loop for loop in self.loops if isinstance(loop, halo.RVar)])
        self.output = define([self.extents[n] for n in kept], tuple(self.loops[n] for n in kept), value)
        self.order = [*kept, *(n for n in range(len(extents)) if n not in kept)]

    def _extents(self):
        while True:
            extents = self.random.choices(EXTENTS, k=self.random.choice([1, 2, 2, 2, 3, 3]))
            if math.prod(extents) <= 20000:
                return extents

    def _size(self, extent):
        if self.random.random() < 0.7:
            return extent
        name = f"N{len(self.sizes)}"
        self.sizes[name] = extent
        return halo.dim(name)

    def _index(self, n):
        """An index along loop `n`, the size that it needs, and whether it leaves the tensor."""
        pick, loop, extent = self.random, self.loops[n], self.extents[n]
        step, shift = pick.choice([2, 2, 3, 4, 8, 20]), pick.choice([1, 2, 5, 16, 37])
        plain = [(loop, extent, False)] * 8
        if pick.random() < 0.06:
            entries = pick.choice([5, 200])
            ids = halo.Input(
                f"ids{len(self.inputs)}", (extent,), pick.choice(["int32", "int64"]), range=(0, entries)
            )
            self.inputs.append(ids)
            return ids[loop], entries, False
        return pick.choice(
            [
                *plain,
                (loop + shift, extent + shift + pick.choice([0, 3]), False),
                (loop * step + shift % step, extent * step, False),
                (extent - 1 - loop, extent, False),
                (loop // step, extent // step + 1, False),
                ((loop + shift) % step, step, False),
                ((loop + shift) % extent, extent, False),
                (loop - shift, extent, True),
                (loop + shift, extent, True),
                (2 * loop - 1, extent, True),
                (shift - loop, extent, True),
            ]
        )

    def _read(self):
        pick = self.random
        axes = [n for n in range(len(self.loops)) if pick.random() < 0.85]
        if pick.random() < 0.25:
            pick.shuffle(axes)
        parts = [self._index(n) for n in axes]
        if pick.random() < 0.1:
            parts.insert(pick.randrange(len(parts) + 1), (1, 3, False))
        source = halo.Input(f"x{len(self.inputs)}", [size for _, size, _ in parts], self.dtype)
        self.inputs.append(source)
        if parts and pick.random() < 0.2:
            variables = halo.vars(" ".join(f"p{n}" for n in range(len(parts))) + " spare")[:-1]
            source = define(
                source.shape, tuple(variables), source[tuple(variables)], name=f"{source.name} copy"
            )
            self.producers.append((source, variables))
        indices = [index for index, _, _ in parts]
        shifted = parts and pick.random() < 0.25
        if shifted or any(leaves for _, _, leaves in parts):
            source = halo.pad_edge(source) if pick.random() < 0.4 else halo.pad(source, 1)
        if not shifted:
            return source[tuple(indices)]
        neighbour = [index + pick.choice([-1, 0, 1, 2]) for index in indices]
        return halo.maximum(source[tuple(indices)], source[tuple(neighbour)])

    def _value(self):
        pick, first = self.random, self._read()
        kind = pick.choice(["read", "read", "maximum", "sum", "choice", "cut"])
        if kind in ("maximum", "sum"):
            return (halo.maximum if kind == "maximum" else lambda a, b: a.astype("int32") + b)(
                first, self._read()
            )
        if kind == "read":
            return first
        n = pick.randrange(len(self.loops))
        test = self.loops[n] < pick.randint(0, self.actual[n]) if kind == "cut" else self._read() > 0
        return halo.where(test, first, self._read())

    def _reduction(self, value, axes):
        kinds = [halo.sum, halo.max, halo.min] + [halo.argmax] * (len(axes) == 1)
        reduction = self.random.choice(kinds)
        return reduction(value, axes[0] if reduction is halo.argmax else axes)

    def kernel(self):
        pick, schedule = self.random, halo.Schedule(self.output)
        sizes = {
            n: pick.choice([size, size, pick.randint(1, size), 16, 64]) for n, size in enumerate(self.actual)
        }
        while math.prod(sizes.values()) > 1500:
            longest = max(sizes, key=sizes.get)
            sizes[longest] = sizes[longest] // 2 + 1
        outer = tile(schedule[self.output], {self.loops[n]: sizes[n] for n in self.order})
        for producer, variables in self.producers:
            schedule[producer].compute_at(self.output, outer[-1]).vectorize(*variables)
        for source in self.inputs:
            if pick.random() < 0.2 and not self.producers:
                schedule[self.output].stage(source, "UB", at=outer[-1])
        with warnings.catch_warnings():
            warnings.simplefilter("error", halo.PerformanceWarning)
            return halo.build(self.output, schedule, auto=False)
