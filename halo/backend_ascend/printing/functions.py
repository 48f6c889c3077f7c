"""The function that one kind of core runs: its memory map, its tensors and its statements."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from halo.backend_ascend.host import Entry
from halo.backend_ascend.memory import stride_of
from halo.backend_ascend.printing.helpers import HELPER_NAMES
from halo.backend_ascend.printing.layout import INDENT, folded, table
from halo.backend_ascend.printing.names import Names
from halo.backend_ascend.printing.scalars import C_TYPES, parameter_type
from halo.backend_ascend.printing.statements import StatementPrinter
from halo.backend_ascend.program import BYTES, CORE, CORES, HALF, Block, Local, Routine
from halo.backend_ascend.program.traversal import locals_in
from halo.lang.nodes import Node, Tensor
from halo.schedule.facts import Facts

_POSITIONS = {"UB": "VECCALC", "L1": "A1", "L0A": "A2", "L0B": "B2", "L0C": "CO1", "BT": "C2"}


def parameters_of(entry: Entry, names: Names) -> dict[Tensor | Node, tuple[str, str]]:
    """The C++ type and the name of each of the entry's parameters."""
    # Sizes are named first, since they are the ones that a reader meets throughout.
    types: dict[Any, str] = {each: C_TYPES[parameter_type(each)] for each in entry.scalars}
    given = {each: names.of(each, each.name) for each in (*types, *entry.buffers)}
    return {each: (types.get(each, "GM_ADDR"), given[each]) for each in (*entry.buffers, *types)}


class CoreFunction:
    """`used` are the parameters of the entry that it takes."""

    def __init__(self, name: str, block: Block, routine: Routine, entry: Entry, facts: Facts) -> None:
        self.name = name
        self._routine = routine
        self._block = block
        self._names = Names({*HELPER_NAMES, name})
        self._parameters = parameters_of(entry, self._names)
        self._globals: dict[tuple[Tensor, str], str] = {}
        self._sharers: dict[object, list[Local]] = defaultdict(list)
        for buffer in locals_in(block):
            self._sharers[self._identity(buffer)].append(buffer)
        for variable in (CORE, CORES, HALF):
            self._names.of(variable, variable.name)
        self._printer = StatementPrinter(block, facts, self._names, self._tensor)
        self.helpers = self._printer.scalars.helpers
        buffers = {buffer for buffer, _ in self._globals}
        needed = {*buffers, *self._printer.mentioned}
        # The entry passes them all, even a size that printing has simplified away.
        self.used = [each for each in self._parameters if each in needed or name == entry.function]

    @property
    def statements(self) -> list[str]:
        return self._printer.lines

    def lines(self) -> list[str]:
        parameters = [" ".join(self._parameters[each]) for each in self.used]
        sections = (self._global_tensors(), self._local_tensors(), self._core_numbers(), self.statements)
        body = [line for section in sections if section for line in ("", *section)][1:]
        return [
            *self._memory_map(),
            *folded(f"__aicore__ inline void {self.name}(", parameters, ")"),
            "{",
            *body,
            "}",
        ]

    def _identity(self, buffer: Local) -> object:
        """Temporaries that have one name, type and address are one tensor to the reader."""
        if buffer not in self._routine.addresses or buffer in self._routine.copies:
            return buffer
        return buffer.name, buffer.dtype, buffer.memory, self._routine.addresses[buffer]

    def _tensor(self, buffer: Tensor, dtype: str) -> str:
        if isinstance(buffer, Local):
            name = self._local_name(buffer)
            same = C_TYPES[dtype] == C_TYPES[buffer.dtype]
            return name if same else f"{name}.ReinterpretCast<{C_TYPES[dtype]}>()"
        key = buffer, C_TYPES[dtype]
        if key not in self._globals:
            view = "" if C_TYPES[dtype] == C_TYPES[buffer.dtype] else f" {dtype}"
            self._globals[key] = self._names.fresh(f"{buffer.name}{view} Gm")
        return self._globals[key]

    def _local_name(self, buffer: Local) -> str:
        clashes = any(getattr(each, "name", None) == buffer.name for each in self._parameters)
        return self._names.of(
            self._identity(buffer), f"{buffer.name} {buffer.memory}" if clashes else buffer.name
        )

    def _placed(self) -> dict[str, list[tuple[Local, int, int]]]:
        """For each memory, its tensors in order of address, with the address and bytes of each."""
        placed: dict[str, list[tuple[Local, int, int]]] = defaultdict(list)
        for sharers in self._sharers.values():
            largest = max(sharers, key=stride_of)
            nbytes = stride_of(largest) * self._routine.copies.get(largest, 1)
            placed[largest.memory].append((largest, self._routine.addresses[largest], nbytes))
        return {
            memory: sorted(placed[memory], key=lambda each: each[1])
            for memory in _POSITIONS
            if memory in placed
        }

    def _memory_map(self) -> list[str]:
        rows = [("memory", "address", "bytes", "tensor", "holds")]
        for memory, tensors in self._placed().items():
            for buffer, address, nbytes in tensors:
                copies = f", {self._routine.copies[buffer]} copies" if buffer in self._routine.copies else ""
                rows.append(
                    (
                        memory,
                        str(address),
                        str(nbytes),
                        self._local_name(buffer),
                        f"{buffer.layout} {buffer.dtype}{copies}",
                    )
                )
        if len(rows) == 1:
            return []
        heading = "// Memory map. Tensors that overlap are never needed at the same time."
        return [heading, *(f"//   {line}" for line in table(rows, right=(1, 2)))]

    def _global_tensors(self) -> list[str]:
        lines = []
        for (buffer, kind), name in self._globals.items():
            lines.append(f"AscendC::GlobalTensor<{kind}> {name};")
            lines.append(
                f"{name}.SetGlobalBuffer(reinterpret_cast<__gm__ {kind}*>({self._parameters[buffer][1]}));"
            )
        return [INDENT + line for line in lines]

    def _local_tensors(self) -> list[str]:
        pipe = self._names.fresh("pipe")
        lines, tensors = [f"AscendC::TPipe {pipe};"], []
        for memory, placed in self._placed().items():
            pool = self._names.fresh(memory.lower())
            lines.append(f"AscendC::TBuf<AscendC::TPosition::{_POSITIONS[memory]}> {pool};")
            lines.append(
                f"{pipe}.InitBuffer({pool}, {max(address + nbytes for _, address, nbytes in placed)});"
            )
            for buffer, address, nbytes in placed:
                count, kind = nbytes // BYTES[buffer.dtype], C_TYPES[buffer.dtype]
                tensors.append(
                    f"auto {self._local_name(buffer)} = {pool}.GetWithOffset<{kind}>({count}, {address});"
                )
        release = (
            f"{pipe}.Destroy();  // The tensors stay valid, and every event id is free for the flags below."
        )
        return [INDENT + line for line in (*lines, *tensors, release)]

    def _core_numbers(self) -> list[str]:
        shared = bool(self._routine.cube) and self._block is self._routine.vector
        values = {
            CORE: "AscendC::GetBlockIdx() / 2" if shared else "AscendC::GetBlockIdx()",
            CORES: "AscendC::GetBlockNum()",
            HALF: "AscendC::GetSubBlockIdx()",
        }
        return [
            f"{INDENT}const int64_t {self._printer.name_of(variable)} = {value};"
            for variable, value in values.items()
            if variable in self._printer.mentioned
        ]
