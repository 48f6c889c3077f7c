"""A pipeline while it is being drawn: its lines, and what the later draws need to know of them."""

import math
from dataclasses import dataclass, field

from tests.fuzz.expressions import KIND_OF, Value, random_type

# Around the sizes of a block, a fractal, a repeat and the repeat count.
SIZES = (
    3,
    1,
    2,
    4,
    5,
    7,
    8,
    9,
    15,
    16,
    17,
    24,
    31,
    32,
    33,
    48,
    63,
    64,
    65,
    100,
    128,
    129,
    255,
    257,
    600,
    2049,
    9001,
)
MOST_ELEMENTS = 40_000
RUNS = 2
VARIABLES = "ijkmn"


@dataclass(frozen=True)
class Extent:
    text: str
    values: tuple[int, ...]  # In each run.
    fixed: bool

    @classmethod
    def of(cls, number):
        return cls(str(number), (number,) * RUNS, True)

    def mapped(self, template, other=None):
        """The extent `template`, in which {0} is this one and {1} is `other`."""
        other = other or self
        values = tuple(eval(template.format(*pair)) for pair in zip(self.values, other.values, strict=True))
        return Extent(f"({template.format(self.text, other.text)})", values, self.fixed and other.fixed)

    @property
    def least(self):
        """Of all that the kernel must allow for, unless it checks at launch."""
        return min(self.values)


@dataclass(frozen=True)
class Loop:
    name: str
    bound: int | None  # A constant that the extent never exceeds.
    reduces: bool = False
    ordered: bool = False  # Its iterations depend on each other.

    @classmethod
    def over(cls, name, extent, **traits):
        return cls(name, extent.values[0] if extent.fixed else None, **traits)


@dataclass
class Stage:
    """One definition or reduction. `handle` names it in a schedule."""

    handle: str
    loops: list
    reads: list
    product: tuple = ()  # The M, N and K loops, then the left and right operands.
    scatters: bool = False


@dataclass(eq=False)
class Tensor:
    name: str
    shape: tuple
    dtype: str
    shaped: bool = True
    stages: list = field(default_factory=list)

    def at(self, indices):
        return Value(f"{self.name}[{', '.join(indices) or '()'}]", KIND_OF[self.dtype])


def elements(shape):
    return math.prod(max(1, *extent.values) for extent in shape)


def shape_text(shape):
    return "(" + "".join(f"{extent.text}, " for extent in shape).removesuffix(" ") + ")"


class Draft:
    def __init__(self, random):
        self.random = random
        self.lines, self.tensors, self.dims, self.stand_ins = [], [], set(), {}
        self.runs = [{} for _ in range(RUNS)]
        self._count = 0
        self._run_time_share = random.choice((0, 0, 0.4, 0.9))

    def fresh(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"

    def extent(self, most):
        name = self.fresh("N")
        sizes = [size for size in SIZES if size <= max(most, 1)]
        values = [self.random.choice(sizes)] * RUNS
        fixed = self.random.random() >= self._run_time_share
        if not fixed:
            values[1] = self.random.choice([*sizes, 0])
            self.dims.add(name)
        for run, value in zip(self.runs, values, strict=True):
            run[name] = value
        return Extent(name, tuple(values), fixed)

    def shape(self, rank):
        extents = []
        for remaining in range(rank, 0, -1):
            extents.append(self.extent(MOST_ELEMENTS // elements(extents) // 3 ** (remaining - 1)))
        self.random.shuffle(extents)
        return tuple(extents)

    def input(self, shape, dtype=None, limits=""):
        tensor = Tensor(self.fresh("x"), tuple(shape), dtype or random_type(self.random))
        self.lines.append(input_line(tensor, limits))
        if not limits:
            self.tensors.append(tensor)
        return tensor

    def parameter(self, kind):
        name = self.fresh("p")
        dtype, values = ("int32", (2, -3, 0)) if kind == "int" else ("float32", (0.5, -1.25, 3.0))
        self.lines.append(f'{name} = halo.Param("{name}", "{dtype}")')
        for run in self.runs:
            run[name] = self.random.choice(values)
        return Value(name, KIND_OF[dtype])

    def axis(self, *bounds):
        name = self.fresh("r")
        self.lines.append(f'{name} = halo.RVar("{name}", {", ".join(bounds)})')
        return name

    def func(self, shape, dtype, inplace=None):
        tensor = Tensor(self.fresh("f"), tuple(shape), dtype)
        arguments = f"inplace={inplace.name}" if inplace else f'{shape_text(shape)}, "{dtype}"'
        self.lines.append(f'{tensor.name} = halo.Func("{tensor.name}", {arguments})')
        self.stand_ins[tensor.name] = input_line(tensor)
        return tensor

    def forget_shape(self, tensor):
        """Leave the region of a Func to be inferred from its readers."""
        declared = f'{tensor.name} = halo.Func("{tensor.name}", '
        self.lines = [
            f'{declared}dtype="{tensor.dtype}")' if line.startswith(declared) else line for line in self.lines
        ]


def input_line(tensor, limits=""):
    extra = f", range={limits}" if limits else ""
    return f'{tensor.name} = halo.Input("{tensor.name}", {shape_text(tensor.shape)}, "{tensor.dtype}"{extra})'
