"""Goes through a model's nodes, deciding for each result whether it is folded, viewed or stored, and how."""

from __future__ import annotations

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

import halo
from halo.errors import FormatError, UnsupportedError
from halo.frontends.common import MOST_NESTED_VIEWS, declare_inputs, shape_problem, unsupported
from halo.frontends.onnx import layout, pointwise, products, reductions  # noqa: F401 - they fill the table
from halo.frontends.onnx.call import TRANSLATIONS, Call
from halo.frontends.onnx.interface import Dimensions, check_declared, declare_input
from halo.frontends.onnx.model import Model, label
from halo.frontends.onnx.values import MOST_LISTED, Computed, Known, Listed, listed
from halo.frontends.onnx.weights import constant_type, read_array, type_name
from halo.lang import dtypes
from halo.lang.expr import as_node
from halo.lang.nodes import substitute
from halo.ops import views
from halo.ops.core import ShapeError, Tensor, View, store

_MOST_FOLDED = 2**22  # Elements that folding may make out of fewer.


def translate(model: Model, precision: str, sizes: Mapping[str, int]) -> list[halo.Func]:
    _check_support(model)
    dimensions = Dimensions(model, sizes)
    while True:
        try:
            return Importer(model, precision, dimensions).outputs()
        except _Unified:
            continue


class _Unified(Exception):
    """Two dimensions that the file names differently turned out to be one, so the reading starts again."""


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
    def __init__(self, model: Model, precision: str, dimensions: Dimensions) -> None:
        self.model, self._precision, self._dimensions = model, precision, dimensions
        self._outputs = [each.name for each in model.graph.output]
        self._readers: dict[str, list[Any]] = defaultdict(list)
        for node in model.nodes:
            for name in dict.fromkeys(node.input):
                self._readers[name].append(node)
        self._narrow = self._narrow_tensors()
        self._absorbed: dict[str, Any] = {}  # By the tensor between them: a node that its producer did too.
        self._copies: dict[tuple[str, str, bool], Computed] = {}
        self._inputs = [declare_input(each, dimensions, model) for each in model.inputs]
        self._values: dict[str, View] = {x.name: Computed(x, x.dtype, stored=x.dtype) for x in self._inputs}
        for tensor in model.graph.initializer:
            if tensor.name in self._readers or tensor.name in self._outputs:
                load = functools.partial(read_array, tensor, model.file, model.folder)
                array = load()
                small = array.size <= MOST_LISTED**2
                self._values[tensor.name] = (
                    Known.of(tensor.name, array)
                    if small
                    else Known(tensor.name, array.shape, constant_type(tensor.data_type), load)
                )

    def outputs(self) -> list[halo.Func]:
        for node in self.model.nodes:
            if not any(name in self._values for name in node.output):
                with self._blaming(node):
                    self._add(node)
        for declared in (*self.model.graph.value_info, *self.model.graph.output):
            if declared.name in self._values:
                check_declared(declared, self._values[declared.name], self.model.file)
        outputs: list[halo.Func] = []
        for name in self._outputs:
            value = self._values[name]
            stage = value.stage if isinstance(value, Computed) else None
            outputs.append(
                stage if stage and stage.name == name and stage not in outputs else store(name, value)
            )
        declare_inputs(outputs, self._inputs)
        return outputs

    def value(self, name: str) -> Any:
        return self._values.get(name)

    def is_read(self, name: str) -> bool:
        return bool(name) and (bool(self._readers.get(name)) or name in self._outputs)

    def narrow(self, dtype: str) -> str:
        return self._precision if dtype == "float32" else dtype

    def operand(self, name: str, channels_last: bool = False) -> Tensor:
        """The tensor as the Cube can load it: from memory, in the type that the model runs in."""
        value = self._values[name]
        dtype = self.narrow(value.dtype)
        if isinstance(value, Known):
            return halo.Constant(name, value.load(), dtype)
        ready = (
            isinstance(value, Computed)
            and value.stored == dtype
            and (value.channels_last or not channels_last)
        )
        source = value if ready else self._copy(name, dtype, channels_last)
        return View(source.shape, dtype, lambda *i: source[i])

    def dense(self, name: str) -> View:
        """The tensor with its elements in their logical order, which axes need if they are to merge."""
        value = self._values[name]
        return (
            self._copy(name, value.stored, False)
            if isinstance(value, Computed) and not value.dense
            else value
        )

    def follower(self, call: Call, operator: str) -> Call | None:
        """The node that alone reads the result of `call`, as its first input, if it is an `operator`."""
        reader = self._only_reader(call.node.output[0])
        if reader is None or reader.op_type != operator or reader.input[0] != call.node.output[0]:
            return None
        with self._blaming(reader):
            self._validate(reader)
        return Call(self, reader)

    def absorb(self, follower: Call) -> None:
        """Note that the result of the node in hand is that of its `follower`."""
        self._absorbed[follower.node.input[0]] = follower.node

    def _only_reader(self, name: str) -> Any:
        readers = [node for node in self._readers[name] if node.op_type != "Shape"]
        return readers[0] if len(readers) == 1 and name not in self._outputs else None

    def _narrow_tensors(self) -> set[str]:
        """Those that pass between layers. The rest are left wide: they are expected to stay on chip."""
        narrow: set[str] = set()
        for node in reversed(self.model.nodes):
            kind = TRANSLATIONS[node.op_type].kind
            moves = kind == "view" or node.op_type == "Concat"
            if kind in ("product", "window", "norm") or (moves and not narrow.isdisjoint(node.output)):
                narrow.update(node.input)
        pending: dict[str, str] = {}  # The first product that a pointwise node was seen to read.
        for node in self.model.nodes:
            if TRANSLATIONS[node.op_type].kind == "product" and node.output:
                name, reader = node.output[0], self._only_reader(node.output[0])
                if reader is not None and reader.op_type == "BatchNormalization" and reader.output:
                    name, reader = reader.output[0], self._only_reader(reader.output[0])
                if (
                    reader is None
                    or TRANSLATIONS[reader.op_type].kind == "view"
                    or reader.op_type == "Concat"
                ):
                    narrow.add(name)
                elif pending.setdefault(label(reader), name) != name:  # Only one can be its epilogue.
                    narrow.add(pending[label(reader)])
        return narrow.difference(self._outputs)

    @contextlib.contextmanager
    def _blaming(self, node: Any) -> Iterator[None]:
        place = f'In {self.model.file}, node "{label(node)}" ({node.op_type})'
        try:
            yield
        except UnsupportedError as error:
            raise UnsupportedError(f"{place} is not supported", f"{error.headline}.") from None
        except (halo.AlgorithmError, halo.BoundsError) as error:
            if isinstance(error, ShapeError) and self._dimensions.unify(error.pairs):
                raise _Unified from None
            raise FormatError(f"{place} is not valid", f"{error.headline}.") from None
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
        if node.op_type != "Constant":
            onnx.checker.check_node(bare, context)

    def _add(self, node: Any) -> None:
        self._validate(node)
        call = Call(self, node)
        results = TRANSLATIONS[node.op_type].function(call)
        for name, result in zip(
            node.output, results if isinstance(results, list) else [results], strict=False
        ):
            if not self.is_read(name):
                continue
            if problem := shape_problem(result.shape):
                raise halo.AlgorithmError(f"Its result {problem}")
            final = self._absorbed[name].output[0] if name in self._absorbed else name
            self._values[name] = self._values[final] = self._kept(call, final, _unstored(result))
        for name in node.output:
            if self.is_read(name) and name not in self._values:
                raise UnsupportedError(f'halo does not compute its output "{name}"')

    def _kept(self, call: Call, name: str, result: View) -> View:
        """What `name` stands for from now on."""
        kind, inputs = TRANSLATIONS[call.operator].kind, [each for each in call.inputs if each is not None]
        if isinstance(result, Known | Listed | Computed):
            return result
        computed = [each for each in inputs if isinstance(each, Computed)]
        by_element = kind in ("view", "pointwise") or call.operator in ("Gather", "ReduceProd")
        if not computed and (folded := _folded(name, result, inputs, by_element)) is not None:
            return folded
        depth = 1 + max((each.depth for each in computed), default=0)
        if kind == "view" and depth <= MOST_NESTED_VIEWS and name not in self._outputs:
            source = computed[0] if computed else None
            return Computed(
                result,
                result.dtype,
                stored=source.stored if source else "",
                channels_last=bool(
                    source and source.channels_last and call.operator in ("Pad", "Slice", "Split")
                ),
                dense=self._stays_dense(call, source),
                depth=depth,
            )
        stored = self.narrow(result.dtype) if name in self._narrow else result.dtype
        if name in self._outputs:
            return self._stored(name, result, stored, None)
        return self._stored(call.name, result, stored, self._order(call, name, result, computed))

    def _stays_dense(self, call: Call, source: Computed | None) -> bool:
        if call.operator == "Transpose":
            return source is not None and source.order == _permutation(call.node, len(source.shape))
        return source is not None and source.dense and call.operator not in ("Expand", "Tile")

    def _order(
        self, call: Call, name: str, result: View, operands: Sequence[Computed]
    ) -> tuple[int, ...] | None:
        """The order in which the result's axes are stored, if not their own."""
        rank, kind = len(result.shape), TRANSLATIONS[call.operator].kind
        carried = any(each.channels_last and len(each.shape) == rank for each in operands)
        if call.operator == "Conv" or (carried and kind in ("pointwise", "window")):
            return _channels_last(rank)
        reader = self._only_reader(name)
        if call.operator == "MatMul" and reader is not None and reader.op_type == "Transpose":
            order = _permutation(reader, rank)
            return order if sorted(order) == list(range(rank)) and order[-1] == rank - 1 else None
        return None

    def _stored(self, name: str, value: View, dtype: str, order: tuple[int, ...] | None) -> Computed:
        narrowed = View(value.shape, dtype, lambda *i: value[i])
        if order is None:
            return Computed(store(name, narrowed), value.dtype, stored=dtype)
        func = store(name, views.transposed(narrowed, order))
        long_axes = [axis for axis in order if value.shape[axis] != 1]
        result = Computed(
            views.transposed(func, np.argsort(order).tolist()),
            value.dtype,
            stored=dtype,
            channels_last=order == _channels_last(len(order)),
            dense=long_axes == sorted(long_axes),
        )
        result.order = order
        return result

    def _copy(self, name: str, dtype: str, channels_last: bool) -> Computed:
        key, value = (name, dtype, channels_last), self._values[name]
        if key not in self._copies:
            order = _channels_last(len(value.shape)) if channels_last else None
            suffix = "channels_last" if channels_last else dtype or "copy"
            self._copies[key] = self._stored(f"{name}_{suffix}", value, dtype or value.dtype, order)
        return self._copies[key]


def _channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def _permutation(transpose: Any, rank: int) -> tuple[int, ...]:
    return next(
        (tuple(each.ints) for each in transpose.attribute if each.name == "perm"), tuple(range(rank))[::-1]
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


def _folded(name: str, result: View, inputs: Sequence[View], by_element: bool) -> View | None:
    """The result worked out now, from inputs that are known now, unless it is large or depends on sizes."""
    if not all(isinstance(extent, int) for extent in result.shape):
        return None
    count = math.prod(result.shape)
    symbolic = any(isinstance(each, Listed) for each in inputs)
    if count <= MOST_LISTED and by_element and symbolic:
        return listed(name, result.shape, result.dtype, [result[index] for index in np.ndindex(result.shape)])
    if not symbolic and count <= max([_MOST_FOLDED, *(math.prod(each.shape) for each in inputs)]):
        return Known.of(name, halo.reference(store(name, result)))
    return None
