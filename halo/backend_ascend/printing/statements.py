"""The statements of one core's program as C++."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Callable
from dataclasses import replace

from halo.backend_ascend.printing.layout import INDENT, comment, folded, wrapped
from halo.backend_ascend.printing.names import Names, quoted
from halo.backend_ascend.printing.scalars import C_TYPES, SUM, Scalars, carrier_of
from halo.backend_ascend.program import (
    CORE,
    CORES,
    HALF,
    Argument,
    Array,
    Assign,
    Block,
    Call,
    If,
    Let,
    Local,
    Loop,
    Scope,
    Slow,
    Statement,
    Store,
    Struct,
    Together,
    Unused,
    Value,
    View,
)
from halo.backend_ascend.program.places import Place, counters_in
from halo.backend_ascend.program.traversal import statements_in
from halo.lang.indexing import Poly, address, constant, index, is_op, poly
from halo.lang.nodes import Const, Node, Read, Tensor, Variable
from halo.schedule.facts import Facts
from halo.schedule.tiles import Tile

_TYPE_NAME = re.compile(rf"\b({'|'.join(C_TYPES)})\b")
_LONGEST_FORMULA = 400
_LEADING = ("WaitFlag", "PipeBarrier")


class StatementPrinter:
    """`tensor` gives the C++ expression for the whole of a buffer, seen as a type."""

    def __init__(
        self, block: Block, facts: Facts, names: Names, tensor: Callable[[Tensor, str], str]
    ) -> None:
        self._names = names
        self._tensor = tensor
        self._counters = set(counters_in(block))
        self._stage = self._formula = ""  # Of the last comment.
        self._explained: set[tuple[str, str]] = set()
        self.lines: list[str] = []
        self.mentioned: set[Node] = set()
        self._depth = 0
        self.scalars = Scalars(self.name_of, self._load, Place.start(block, facts))
        self._inside(block, self.scalars.place)

    def name_of(self, node: Node) -> str:
        self.mentioned.add(node)
        lasting = not isinstance(node, Variable) or node in (CORE, CORES, HALF)
        return (self._names.of if lasting else self._names.local)(node, getattr(node, "name", "v"))

    def _inside(self, block: Block, place: Place) -> None:
        self._depth += 1
        with self._names.scope():
            self._block(block, place)
        self._depth -= 1

    def _block(self, block: Block, place: Place) -> None:
        for position, statement in enumerate(block):
            self.scalars.place = place
            if (tile := _first_origin(block, position)) and self._is_news(tile):
                self._announce(tile)
            self._statement(statement, place)
            place = place.after(statement)

    def _is_news(self, tile: Tile) -> bool:
        """A stage's copies have formulas of their own, and cross-core flags have no stage."""
        return bool(tile.stage) and (tile.stage != self._stage or tile.formula not in ("", self._formula))

    def _announce(self, tile: Tile) -> None:
        self._stage, self._formula = tile.stage, tile.formula
        self._separate()
        label = f"stage {quoted(tile.stage)}"
        if tile.formula and (tile.stage, tile.formula) not in self._explained:
            self._explained.add((tile.stage, tile.formula))
            formula = textwrap.shorten(tile.formula, _LONGEST_FORMULA, placeholder=" ...")
            self.lines += comment(f"{label}: {formula}", self._depth, keep=len(label) + 1)
        else:
            self.lines += comment(label, self._depth, keep=len(label))

    def _separate(self) -> None:
        if self.lines and not self.lines[-1].endswith("{"):
            self.lines.append("")

    def _line(self, text: str) -> None:
        self.lines += wrapped(text, self._depth)

    def _statement(self, statement: Statement, place: Place) -> None:
        match statement:
            case Call():
                template = f"<{_translated(', '.join(statement.template))}>" if statement.template else ""
                arguments = [self._argument(each) for each in statement.args]
                self.lines += comment(statement.note, self._depth) if statement.note else ()
                owner = arguments.pop(0) if statement.name.startswith(".") else "AscendC::"
                self.lines += folded(f"{owner}{statement.name}{template}(", arguments, ");", self._depth)
            case Store(target=target):
                arguments = [self._index(target.args[0]), self.scalars.typed(statement.value)]
                self.lines += folded(
                    f"{self._tensor(target.source, target.dtype)}.SetValue(", arguments, ");", self._depth
                )
            case Let(variable=variable):
                value = self._index(statement.value)
                self._line(f"const {carrier_of(statement.value.dtype)} {self.name_of(variable)} = {value};")
            case Assign():
                self._assign(statement, place)
            case Loop():
                self._loop(statement, place)
            case If():
                self._if(statement, place)
            case Together() | Scope():
                self._block(statement.body, place)
            case Slow():
                self.lines += comment(f"Element by element: {statement.reason}", self._depth)

    def _assign(self, statement: Assign, place: Place) -> None:
        variable, value = statement.variable, statement.value
        if variable not in self._counters:
            text = self.scalars.value(value).code
        elif is_op(value, "mod") and poly(value) == (poly(variable) + 1) % 2:
            text = f"1 - {self.name_of(variable)}"
        else:
            text = self._index(value)
        kind = (
            f"{'const ' * (variable not in place.changing)}{carrier_of(variable.dtype)} " * statement.declares
        )
        self._line(f"{kind}{self.name_of(variable)} = {text};")

    def _loop(self, loop: Loop, place: Place) -> None:
        if loop.stage:
            self._separate()
            traits = ", parallel" * loop.parallel + (f", {loop.depth} buffers" if loop.depth > 1 else "")
            label = f"loop {quoted(loop.label or loop.variable.name)} of {quoted(loop.stage)}{traits}"
            self.lines += comment(label, self._depth, keep=len(label))
        if any(isinstance(each, If) and each.regular for each in loop.body[:-1]):
            self.lines += comment(
                f"Loads run {max(loop.slots)} turns ahead, so it starts that much early.", self._depth
            )
        with self._names.scope():
            self._for(loop, place)

    def _for(self, loop: Loop, place: Place) -> None:
        name = self.name_of(loop.variable)
        advance = f"++{name}" if constant(loop.step) == 1 else f"{name} += {self._index(loop.step)}"
        stop = self.scalars.index(loop.stop).within(SUM)
        self._line(f"for (int64_t {name} = {self._index(loop.start)}; {name} < {stop}; {advance}) {{")
        self._inside(loop.body, *place.inside(loop))
        self._line("}")

    def _if(self, choice: If, place: Place) -> None:
        taken, otherwise = place.inside(choice)
        self._line(f"if ({self._index(choice.condition)}) {{")
        self._inside(choice.body, taken)
        if choice.otherwise:
            self._line("} else {")
            self._inside(choice.otherwise, otherwise)
        self._line("}")

    def _index(self, node: Node) -> str:
        return self.scalars.index(node).code

    def _load(self, read: Read) -> str:
        buffer = read.source
        offset = read.args[0] if isinstance(buffer, Local) else index(address(read.args, buffer.shape or ()))
        return f"{self._tensor(buffer, read.dtype)}.GetValue({self._index(offset)})"

    def _argument(self, argument: Argument, dtype: str = "") -> str:
        """Within braces a number must already have the field's type, `dtype`."""
        match argument:
            case bool():
                return "true" if argument else "false"
            case int():
                return self._argument(Const(argument, "int64"), dtype)
            case str():
                return argument
            case Poly():
                return self._argument(argument.node, dtype)
            case Const(value=int(number)) if dtype == "uint64" and not 0 <= number < 1 << 16:
                return f"0x{number % (1 << 64):X}ULL"
            case Node():
                cast = dtype and argument.dtype != "bool" and not isinstance(argument, Const)
                return (
                    f"static_cast<{C_TYPES[dtype]}>({self._index(argument)})"
                    if cast
                    else self._index(argument)
                )
            case Value():
                return self.scalars.typed(argument.node)
            case View():
                whole = self._tensor(argument.buffer, argument.dtype)
                return whole if constant(argument.offset) == 0 else f"{whole}[{self._index(argument.offset)}]"
            case Struct():
                return self._struct(argument)
            case Array():
                return self._array(argument)
            case Unused():
                name = self._names.local(object(), "unused")
                self._line(f"{C_TYPES[argument.dtype]} {name} = 0;")
                return name

    def _struct(self, struct: Struct) -> str:
        fields = [
            self._argument(*each) for each in itertools.zip_longest(struct.fields, struct.types, fillvalue="")
        ]
        kind = f"AscendC::{_translated(struct.name)}"
        inline = f"{kind}{{{', '.join(fields)}}}"
        if not struct.members and len(inline) + len(INDENT) * self._depth < 110:
            return inline
        name = self._names.local(object(), "params")
        self.lines += folded(f"{kind} {name}{{", fields, "};", self._depth)
        for member, value in struct.members:
            self._line(f"{name}.{member} = {self._argument(value)};")
        return name

    def _array(self, array: Array) -> str:
        views = [item for item in array.items if isinstance(item, View)]
        name = self._names.local(object(), array.name)
        head = f"{C_TYPES[array.dtype]} {name}[{len(array.items)}]"
        if len(views) == len(array.items) and (step := _common_step(views)) is not None:
            position = Variable("line")
            counter = self.name_of(position)
            element = replace(views[0], offset=index(step * position + views[0].offset))
            self._line(f"{head};")
            self._line(f"for (int64_t {counter} = 0; {counter} < {len(views)}; ++{counter}) {{")
            self._line(f"{INDENT}{name}[{counter}] = {self._item(element, array.dtype)};")
            self._line("}")
        else:
            self.lines += folded(
                f"{head} = {{", [self._item(item, array.dtype) for item in array.items], "};", self._depth
            )
        return name

    def _item(self, item: Argument, dtype: str) -> str:
        text = self._argument(item, dtype)
        return f"reinterpret_cast<uint64_t>({text}.GetPhyAddr())" if isinstance(item, View) else text


def _common_step(views: list[View]) -> Poly | None:
    """The distance between successive views, if they are evenly spaced in one buffer."""
    steps = {(a.buffer is b.buffer, poly(b.offset) - a.offset) for a, b in itertools.pairwise(views)}
    same_buffer, step = steps.pop() if len(steps) == 1 else (False, None)
    return step if same_buffer else None


def _translated(text: str) -> str:
    return _TYPE_NAME.sub(lambda match: C_TYPES[match[0]], text)


def _first_origin(block: Block, position: int) -> Tile | None:
    """The tile whose work starts at `position`, counting the waits and names that lead up to it."""
    for statement in block[position : position + 16]:
        if isinstance(statement, Loop) and statement.stage:
            return None
        leads = isinstance(statement, Let) or (isinstance(statement, Call) and statement.name in _LEADING)
        if not leads:
            inner = itertools.takewhile(
                lambda each: not getattr(each, "stage", ""), statements_in([statement])
            )
            return next((origin for each in inner if (origin := getattr(each, "origin", None))), None)
    return None
