"""Graph Kernel JSON: the files in which MindSpore hands a group of fused operators to a compiler."""

from __future__ import annotations

import math
import os
from collections import defaultdict

import numpy as np

import halo
from halo.errors import FormatError, UnsupportedError
from halo.frontends.common import MOST_NESTED_VIEWS, note_origin, unsupported
from halo.frontends.graph_kernel.document import Graph, Operand, Operator, read_graph
from halo.frontends.graph_kernel.operators import BROADCASTS, REARRANGEMENTS, TRANSLATIONS
from halo.lang import dtypes
from halo.ops import views
from halo.ops.core import Tensor, View, compute

_ASSIGNMENTS = {"Assign": 2, "InplaceAssign": 3}  # With their numbers of operands.
_NEED_POSITIVES = ("Sqrt", "Rsqrt", "Log", "Pow")
_ROW_MAJOR = ("DefaultFormat", "ND", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC")


def from_graph_kernel(path: str | os.PathLike[str]) -> list[halo.Func]:
    """The outputs of a Graph Kernel file in its order, then any other inputs that it assigns to.

    Inputs keep the file's tensor names, and stages are named after the tensors that they compute.
    """
    graph = read_graph(path)
    _check_support(graph)
    return _Reader(graph).outputs()


def _check_support(graph: Graph) -> None:
    uses = defaultdict(list)
    for op in graph.operators:
        if op.kind not in TRANSLATIONS and op.kind not in _ASSIGNMENTS:
            reason = " (its source code is never run)" if op.kind == "Custom" else ""
            uses[f"operator {op.kind}{reason}"].append(op.result.name)
        for each in (*op.operands, op.result):
            if not _knows_layout(op, each.layout):
                uses[f'{op.kind} with the format "{each.layout}"'].append(op.result.name)
    for each in (*graph.inputs, *(each for op in graph.operators for each in (*op.operands, op.result))):
        if each.dtype not in dtypes.NAMES:
            uses[f"type {each.dtype}"].append(each.name)
    if uses:
        raise unsupported(graph.file, uses)


def _knows_layout(op: Operator, layout: str) -> bool:
    """Most operators work on the physical shape, whatever it stands for. Products and broadcasts do not."""
    if layout in _ROW_MAJOR or (layout == "FRACTAL_NZ" and op.kind != "Conv2D"):
        return True
    if op.kind in ("MatMul", "BatchMatMul", "Conv2D"):
        return False
    ranks = {len(each.shape) for each in (*op.operands, op.result) if math.prod(each.shape) > 1}
    return op.kind not in BROADCASTS or len(ranks) < 2 or layout == "NC1HWC0"


def _alike(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """The format writes a scalar's shape as [] in one place and as [1] in another."""
    return first == second or math.prod(first) == math.prod(second) == 1


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.kinds = graph, {op.kind for op in graph.operators}
        self.values: dict[str, Tensor] = {}
        self.depths: dict[str, int] = defaultdict(int)
        self.inputs: dict[str, halo.Input] = {}
        self.assigned: dict[str, Tensor] = {}  # The last value given to each input.
        self.handles: dict[str, str] = {}  # Results that only stand for the input that was assigned to.
        for described in graph.inputs:
            self._require_new(described)
            declared = halo.Input(
                described.name, described.shape, described.dtype, range=self._test_range(described)
            )
            self.values[described.name] = self.inputs[described.name] = declared
        for op in graph.operators:
            self._require_new(op.result)
            self._add(op, [self._read(operand) for operand in op.operands])

    def outputs(self) -> list[halo.Func]:
        overwritten = {name: self._overwrite(name, value) for name, value in self.assigned.items()}
        outputs: list[halo.Func] = []
        for described in self.graph.outputs:
            value = overwritten.get(self.handles.get(described.name, described.name)) or self._read(described)
            if not isinstance(value, halo.Func) or value in outputs:
                value = _stage(described, value)
            outputs.append(value)
        outputs += [func for func in overwritten.values() if func not in outputs]
        if not outputs:
            raise FormatError(f"In {self.graph.file}, output_desc is empty")
        note_origin(outputs, self.inputs.values())
        return outputs

    def _test_range(self, described: Operand) -> tuple[float, float] | None:
        """Random data for which the results are mostly numbers, and so worth comparing."""
        if dtypes.is_float(described.dtype):
            return None if self.kinds.isdisjoint(_NEED_POSITIVES) else (0.25, 1.0)
        return (0, 2) if dtypes.is_integer(described.dtype) and "Gather" not in self.kinds else None

    def _error(self, place: str, problem: str, *details: str) -> FormatError:
        return FormatError(f"In {self.graph.file}, {place} {problem}", *details)

    def _require_new(self, described: Operand) -> None:
        if described.name in self.values:
            raise self._error(described.place, f'defines the tensor "{described.name}" a second time')

    def _read(self, described: Operand) -> Tensor:
        name = described.name
        if described.value is not None and name not in self.values:
            return self._constant(described)
        if name not in self.values:
            later = any(op.result.name == name for op in self.graph.operators)
            problem = (
                "before it is defined: the graph is out of order or has a cycle"
                if later
                else "which is unknown"
            )
            raise self._error(described.place, f'reads the tensor "{name}", {problem}')
        value = self.values[name]
        if not _alike(value.shape, described.shape) or value.dtype != described.dtype:
            raise self._error(
                described.place,
                f'says that "{name}" is {described.dtype} {list(described.shape)}',
                f"It was defined as {value.dtype} {list(value.shape)}.",
            )
        return value if value.shape == described.shape else views.reshaped(value, described.shape)

    def _constant(self, described: Operand) -> Tensor:
        numbers = described.value if isinstance(described.value, list) else [described.value]
        try:
            rounded = [dtypes.convert(number, described.dtype) for number in numbers]
        except OverflowError:
            raise self._error(described.place, f"has a value too large for {described.dtype}") from None
        if len(rounded) == 1:
            return View(described.shape, described.dtype, lambda *_: rounded[0])
        if len(rounded) != math.prod(described.shape):
            raise self._error(
                described.place, f"has {len(rounded)} values for the shape {list(described.shape)}"
            )
        return halo.Constant(described.name, np.reshape(rounded, described.shape), described.dtype)

    def _add(self, op: Operator, operands: list[Tensor]) -> None:
        place = f'{op.place} ({op.kind}, giving "{op.result.name}")'
        try:
            value = (
                self._assign(op, operands) if op.kind in _ASSIGNMENTS else TRANSLATIONS[op.kind](op, operands)
            )
            if op.result.name in self.handles:
                self.depths[op.result.name] = self.depths[self.handles[op.result.name]]
            else:
                value = self._as_declared(op, value)
        except UnsupportedError as error:
            raise UnsupportedError(
                f"In {self.graph.file}, {place} is not supported", f"{error.headline}."
            ) from None
        except halo.AlgorithmError as error:
            raise self._error(place, "is not valid", f"{error.headline}.") from None
        except (ValueError, TypeError, IndexError, ZeroDivisionError, OverflowError) as error:
            raise self._error(place, "has attributes that do not suit its operands", str(error)) from None
        self.values[op.result.name] = value

    def _as_declared(self, op: Operator, value: Tensor) -> Tensor:
        result = op.result
        if not _alike(value.shape, result.shape):
            raise halo.AlgorithmError(
                f"Its result has the shape {list(value.shape)}, not {list(result.shape)}"
            )
        value = views.reshaped(value, result.shape)
        depth = 1 + max((self.depths[operand.name] for operand in op.operands), default=0)
        if op.kind not in REARRANGEMENTS or depth > MOST_NESTED_VIEWS or value.dtype != result.dtype:
            return _stage(result, value)
        self.depths[result.name] = depth
        return value

    def _assign(self, op: Operator, operands: list[Tensor]) -> Tensor:
        if len(operands) != _ASSIGNMENTS[op.kind]:
            raise halo.AlgorithmError(f"It takes {_ASSIGNMENTS[op.kind]} operands, not {len(operands)}")
        name = self.handles.get(op.operands[0].name, op.operands[0].name)
        if name not in self.inputs:
            raise halo.AlgorithmError(f'It writes "{name}", which is not an input')
        target, new = self.inputs[name], operands[1]
        new = views.broadcast(views.reshaped(new, ()) if math.prod(new.shape) == 1 else new, target.shape)
        self.values[name] = self.assigned[name] = View(target.shape, target.dtype, lambda *i: new[i])
        self.depths[name] = self.depths[op.operands[1].name] + 1
        if self.depths[name] > MOST_NESTED_VIEWS:
            self.values[name], self.depths[name] = _stage(op.operands[0], self.values[name]), 0
        if op.kind == "Assign" or op.attributes.get("fake_output"):
            self.handles[op.result.name] = name
        return self.values[name] if op.kind == "Assign" else operands[2]

    def _overwrite(self, name: str, value: Tensor) -> halo.Func:
        func = halo.Func(name, inplace=self.inputs[name])
        indices = halo.vars(" ".join(f"i{axis}" for axis in range(len(func.shape))))
        func[indices] = value[indices]
        return func


def _stage(described: Operand, value: Tensor) -> halo.Func:
    return compute(described.name, value.shape, lambda *i: value[i], described.dtype)
