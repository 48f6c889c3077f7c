"""Goes through a model's nodes in order, translating each."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import onnx
import sympy

import halo
from halo.errors import FormatError, UnsupportedError
from halo.frontends.common import note_origin, shape_problem, unsupported
from halo.frontends.onnx import attention, layout, pointwise, products, reductions  # noqa: F401 - fill the table
from halo.frontends.onnx.branches import branch_nodes
from halo.frontends.onnx.call import TRANSLATIONS, Call, translates
from halo.frontends.onnx.flow import Flow
from halo.frontends.onnx.folding import Folder
from halo.frontends.onnx.interface import Dimensions, check_declared, declare_input
from halo.frontends.onnx.model import Model, label, with_nodes
from halo.frontends.onnx.placement import Placement
from halo.frontends.onnx.values import MOST_LISTED, Computed, Known, Listed
from halo.frontends.onnx.weights import read_array, type_name
from halo.lang import dtypes
from halo.lang.expr import as_node
from halo.lang.nodes import substitute
from halo.lang.pipeline import Assumption
from halo.ops.core import ShapeError, Tensor, View, store


def translate(model: Model, precision: str, sizes: Mapping[str, int], fuse: bool) -> list[halo.Func]:
    dimensions = Dimensions(model, sizes)
    while True:
        _check_support(model)
        try:
            return Importer(model, dimensions, precision, fuse).outputs()
        except _Restart as restart:
            model = restart.model


class _Restart(Exception):
    """Two dimensions turned out to be one, or an `If` gave way to one of its branches."""

    def __init__(self, model: Model) -> None:
        self.model = model


@translates("If", "other", "then_branch else_branch")
def _take_branch(call: Call) -> NoReturn:
    condition, model = call.inputs[0], call.importer.model
    if not isinstance(condition, Known):
        raise UnsupportedError("Its condition is known only at run time")
    taken = branch_nodes(call.node, bool(condition.load().item()))
    raise _Restart(
        with_nodes(model, (new for old in model.nodes for new in (taken if old is call.node else [old])))
    )


def _check_support(model: Model) -> None:
    uses = defaultdict(list)
    for node in model.nodes:
        if node.domain not in ("", "ai.onnx") or node.op_type not in TRANSLATIONS:
            uses[f"operator {f'{node.domain}.' if node.domain else ''}{node.op_type}"].append(label(node))
            continue
        for attribute in node.attribute:
            if attribute.name not in TRANSLATIONS[node.op_type].attributes:
                uses[f"{node.op_type} with the attribute {attribute.name}"].append(label(node))
    for each in model.inputs:
        kind = each.type.WhichOneof("value")
        dtype = type_name(each.type.tensor_type.elem_type) if kind == "tensor_type" else kind
        if dtype and dtype not in dtypes.NAMES:
            uses[f"inputs of type {dtype}"].append(each.name)
    if uses:
        raise unsupported(model.file, uses)


class Importer:
    def __init__(self, model: Model, dimensions: Dimensions, precision: str, fuse: bool) -> None:
        self.model, self.flow, self._dimensions = model, Flow(model), dimensions
        self._absorbed: dict[str, Any] = {}  # By the tensor between them: a node that its producer did too.
        self._inputs = [declare_input(each, dimensions, model) for each in model.inputs]
        self._values: dict[str, View] = {x.name: Computed(x, x.dtype, stored=x.dtype) for x in self._inputs}
        self._values |= {
            each.name: _weight(each, model)
            for each in model.graph.initializer
            if self.flow.is_read(each.name)
        }
        self._folder = Folder()
        self._assumptions: dict[Any, Assumption] = {}
        self.placement = Placement(self.flow, self._values, precision, fuse)

    def outputs(self) -> list[halo.Func]:
        for node in self.model.nodes:
            if not any(name in self._values for name in node.output):
                with self._blaming(node):
                    self._add(node)
        for declared in (*self.model.graph.value_info, *self.model.graph.output):
            if declared.name in self._values:
                check_declared(declared, self._values[declared.name], self.model.file)
        outputs: list[halo.Func] = []
        for name in self.flow.outputs:
            stage = getattr(self._values[name], "source", None)
            if not isinstance(stage, halo.Func) or stage.name != name or stage in outputs:
                stage = store(name, self._values[name])
            outputs.append(stage)
        note_origin(outputs, self._inputs, list(self._assumptions.values()))
        return outputs

    def value(self, name: str) -> Any:
        return self._values.get(name)

    def assume(self, node: Any, condition: Any) -> None:
        condition = sympy.sympify(condition)
        if condition is sympy.false:
            raise UnsupportedError("It needs the sizes to be fixed, with sizes={...}")
        if condition is not sympy.true and condition not in self._assumptions:
            self._assumptions[condition] = Assumption(as_node(condition), self._place(node))

    def operand(self, name: str, dtype: str, channels_last: bool) -> Tensor:
        """The tensor as the Cube can load it: from memory, and in `dtype`."""
        value = self._values[name]
        if isinstance(value, Known):
            return halo.Constant(name, value.load(), dtype)
        ready = (
            isinstance(value, Computed)
            and value.stored == dtype
            and (value.channels_last or not channels_last)
        )
        source = value if ready else self.placement.copy(name, dtype, channels_last)
        return View(source.shape, dtype, lambda *i: source[i])

    def dense(self, name: str) -> View:
        """The tensor with its elements in their logical order, which axes need if they are to merge."""
        value = self._values[name]
        if isinstance(value, Computed) and not value.dense:
            return self.placement.copy(name, value.stored or value.dtype, channels_last=False)
        return value

    def follower(self, call: Call, operator: str) -> Call | None:
        """The node that alone reads the result of `call`, as its first input, if it is an `operator`."""
        reader = self.flow.only_reader(call.node.output[0])
        if reader is None or reader.op_type != operator or reader.input[0] != call.node.output[0]:
            return None
        with self._blaming(reader):
            self._validate(reader)
        return Call(self, reader)

    def absorb(self, follower: Call) -> None:
        """Note that the result of the node in hand is that of its `follower`."""
        self._absorbed[follower.node.input[0]] = follower.node

    def _place(self, node: Any) -> str:
        return f'In {self.model.file}, node "{label(node)}" ({node.op_type})'

    @contextlib.contextmanager
    def _blaming(self, node: Any) -> Iterator[None]:
        place = self._place(node)
        try:
            yield
        except UnsupportedError as error:
            raise UnsupportedError(f"{place} is not supported", f"{error.headline}.") from None
        except (halo.AlgorithmError, halo.BoundsError) as error:
            if isinstance(error, ShapeError) and self._dimensions.unify(error.pairs):
                raise _Restart(self.model) from None
            pairs = error.pairs if isinstance(error, ShapeError) else ()
            varies = any(getattr(first - second, "free_symbols", None) for first, second in pairs)
            advice = "If it is valid at some sizes only, fix them with sizes={...}." if varies else ""
            raise FormatError(f"{place} is not valid", f"{error.headline}.", advice) from None
        except onnx.checker.ValidationError as error:
            raise FormatError(f"{place} is not valid", str(error).split("\n")[0]) from None
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise FormatError(
                f"{place} has attributes or inputs that do not suit each other", str(error)
            ) from None

    def _validate(self, node: Any) -> None:
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": self.model.opset}
        # Tensors are left out: the checker would look for their files, and weights.py has the rules for that.
        bare = onnx.helper.make_node(node.op_type, node.input, node.output, node.name)
        bare.attribute.extend(
            each for each in node.attribute if each.name != "value" or not each.HasField("t")
        )
        if node.op_type not in ("Constant", "If"):
            onnx.checker.check_node(bare, context)

    def _add(self, node: Any) -> None:
        self._validate(node)
        call = Call(self, node)
        results = TRANSLATIONS[node.op_type].function(call)
        for name, result in zip(
            node.output, results if isinstance(results, list) else [results], strict=False
        ):
            if not self.flow.is_read(name):
                continue
            if problem := shape_problem(result.shape):
                raise halo.AlgorithmError(f"Its result {problem}")
            for extent in result.shape:
                call.assume(extent >= 0)
            final = self._absorbed[name].output[0] if name in self._absorbed else name
            self._values[name] = self._values[final] = self._kept(call, final, _unstored(result))
        for name in node.output:
            if self.flow.is_read(name) and name not in self._values:
                raise UnsupportedError(f'halo does not compute its output "{name}"')

    def _kept(self, call: Call, name: str, result: View) -> View:
        """What `name` stands for from now on."""
        if isinstance(result, Known | Listed | Computed):
            return result
        return self._folder.folded(call, name, result) or self.placement.place(call, name, result)


def _weight(tensor: Any, model: Model) -> Known:
    load = functools.partial(read_array, tensor, model.file, model.folder)
    array = load()  # Once now, so that a bad file is refused before any work is done.
    return (
        Known.of(tensor.name, array)
        if array.size <= MOST_LISTED**2
        else Known(tensor.name, array.shape, array.dtype.name, load)
    )


def _unstored(result: Any) -> View:
    """A `Func` from halo.ops as a view, so that its type and layout can still be chosen."""
    if not isinstance(result, halo.Func):
        return result
    (definition,) = result._tensor.definitions

    def element(*indices: Any) -> Any:
        replacements = dict(zip(definition.variables, map(as_node, indices), strict=True))
        return halo.Expr(substitute([definition.value], replacements)[0])

    return View(result.shape, result.dtype, element)
