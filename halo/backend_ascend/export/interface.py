"""What the caller of an exported kernel passes and gets, under names that C++ and Python both accept."""

from __future__ import annotations

import keyword
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from halo.backend_ascend.compiler import Compiled
from halo.backend_ascend.export.requirements import assumed_by, requirements_of
from halo.backend_ascend.host import input_of
from halo.backend_ascend.printing.helpers import HELPER_NAMES
from halo.backend_ascend.printing.names import Names
from halo.backend_ascend.printing.scalars import parameter_type
from halo.chips import Chip
from halo.lang.indexing import poly
from halo.lang.nodes import Node, Parameter, Size
from halo.lang.pipeline import Pipeline
from halo.lang.tensors import ConstantTensor
from halo.schedule.algorithm.bounds import BoundsCheck
from halo.schedule.tiles import Buffer

# What the templates call their own fields, arguments and variables.
_TAKEN = """
    at blocks c10_npu executor impl_mode kernel_name load offsets scratch self stream t tiling torch variant
    workspace workspaceBytes workspaceSize Call Require Tiling
""".split()  # noqa: SIM905


def is_narrowed(scalar: Node) -> bool:
    """Whether its field of the tiling struct is narrower than the integers of PyTorch and aclnn."""
    return parameter_type(scalar) == "int32" and scalar.dtype != "bool"


@dataclass(frozen=True)
class Source:
    """A size is extent `axis` of input number `tensor`, plus `shift`."""

    tensor: int
    axis: int
    shift: int

    @property
    def shift_text(self) -> str:
        return f" {'+' if self.shift > 0 else '-'} {abs(self.shift)}" if self.shift else ""


class Interface:
    def __init__(self, compiled: Compiled, chip: Chip, bounds: BoundsCheck, pipeline: Pipeline) -> None:
        self.compiled, self.chip = compiled, chip
        self.requirements = assumed_by(pipeline) | requirements_of(bounds.open)
        program = compiled.program
        # In the order in which they were declared, whichever is read first.
        self.inputs = sorted(program.inputs, key=lambda each: input_of(each).serial)
        self.outputs = program.outputs
        self.tensors = list(dict.fromkeys([*self.inputs, *self.outputs]))
        self.scalars: list[Size | Parameter] = [*program.sizes, *program.parameters]
        self.stem = Names().stem(program.name).lower()
        self.struct = f"{self.stem.title().replace('_', '')}Tiling"
        functions = (entry.function for entry in compiled.entries)
        names = Names([*_TAKEN, *HELPER_NAMES, *keyword.kwlist, *functions, self.struct])
        self._names: dict[Any, str] = {
            each: names.of(each, each.name) for each in (*self.scalars, *self.tensors)
        }

    def name_of(self, thing: Any) -> str:
        return self._names[thing]

    @property
    def constants(self) -> list[Buffer]:
        return [each for each in self.inputs if isinstance(each.argument, ConstantTensor)]

    @property
    def fresh_outputs(self) -> list[Buffer]:
        """The outputs that are not in place."""
        return self.tensors[len(self.inputs) :]

    @cached_property
    def sources(self) -> dict[Node, Source]:
        """Where to read each size that an input's shape gives away."""
        found: dict[Node, Source] = {}
        for position, buffer in enumerate(self.inputs):
            for axis, extent in enumerate(map(poly, buffer.shape)):
                size = (extent - extent.offset).node
                if isinstance(size, Size):
                    found.setdefault(size, Source(position, axis, -extent.offset))
        return found

    @property
    def passed_scalars(self) -> list[Size | Parameter]:
        """The parameters, then the sizes that no shape gives away."""
        return sorted(
            (each for each in self.scalars if each not in self.sources),
            key=lambda each: isinstance(each, Size),
        )
