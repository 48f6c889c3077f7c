"""One node as its translation sees it, and the table of translations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import onnx

import halo
from halo.frontends.onnx.model import label
from halo.frontends.onnx.values import MOST_LISTED, Known, Listed, simplified
from halo.frontends.onnx.weights import read_array
from halo.ops.core import View

if TYPE_CHECKING:
    from halo.frontends.onnx.importer import Importer

# A "view" only says where to read, and makes no stage. "pointwise" and "window" operators keep their
# operand's layout. "window", "product" and "norm" operators read narrow operands if the model runs narrow.
Kind = Literal["view", "pointwise", "window", "product", "norm", "other"]


class Translation(NamedTuple):
    kind: Kind
    function: Callable[[Call], Any]  # Gives a tensor, or a list with one for each output.
    attributes: frozenset[str]


TRANSLATIONS: dict[str, Translation] = {}


def translates(operators: str, kind: Kind, attributes: str = "") -> Callable[[Any], Any]:
    """Register the decorated function. A node with an attribute that is not listed is refused."""

    def register(function: Any) -> Any:
        for operator in operators.split():
            TRANSLATIONS[operator] = Translation(kind, function, frozenset(attributes.split()))
        return function

    return register


class Call:
    def __init__(self, importer: Importer, node: Any) -> None:
        self.importer, self.node, self.opset = importer, node, importer.model.opset
        self.name, self.operator = label(node), node.op_type
        self.inputs: list[Any] = [importer.value(name) if name else None for name in node.input]
        self._attributes = {each.name: each for each in node.attribute}

    def optional(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def wants(self, position: int) -> bool:
        """Whether anything reads this output."""
        return position < len(self.node.output) and self.importer.flow.is_read(self.node.output[position])

    def attribute(self, name: str, default: Any = None) -> Any:
        if name not in self._attributes:
            return default
        value = onnx.helper.get_attribute_value(self._attributes[name])
        if isinstance(value, onnx.TensorProto):
            return read_array(value, self.importer.model.file, self.importer.model.folder)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def integers(self, position: int, attribute: str = "", default: Any = None) -> Any:
        """The ints and sizes in an input that must be known now. Older opsets have it as `attribute`."""
        value = self.optional(position)
        if value is None:
            return self.attribute(attribute, default)
        if isinstance(value, Known) and math.prod(value.shape) <= MOST_LISTED**2:
            return [int(each) for each in value.load().reshape(-1)]
        if not isinstance(value, Listed):
            raise halo.UnsupportedError(
                f'Its input "{self.node.input[position]}" decides a shape, but is known only at run time'
            )
        items = [simplified(value[index]) for index in np.ndindex(value.shape)]
        for item in items:
            if isinstance(item, halo.Expr):
                raise halo.UnsupportedError(
                    f"The extent {item} needs the sizes to be fixed, with sizes={{...}}"
                )
        return items

    def fixed(self, position: int, attribute: str = "", default: Any = None) -> Any:
        """As `integers`, for axes and steps, which cannot depend on sizes."""
        values = self.integers(position, attribute, default)
        if values is not None and not all(isinstance(each, int) for each in values):
            raise halo.UnsupportedError(f"Its axes or steps {values} depend on run-time sizes")
        return values

    def scalar(self, position: int, default: Any = None) -> Any:
        value = self.optional(position)
        if value is not None and math.prod(value.shape) != 1:
            raise halo.AlgorithmError(f'Its input "{self.node.input[position]}" must be one number')
        return default if value is None else value[(0,) * len(value.shape)]

    def same_types(self, *tensors: View | None) -> str:
        types = list(dict.fromkeys(each.dtype for each in tensors if each is not None))
        if len(types) > 1:
            raise halo.AlgorithmError(f"Its inputs must have one type, but have {' and '.join(types)}")
        return types[0]
