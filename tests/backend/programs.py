"""Instruction programs made by hand or at random, and their meaning when run one statement at a time."""

import random

import numpy as np

from halo import backend_ascend, chips, launching
from halo.backend_ascend import program as ir
from halo.backend_ascend.selection.translation import attribute
from halo.lang.arguments import evaluate
from halo.lang.indexing import TRUE, equal, index, less, poly
from halo.lang.nodes import Op, Read, Size, Tensor, Variable, reads_in
from halo.schedule import tiles
from halo.sim.driver import run_launches

ROWS, WIDTH = 64, 64
SIZES = A, B = Size("A"), Size("B")
CHIP = chips.load("910B2")


def in_gm(name):
    shape = index(ROWS), index(WIDTH)
    return tiles.Buffer(name, shape, "int32", memory="GM", argument=Tensor(name, shape, "int32"))


X, Y = in_gm("x"), in_gm("y")


def rows(name, count=1):
    return ir.Local(name, "int32", count * WIDTH)


def row_of(buffer, access, row):
    return ir.view(buffer, access, poly(row) * WIDTH, WIDTH)


def copy(target, target_row, source, source_row):
    column = Variable("j")
    written, read = (
        Read(*each) for each in ((target, (index(target_row), column)), (source, (index(source_row), column)))
    )
    tile = tiles.Tile(
        "copy", "vector", "copy", (tiles.Axis(column, index(WIDTH), WIDTH),), (written,), (read,)
    )
    operands = row_of(target, "write", target_row), row_of(source, "read", source_row), WIDTH
    return attribute([ir.Call("DataCopy", "MTE2" if source in (X, Y) else "MTE3", operands)], tile)[0]


def add(target, first, second):
    """Each operand is a buffer and a row."""
    operands = [
        row_of(buffer, access, row)
        for (buffer, row), access in zip((target, first, second), ("write", "read", "read"), strict=True)
    ]
    return ir.Call("Add", "V", (*operands, WIDTH))


def fill(target, row, value):
    return ir.Call("Duplicate", "V", (row_of(target, "write", row), ir.Value(value), WIDTH))


def element(buffer, row):
    return Read(buffer, [index(poly(row) * WIDTH + 1)])


def loop(name, stop, body, depth=1):
    variable = Variable(name)
    return ir.Loop(variable, index(0), index(stop), tuple(body(variable)), depth, stage="y")


def compiled(block):
    launch = tiles.Launch("y", ())
    program = tiles.TileProgram("y", (X, Y), (Y,), SIZES, (), (tiles.Variant(TRUE, (launch,)),))
    return backend_ascend.compile(program, CHIP, lambda *_: [ir.Routine("y", index(1), tuple(block))])


def memory():
    numbers = np.random.default_rng(0).integers(-(2**30), 2**30, (2, ROWS, WIDTH), np.int32)
    return {X: numbers[0], Y: numbers[1]}


def simulated(kernel, sizes):
    arrays = memory()
    run_launches(
        kernel.source, launching.launches(kernel, dict(zip(SIZES, sizes, strict=True)), arrays), chip=CHIP
    )
    return arrays[Y]


def interpreted(block, sizes):
    arrays = {buffer: array.reshape(-1) for buffer, array in memory().items()}
    values = dict(zip(SIZES, sizes, strict=True))

    def number(node):
        loaded = {read: int(arrays[read.source][evaluate(read.args[0], values)]) for read in reads_in(node)}
        return evaluate(node, values | loaded)

    def operand(view):
        return arrays[view.buffer][number(view.offset) :][:WIDTH]

    def run(statements):
        for each in statements:
            match each:
                case ir.Call(name="DataCopy", args=(target, source, _)):
                    operand(target)[:] = operand(source)
                case ir.Call(name="Add", args=(target, first, second, _)):
                    operand(target)[:] = operand(first) + operand(second)
                case ir.Call(name="Duplicate", args=(target, value, _)):
                    operand(target)[:] = number(value.node)
                case ir.Store():
                    arrays[each.target.source][number(each.target.args[0])] = number(each.value)
                case ir.Scope():
                    arrays.update((buffer, np.zeros(buffer.size, np.int32)) for buffer in each.buffers)
                    run(each.body)
                case ir.If():
                    run(each.body if number(each.condition) else each.otherwise)
                case ir.Loop():
                    for position in range(number(each.stop)):
                        values[each.variable] = position
                        run(each.body)

    run(block)
    return arrays[Y].reshape(ROWS, WIDTH)


class RandomProgram:
    """Copies, Vector calls and scalar accesses, in loops that may not run and in branches."""

    def __init__(self, seed, length=4):
        self.random = random.Random(seed)
        self.length = length
        self.block = self.scope([], [], 0)

    def scope(self, buffers, variables, depth):
        own = [rows("t", self.random.choice([1, 1, 2])) for _ in range(self.random.randint(1, 2))]
        body = [
            self.start(buffer, row, buffers, variables)
            for buffer in own
            for row in range(buffer.size // WIDTH)
        ]
        body += self.statements(buffers + own, variables, depth)
        body.append(copy(Y, self.gm_row(variables), own[-1], 0))
        return [ir.Scope(tuple(own), tuple(body))]

    def start(self, buffer, row, others, variables):
        if others and self.random.random() < 0.4:
            return add((buffer, row), self.place(others, variables), self.place(others, variables))
        return copy(buffer, row, self.random.choice([X, X, Y]), self.gm_row(variables))

    def statements(self, buffers, variables, depth):
        count = self.random.randint(1, self.length)
        return [each for _ in range(count) for each in self.statement(buffers, variables, depth)]

    def statement(self, buffers, variables, depth):
        choice = self.random.choice
        first, second, third = (self.place(buffers, variables) for _ in range(3))
        kind = choice(
            ["add"] * 4 + ["load", "store", "fill", "poke"] + ["loop", "loop", "if", "scope"] * (depth < 3)
        )
        if kind == "add":
            return [add(first, second, third)]
        if kind == "load":
            return [copy(*first, choice([X, Y]), self.gm_row(variables))]
        if kind == "store":
            return [copy(Y, self.gm_row(variables), *first)]
        if kind == "fill":
            return [fill(*first, element(*second))]
        if kind == "poke":
            return [ir.Store(element(*first), Op("xor", (element(*second), index(5)), "int32"))]
        if kind == "scope":
            return self.scope(buffers, variables, depth + 1)
        if kind == "if":
            condition = choice([less(1, A), less(B, 2), *(equal(poly(each) % 2, 0) for each in variables)])
            ways = [tuple(self.statements(buffers, variables, depth + 1)) for _ in range(choice([1, 2]))]
            return [ir.If(condition, *ways)]
        inside = choice([self.scope, self.scope, self.statements])
        return [
            loop(
                "i",
                choice([A, B, 3]),
                lambda i: inside(buffers, [*variables, i], depth + 1),
                choice([1, 2, 2, 3]),
            )
        ]

    def place(self, buffers, variables):
        buffer = self.random.choice(buffers)
        return buffer, self.random.choice(
            [0, 1, *(poly(each) % 2 for each in variables)]
        ) if buffer.size > WIDTH else 0

    def gm_row(self, variables):
        steps = (poly(each) * self.random.choice([0, 1, 1, 2]) for each in variables)
        return sum(steps, poly(self.random.randint(0, 2) + self.random.choice([0, 20])))
