"""Runs inside gdb: prints Ascend C's types, shows the current core, and stops at a fault.

It only reads the engine's memory (runtime/engine/debugger.h), so it works wherever the kernel has stopped.
"""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import gdb  # type: ignore

# By halo::Type: a name and a struct format.
TYPES = [
    ("struct", "B"),
    ("bool", "?"),
    ("int4b_t", "B"),
    ("int8_t", "b"),
    ("uint8_t", "B"),
    ("int16_t", "h"),
    ("uint16_t", "H"),
    ("int32_t", "i"),
    ("uint32_t", "I"),
    ("int64_t", "q"),
    ("uint64_t", "Q"),
    ("half", "e"),
    ("bfloat16_t", "H"),
    ("float", "f"),
    ("double", "d"),
]
UNKNOWN_SIZE = 2**48
MEMORIES = ["", "GM", "UB", "L1", "L0A", "L0B", "L0C", "BT", "FB"]
HELP = """\
halo: stopped at the kernel's entry. Besides gdb's own commands:
  break 42 if $block() == 3    stop at a line of the kernel, on one core
  core                         which core this is
  print tensor                 its first elements; "?" is undefined
  tensor EXPR [FIRST [COUNT]]  other elements
A fault stops here too, with the kernel's frames on the stack."""


def read(address: int, size: int) -> bytes:
    return bytes(gdb.selected_inferior().read_memory(address, size))


def state() -> tuple[int, ...]:
    """The fields of halo_debugger: the core's name, its buffers, their size, and its block index."""
    return struct.unpack("4Q", read(int(gdb.parse_and_eval("(unsigned long) &halo_debugger")), 32))


def string_at(address: int) -> str:
    return gdb.Value(address).cast(gdb.lookup_type("char").pointer()).string(errors="replace")


def number(type_name: str, value: Any) -> str:
    if type_name == "bfloat16_t":
        value = struct.unpack("f", struct.pack("I", value << 16))[0]
    return f"{value:g}" if isinstance(value, float) else str(value)


class Tensor:
    """A LocalTensor or a GlobalTensor."""

    def __init__(self, value: gdb.Value) -> None:
        is_local = "LocalTensor" in value.type.strip_typedefs().name
        fields = value["halo_view" if is_local else "halo_pointer"]
        self.type_name, self.format = TYPES[int(fields["type"])]
        self.item = struct.calcsize(self.format)
        self.data, self.known, self.place = int(fields["address"]), None, "GM"
        if not is_local:
            self.size = int(value["size_"]) if 0 < int(value["size_"]) < UNKNOWN_SIZE else UNKNOWN_SIZE
            return
        if not int(fields["buffer"]):
            raise gdb.MemoryError("it has no memory")
        _, buffers, buffer_bytes, _ = state()
        data, known, memory = struct.unpack("2QB", read(buffers + int(fields["buffer"]) * buffer_bytes, 17))
        address = int(fields["address"])
        self.data, self.known = data + address, known + address
        self.place = f"{MEMORIES[memory]} at {address}"
        self.size = (int(fields["size_end"]) - address) // self.item

    def elements(self, first: int, count: int) -> Iterator[str]:
        for index in range(first, min(first + count, self.size)):
            at = index * self.item
            if self.known is not None and set(read(self.known + at, self.item)) != {0xFF}:
                yield "?"
            else:
                yield number(self.type_name, *struct.unpack(self.format, read(self.data + at, self.item)))

    def show(self, first: int, count: int) -> str:
        shown: list[str] = []
        with contextlib.suppress(gdb.MemoryError):  # A GlobalTensor need not know its size.
            shown.extend(self.elements(first, count))
        more = ["..."] if first + len(shown) < self.size else []
        size = "" if self.size == UNKNOWN_SIZE else self.size
        return f"{self.type_name}[{size}] in {self.place} = {{{', '.join(shown + more)}}}"


class Printer:
    def __init__(self, describe: Callable[[], str]) -> None:
        self.describe = describe

    def to_string(self) -> str:
        try:
            return self.describe()
        except (gdb.MemoryError, IndexError):
            return "<not set up yet>"


def find_printer(value: gdb.Value) -> Printer | None:
    if value.type.strip_typedefs().code == gdb.TYPE_CODE_REF:
        value = value.referenced_value()
    name = value.type.strip_typedefs().unqualified().name or ""
    if str(value.type.strip_typedefs()) in ("uint8_t *", "unsigned char *"):
        return Printer(lambda: hex(int(value)))  # A GM_ADDR, which is no string.
    if name in ("half", "bfloat16_t"):
        raw = struct.pack("H", int(value["halo_bits"]))
        return Printer(lambda: number(name, *struct.unpack("e" if name == "half" else "H", raw)))
    if re.fullmatch(r"AscendC::(Local|Global)Tensor<[^:]*>", name):
        return Printer(lambda: Tensor(value).show(0, 16))
    return None


class Block(gdb.Function):
    """$block() is GetBlockIdx() of the core that is running."""

    def invoke(self) -> int:
        return state()[3]


class ShowCore(gdb.Command):
    """Says which core is running."""

    def invoke(self, argument: str, from_tty: bool) -> None:
        name, _, _, index = state()
        print(f"On {string_at(name)}; GetBlockIdx() is {index}." if name else "No core is running.")


class ShowTensor(gdb.Command):
    """tensor EXPR [FIRST [COUNT]] prints COUNT elements of a tensor, 64 unless given, from FIRST on."""

    def invoke(self, argument: str, from_tty: bool) -> None:
        expression, *bounds = gdb.string_to_argv(argument) or [""]
        value = gdb.parse_and_eval(expression)
        if value.type.code == gdb.TYPE_CODE_REF:
            value = value.referenced_value()
        if "Tensor<" not in (value.type.strip_typedefs().name or ""):
            raise gdb.GdbError(f"{expression} is not a LocalTensor or a GlobalTensor.")
        first, count = [*(int(gdb.parse_and_eval(each)) for each in bounds), *(0, 64)[len(bounds) :]][:2]
        print(Tensor(value).show(first, count))


class Start(gdb.Command):
    """halo-start ENTRY runs to the start of the entry."""

    def invoke(self, entry: str, from_tty: bool) -> None:
        gdb.execute("set breakpoint pending on")
        gdb.execute("set startup-with-shell off")
        gdb.execute("set print inferior-events off")
        gdb.execute("set filename-display basename")
        gdb.execute("skip -gfile */runtime/include/ascendc/*.h", to_string=True)
        gdb.Breakpoint("halo_stopped", internal=True).silent = True
        gdb.execute(f"tbreak -qualified {entry}", to_string=True)
        gdb.execute("run")
        print(HELP)


def on_stop(event: gdb.StopEvent) -> None:
    if not any(each.location == "halo_stopped" for each in getattr(event, "breakpoints", ())):
        gdb.execute("core")
        return
    message = string_at(int(gdb.parse_and_eval("*(unsigned long*) &halo_fault")))
    print("Fault: " + re.sub("\x01([LB])[^\x02]*\x02(\\d+)\x03", mark_text, message))
    gdb.execute("core")
    frame = gdb.newest_frame()
    while frame and (
        frame.find_sal().symtab is None or "/runtime/include/" in frame.find_sal().symtab.filename
    ):
        frame = frame.older()
    if frame:
        frame.select()
        gdb.execute("frame")


def mark_text(mark: re.Match[str]) -> str:
    return f"line {mark[2]}" if mark[1] == "L" else f"the buffer from line {mark[2]}"


Block("block")
ShowCore("core", gdb.COMMAND_STATUS)
ShowTensor("tensor", gdb.COMMAND_DATA, gdb.COMPLETE_EXPRESSION)
Start("halo-start", gdb.COMMAND_RUNNING)
gdb.pretty_printers.append(find_printer)
gdb.events.stop.connect(on_stop)
