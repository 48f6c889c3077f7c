"""Running one definition of a `Func` over its storage: in blocks where order allows, else step by step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from halo.lang import dtypes
from halo.lang.combiners import builtin
from halo.lang.nodes import Const, Definition, Node, Op, Read, Reduce, Tensor, Variable
from halo.lang.scopes import free_variables, mentioned, mentioned_by
from halo.reference import values
from halo.reference.arithmetic import FUNCTIONS
from halo.reference.evaluator import Evaluator, Frame
from halo.reference.prefixes import run_as_prefix
from halo.reference.products import as_products
from halo.reference.program import Program, bounds_of, exact
from halo.reference.reductions import ELEMENTWISE_BLOCK, PRODUCT_BLOCK
from halo.reference.storage import Storage, flatten
from halo.reference.values import Array, Operand, Ramp, Value, dense

_KINDS = {"add": "sum", "min": "min", "max": "max"}


def run_definition(evaluator: Evaluator, tensor: Tensor, definition: Definition, storage: Storage) -> None:
    outer_location, evaluator.location = evaluator.location, definition.location
    if not run_as_prefix(evaluator, tensor, definition, storage):
        _Sweep(evaluator, tensor, _with_reduction(evaluator, tensor, definition), storage).run()
    evaluator.location = outer_location


def _reads(tensor: Tensor, *roots: Node) -> list[Read]:
    return [node for node in mentioned(roots) if isinstance(node, Read) and node.source is tensor]


def _accumulation(tensor: Tensor, definition: Definition) -> tuple[str, Node] | None:
    """The operation and the term of an update `f[i] = op(f[i], term)` that may run in any order."""
    value, own = definition.value, Read(tensor, definition.indices)
    if not isinstance(value, Op) or own not in value.args:
        return None
    if value.name == "sub" and value.args[0] is own:
        value = Op("add", (own, Op("neg", value.args[1:], value.dtype)), value.dtype)
    if value.name not in _KINDS:
        return None
    term = value.args[value.args[0] is own]
    return None if _reads(tensor, term, *definition.indices) else (value.name, term)


def _with_reduction(evaluator: Evaluator, tensor: Tensor, definition: Definition) -> Definition:
    """Turn the axes along which an update accumulates in one place into a reduction.

    The reference itself rounds at every step, unless that would cost it a matrix product.
    """
    accumulation = _accumulation(tensor, definition)
    moving = free_variables(*definition.indices)
    axes = [variable for variable in definition.variables if variable not in moving]
    if not accumulation or not axes:
        return definition
    name, term = accumulation
    if (
        evaluator.arithmetic.is_exact
        and tensor.dtype == "float32"
        and name == "add"
        and not as_products(term, axes)
    ):
        return definition
    total = Reduce(builtin(_KINDS[name], tensor.dtype), [term], axes, 0)
    value = Op(name, (Read(tensor, definition.indices), total), tensor.dtype)
    kept = tuple(variable for variable in definition.variables if variable in moving)
    return Definition(definition.indices, value, kept, definition.location)


def _separates(index: Node, variable: Variable, fixed: Sequence[Variable]) -> bool:
    """Whether `index` differs for all values of `variable`, while the variables `fixed` stay as they are."""
    while isinstance(index, Op) and index.name in ("add", "sub", "neg", "mul"):
        varying = [arg for arg in index.args if not free_variables(arg).issubset(fixed)]
        scales = any(isinstance(arg, Const) and arg.value for arg in index.args)
        if len(varying) != 1 or (index.name == "mul" and not scales):
            return False
        (index,) = varying
    return index is variable


class _Sweep:
    """`stepped` variables take one value at a time, in order. The rest run together, a block at a time."""

    def __init__(
        self, evaluator: Evaluator, tensor: Tensor, definition: Definition, storage: Storage
    ) -> None:
        self.evaluator, self.tensor, self.definition, self.storage = evaluator, tensor, definition, storage
        self.target = Read(tensor, definition.indices)
        self.own_reads = _reads(tensor, definition.value, *definition.indices)
        accumulation = _accumulation(tensor, definition)
        self.stepped, ordered, lanes = self._classify(needs_steps=bool(self.own_reads) and not accumulation)
        self.together = [*ordered, *lanes]
        self.accumulates: str | None
        self.accumulates, value = accumulation if accumulation and ordered else (None, definition.value)
        rounds = isinstance(value, Op) and value.name == "cast" and dtypes.is_float(value.dtype)
        if rounds and evaluator.arithmetic.is_exact and not self.accumulates:
            (value,) = value.args  # Storing it rounds it, and converting float16 is slow.
        self.program = Program([value, *map(exact, definition.indices)])
        self.bounds = {each: Program(bounds_of(each)) for each in definition.variables if each.bounds}
        self.reductions = [node for node in mentioned_by(definition) if isinstance(node, Reduce)]
        self.products = not ordered and any(evaluator.reduction(node).products for node in self.reductions)
        self.reusable = {node for node in self.reductions if not _reads(tensor, node)}
        self.lost = False  # Whether the range of some variable could go either way.
        self.kept: Frame = {}
        self.previous: Frame = {}
        self.added: tuple[Array, Array] | None = (
            None  # The number and the total size of each element's terms.
        )

    def _classify(self, needs_steps: bool) -> tuple[list[Variable], list[Variable], list[Variable]]:
        """The variables to step, those whose writes may collide, and those that touch separate elements."""
        variables = self.definition.variables
        shared = [
            index
            for position, index in enumerate(self.definition.indices)
            if all(read.args[position] is index for read in self.own_reads) and not _reads(self.tensor, index)
        ]
        stepped: list[Variable] = []
        ordered: list[Variable] = []
        lanes: list[Variable] = []
        for n, variable in enumerate(variables):
            bounds_another = any(variable in free_variables(later) for later in variables[n + 1 :])
            if not bounds_another and any(_separates(index, variable, stepped) for index in shared):
                lanes.append(variable)
            elif bounds_another or needs_steps:
                stepped += [*ordered, variable]
                ordered = []
            else:
                ordered.append(variable)
        return stepped, ordered, lanes

    def run(self) -> None:
        if not all(self.storage.box) and self.tensor.shape is None:
            return
        for frame in self._steps({}, self.stepped):
            self._run_together(frame)
        if self.added:
            self._allow_any_order(*self.added)
        if self.lost:
            self.storage.flags()[...] = 1

    def _steps(self, frame: Frame, variables: Sequence[Variable]) -> Iterator[Frame]:
        if not variables:
            yield frame
            return
        for value in self._range(variables[0], frame):
            yield from self._steps({**frame, variables[0]: Ramp(value)}, variables[1:])

    def _range(self, variable: Variable, frame: Frame) -> range:
        if variable not in self.bounds:
            return self.storage.box[self.definition.indices.index(variable)]
        start, stop = map(dense, self.evaluator.run(self.bounds[variable], frame))
        flag = values.merge_flags([start.flag, stop.flag])
        if flag is not None and self.evaluator.arithmetic.is_exact:
            raise self.evaluator.faults.error(flag)
        if flag is not None or start.lo != start.hi or stop.lo != stop.hi:
            self.lost = True
            return range(0)
        return range(start.lo.item(), stop.lo.item())

    def _run_together(self, frame: Frame) -> None:
        ranges = [self._range(variable, frame) for variable in self.together]
        lengths = {n - len(ranges): len(each) for n, each in enumerate(ranges)}
        if self.products:
            sizes = values.tile_sizes(lengths, [lengths], PRODUCT_BLOCK)
        else:
            sizes = values.slab_sizes(lengths, ELEMENTWISE_BLOCK * (16 if self.reductions else 1))
        for block in values.blocks(lengths, sizes):
            point = dict(frame)
            for variable, whole, (dim, taken) in zip(self.together, ranges, block.items(), strict=True):
                point[variable] = Ramp.along(dim, whole[taken.start : taken.stop])
            value, *indices = self.evaluator.run(self.program, point, self._still_valid(point))
            self._store(indices, dense(value), {dim: len(taken) for dim, taken in block.items()})

    def _still_valid(self, point: Frame) -> Frame:
        """The reductions of the last block that hold for this one too."""
        if self.kept:
            moved = [variable for variable, value in point.items() if self.previous[variable] != value]
            self.kept = {
                node: value
                for node, value in self.kept.items()
                if node in self.reusable and free_variables(node).isdisjoint(moved)
            }
        self.previous = point
        return self.kept

    def _store(self, indices: list[Operand], value: Value, lengths: dict[int, int]) -> None:
        if self.evaluator.arithmetic.is_exact:
            flag = values.merge_flags(index.flag for index in indices if isinstance(index, Value))
            if self.tensor.shape is not None:
                box = self.evaluator.boxes[self.tensor]
                flag = self.evaluator.faults.flag(
                    self.target, indices, box, "writes", self.definition.location
                )
            if flag is not None:
                raise self.evaluator.faults.error(flag)
        if self.accumulates:
            self._accumulate(FUNCTIONS[self.accumulates], [dense(index) for index in indices], value, lengths)
        else:
            self.storage.write(indices, value, lengths)

    def _accumulate(
        self, function: Array, positions: list[Value], term: Value, lengths: dict[int, int]
    ) -> None:
        addresses, kept = self.storage.addresses(positions, lengths)
        if (
            function is np.add
            and dtypes.is_float(self.tensor.dtype)
            and self.evaluator.arithmetic.gives_bounds
        ):
            own = self.storage.elements
            self.added = self.added or (np.zeros(own.lo.size, np.float32), np.abs(own.hi).reshape(-1))
            np.add.at(self.added[0], addresses, np.float32(1))
            np.add.at(self.added[1], addresses, flatten(np.abs(term.hi).astype(np.float32), lengths)[kept])
        for target, source in self.storage.channels(term):
            combine = np.maximum if target is self.storage.elements.flag else function
            combine.at(target.reshape(-1), addresses, flatten(source.astype(target.dtype), lengths)[kept])
        self.storage.flag_unsure_writes(positions)

    def _allow_any_order(self, counts: Array, sizes: Array) -> None:
        own = self.storage.elements
        slack = np.where(np.isfinite(sizes) & (counts > 1), counts * sizes * np.float32(2**-23), 0)
        slack = slack.reshape(own.lo.shape)
        own.lo, own.hi = np.asarray(own.lo - slack), np.asarray(own.hi + slack)
