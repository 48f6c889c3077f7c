"""The access patterns through which a stage reads one axis of its source."""

from tests.fuzz.draft import MOST_ELEMENTS, VARIABLES, Extent, elements
from tests.fuzz.expressions import KIND_OF, Value


class Definition:
    """The axes of a new Func, and the indices at which it reads `source`: one list for each tap."""

    def __init__(self, draft, source):
        self.draft, self.random, self.source = draft, draft.random, source
        self.variables, self.axes = {}, {}
        self.taps = [[]]
        self.reader = source.name

    def variable(self, extent):
        name = VARIABLES[len(self.variables)]
        self.variables[name] = extent
        return name

    def axis(self, extent, *bounds):
        name = self.draft.axis(*(bounds or (extent.text,)))
        self.axes[name] = extent
        return name

    def index(self, *texts):
        """Add the next index. Several make more taps, three at the most."""
        count = max(len(self.taps), len(texts))
        self.taps = [[*self.taps[tap % len(self.taps)], texts[tap % len(texts)]] for tap in range(count)]

    def room(self):
        """By how much the iterations may yet multiply."""
        so_far = elements([*self.variables.values(), *self.axes.values()])
        return 2 * MOST_ELEMENTS // so_far // elements(self.source.shape[len(self.taps[0]) :])

    def reads(self):
        kind = KIND_OF[self.source.dtype]
        return [Value(f"{self.reader}[{', '.join(tap) or '()'}]", kind) for tap in self.taps]


def same(d, extent):
    d.index(d.variable(extent))


def _at_most(d, extent, *choices):
    """One of `choices`, cut so as to leave `extent` something in the first run; on rare occasions nothing."""
    return max(1, min(d.random.choice(choices), extent.values[0] + (d.random.random() > 0.95)))


def shifted(d, extent):
    reach = min(_at_most(d, extent, 2, 3, 3, 10) - 1, extent.least)
    v = d.variable(extent.mapped(f"{{0}} - {reach}"))
    d.index(*dict.fromkeys((f"{v} + {reach}", v, f"{v} + {reach // 2}")[: d.random.randint(1, 3)]))


def padded(d, extent):
    edge = all(each.least for each in d.source.shape) and d.random.random() > 0.5
    d.reader = f"halo.{'pad_edge' if edge else 'pad'}({d.source.name})"
    v = d.variable(extent.mapped("{0} + 2") if d.random.random() > 0.7 else extent)
    d.index(*(f"{v} - 1", f"{v} + 1", v)[: d.random.randint(1, 3)])


def strided(d, extent):
    step = _at_most(d, extent, 2, 2, 3, 8)
    v = d.variable(extent.mapped(f"{{0}} // {step}"))
    d.index(*(f"{step} * {v} + {offset}" for offset in range(min(step, d.random.randint(1, 2)))))


def reordered(d, extent):
    v = d.variable(extent)
    d.index(d.random.choice((f"{extent.text} - 1 - {v}", f"({v} - 3) % {extent.text}")))


def repeated(d, extent):
    times = d.random.choice((2, 3)) if d.room() >= 3 else 1
    v = d.variable(extent.mapped(f"{{0}} * {times}"))
    d.index(d.random.choice((f"{v} // {times}", f"{v} % {extent.text}")))


def sliced(d, extent):
    if not extent.least:
        return same(d, extent)
    return d.index(d.random.choice(("0", f"{extent.text} - 1", f"{extent.text} // 2")))


def reshaped(d, extent):
    if len(d.variables) + len(d.source.shape) - len(d.taps[0]) >= len(VARIABLES) - 1:
        return same(d, extent)
    width = _at_most(d, extent, 2, 3, 8, 16)
    outer, inner = d.variable(extent.mapped(f"{{0}} // {width}")), d.variable(Extent.of(width))
    return d.index(f"{outer} * {width} + {inner}")


def gathered(d, extent):
    if not extent.least:
        return same(d, extent)
    v = d.variable(d.draft.extent(d.room() * max(extent.values)))
    used = [name for name in d.variables if name == v or d.random.random() > 0.8]
    shape, dtype = [d.variables[name] for name in used], d.random.choice(("int32", "int32", "int64"))
    if d.random.random() > 0.5:
        return d.index(d.draft.input(shape, dtype, f"(0, {extent.least})").at(used).text)
    loaded = d.draft.input(shape, dtype, f"(-2, {max(extent.values) + 2})").at(used).text
    return d.index(f"halo.clip({loaded}, 0, {extent.text} - 1)")


def reduced(d, extent):
    d.index(d.axis(extent))


def windowed(d, extent):
    width, step = min(d.random.choice((2, 3, 3, 5)), extent.least), d.random.choice((1, 1, 2))
    if not width:
        return reduced(d, extent)
    v = d.variable(extent.mapped(f"({{0}} - {width}) // {step} + 1"))
    return d.index(f"{step} * {v} + {d.axis(Extent.of(width))}")


def ragged(d, extent):
    if not d.variables:
        return reduced(d, extent)
    v = d.random.choice(list(d.variables))
    loaded = d.random.random() > 0.5
    stop = (
        d.draft.input([d.variables[v]], "int32", f"(0, {max(extent.values) + 1})").at([v]).text
        if loaded
        else f"{v} + 1"
    )
    start = d.random.choice(("0", "0", "1", f"halo.maximum({stop} - 3, 0)"))
    varying = Extent(extent.text, extent.values, False)
    return d.index(d.axis(varying, start, f"halo.minimum({stop}, {extent.text})"))


PATTERNS = {
    "elementwise": (same,),
    "stencil": (same, shifted, shifted, padded),
    "layout": (same, same, strided, reordered, repeated, sliced, reshaped),
    "gather": (same, same, gathered),
    "reduction": (same, same, same, reduced, reduced, reduced, reduced, windowed, ragged),
}
