"""The parts of the host's C++ that differ from kernel to kernel: its tiling, its launches and its example."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NoReturn

from halo.backend_ascend.export.example import Example
from halo.backend_ascend.export.interface import Interface
from halo.backend_ascend.export.requirements import Loop
from halo.backend_ascend.export.templating import render
from halo.backend_ascend.host import Plan, Step
from halo.backend_ascend.printing.helpers import definitions
from halo.backend_ascend.printing.layout import INDENT, folded
from halo.backend_ascend.printing.names import plain_text
from halo.backend_ascend.printing.scalars import C_TYPES, Scalars, parameter_type
from halo.backend_ascend.program import BYTES
from halo.backend_ascend.program.places import Place
from halo.errors import InternalError
from halo.lang.indexing import TRUE, leaves, negate
from halo.lang.nodes import Const, Node, Read, Size
from halo.lang.text import describe, describe_shape
from halo.schedule.facts import Facts

_MOST_POINTS = 2**22  # That the host tries of one access, once for each set of sizes.
_ROUNDERS = {"float16": "RoundToFloat16", "bfloat16": "RoundToBfloat16"}


def string(text: str) -> str:
    """A C++ string literal."""
    escaped = (
        chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}"
        for b in text.encode(errors="replace")
    )
    return f'"{"".join(escaped)}"'


def indented(lines: Iterable[str], depth: int = 1) -> str:
    return "\n".join(INDENT * depth + line for line in lines)


def refusal(condition: str, message: str) -> list[str]:
    return [f"if ({condition}) {{", f"{INDENT}return {string(message)};", "}"]


class HostCode:
    """Expressions are in terms of the fields of a tiling struct named `t`."""

    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._plans = interface.compiled.plans
        self._counters: dict[Node, str] = {}
        self._scalars = Scalars(self._name_of, _no_load, Place.start((), Facts()))

    def fields(self) -> dict[str, str]:
        """The text for the placeholders of the common templates."""
        interface = self._interface
        scalars = sorted(interface.scalars, key=lambda each: -BYTES[parameter_type(each)])
        fields = {
            "scalar_fields": indented(
                f"{C_TYPES[parameter_type(each)]} {interface.name_of(each)};" for each in scalars
            ),
            "most_launches": str(max(1, *(len(plan.steps) for plan in self._plans))),
            "most_regions": str(max(1, *(len(plan.region_bytes) for plan in self._plans))),
            "input_count": str(len(interface.inputs)),
            "tensor_rows": indented(self._tensor_rows(), 2),
            "size_reads": indented(self._size_reads()),
            "checks": indented(self._checks()),
            "variants": indented(self._variants()),
            "launch_includes": "\n".join(
                f'#include "aclrtlaunch_{each.name}.h"' for each in interface.compiled.entries
            ),
            "launches": indented(self._launches()),
        }
        helpers = "".join(f"{text}\n\n" for text in definitions(self._scalars.helpers, "inline"))
        return fields | {"helpers": helpers + (render("common/for_all.h", {}) if self._counters else "")}

    def example_fields(self, example: Example) -> dict[str, str]:
        name_of = self._interface.name_of
        numbers = {each: self._number(each, example.values[each]) for each in self._interface.scalars}
        return {
            "example_scalars": indented(f"t.{name_of(each)} = {number};" for each, number in numbers.items()),
            "simulated_us": f"{example.simulated_us or 0:.2f}",
        }

    def _name_of(self, node: Node) -> str:
        return self._counters.get(node) or f"t.{self._interface.name_of(node)}"

    def _number(self, scalar: Node, value: float) -> str:
        if parameter_type(scalar) == "float32" and not math.isfinite(value):
            return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return self._scalars.value(Const(value, parameter_type(scalar))).code

    def _index(self, node: Node) -> str:
        return self._scalars.index(node).code

    def _tensor_rows(self) -> Iterator[str]:
        interface = self._interface
        for buffer in interface.tensors:
            shape = ", ".join(map(self._index, buffer.shape))
            written = str(buffer in interface.outputs).lower()
            texts = ", ".join(
                map(string, (interface.name_of(buffer), buffer.dtype, describe_shape(buffer.shape)))
            )
            yield f"{{{texts}, {BYTES[buffer.dtype]}, {written}, {{{shape}}}}},"

    def _size_reads(self) -> Iterator[str]:
        for size, source in self._interface.sources.items():
            extent = f"Extent(inputs[{source.tensor}], {source.axis})"
            yield f"t.{self._interface.name_of(size)} = {extent}{source.shift_text};"

    def _checks(self) -> Iterator[str]:
        for scalar in self._interface.scalars:
            name = self._interface.name_of(scalar)
            if isinstance(scalar, Size):
                yield from refusal(
                    f"t.{name} < 0 || t.{name} > kLargestExtent", f"{name} must be from 0 to 2147483647"
                )
            elif scalar.dtype in ("int8", "uint8", "int16"):
                fits = f"t.{name} != static_cast<{C_TYPES[scalar.dtype]}>(t.{name})"
                yield from refusal(fits, f"{name} does not fit {scalar.dtype}")
            elif scalar.dtype in ("float16", "bfloat16"):
                self._scalars.helpers.add(_ROUNDERS[scalar.dtype])
                yield f"t.{name} = {_ROUNDERS[scalar.dtype]}(t.{name});"
        for number, (requirement, purpose) in enumerate(self._interface.requirements.items()):
            loops, condition = requirement.loops, requirement.condition
            if loops:
                used = frozenset().union(*map(leaves, requirement.roots))
                key = (f"double({self._name_of(each)})" for each in self._interface.scalars if each in used)
                yield from self._search(loops, condition, f"inside{number}")
                yield from refusal(f"!Once({{{', '.join(key)}}}, inside{number})", purpose)
            else:
                needs = f"{purpose}, which needs {describe(requirement.inside)}"
                yield from refusal(self._index(negate(condition)), needs)

    def _search(self, loops: Sequence[Loop], condition: Node, test: str) -> Iterator[str]:
        """Defines `test`, which tells whether `condition` holds all through `loops`."""
        self._counters = {loop.variable: f"i{depth}" for depth, loop in enumerate(loops)}
        lines, most = [f"return {self._index(condition)};"], round(_MOST_POINTS ** (1 / len(loops)))
        for variable, *ends in reversed(loops):
            first, last = (self._index(end.node) for end in ends)
            head = f"return ForAll({first}, {last}, {most}, [&](int64_t {self._counters[variable]}) {{"
            lines = [head, *(INDENT + line for line in lines), "});"]
        yield from (f"const auto {test} = [&] {{", *(INDENT + line for line in lines), "};")

    def _variants(self) -> Iterator[str]:
        for number, plan in enumerate(self._plans):
            lines = [f"t.variant = {number};"]
            for position, step in enumerate(plan.steps):
                lines.append(f"t.blocks[{position}] = Blocks({self._index(step.blocks)});")
            for region, nbytes in enumerate(plan.region_bytes):
                lines.append(f"t.offsets[{region}] = Reserve(t, {self._index(nbytes)});")
            lines.append('return "";')
            if plan.condition is TRUE:
                yield from lines
                return
            yield from (f"if ({self._index(plan.condition)}) {{", *(INDENT + line for line in lines), "}")
        yield 'return "no variant serves these sizes";'

    def _launches(self) -> Iterator[str]:
        for number, plan in enumerate(self._plans):
            lines = [
                line
                for position, step in enumerate(plan.steps)
                for line in self._launch(plan, position, step)
            ]
            if len(self._plans) == 1:
                yield from lines
            else:
                yield from (f"if (t.variant == {number}) {{", *(INDENT + line for line in lines), "}")

    def _launch(self, plan: Plan, position: int, step: Step) -> Iterator[str]:
        tensors = self._interface.tensors
        pointers = [
            f"tensors[{tensors.index(each)}]"
            if each in tensors
            else f"scratch + t.offsets[{plan.region_of[each]}]"
            for each in step.buffers
        ]
        scalars = [f"t.{self._interface.name_of(each)}" for each in step.entry.scalars]
        yield f"if (status == 0 && t.blocks[{position}] > 0) {{  // {plain_text(step.label)}"
        arguments = [f"t.blocks[{position}]", "stream", *pointers, *scalars]
        yield from folded(f"status = ACLRT_LAUNCH_KERNEL({step.entry.name})(", arguments, ");", 1)
        yield "}"


def _no_load(read: Read) -> NoReturn:
    raise InternalError(f'The host would have to read "{read.source.name}", which is on the device')
