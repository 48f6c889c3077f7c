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
from halo.ops.core import Tensor, View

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

    def narrow(self, dtype: str) -> str:
        """The type in which this product takes an operand that is `dtype` in the model."""
        return (
            dtype
            if self.node.output[0] in self.importer.flow.angles
            else self.importer.placement.narrow(dtype)
        )

    def operand(self, position: int, channels_last: bool = False) -> Tensor:
        """An input of a product, as the Cube can load it."""
        dtype = self.narrow(self.inputs[position].dtype)
        return self.importer.operand(self.node.input[position], dtype, channels_last)

    def assume(self, condition: Any) -> None:
        """Read the node only for the sizes that meet `condition`. A launch with others is refused."""
        self.importer.assume(self.node, condition)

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

    def number(self, position: int) -> Any:
        """The input as a Python number, or None unless it is one element that is known now."""
        value = self.optional(position)
        return value.load().item() if isinstance(value, Known) and math.prod(value.shape) == 1 else None

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute that has one of these values, by default the first."""
        value = self.attribute(name, allowed[0])
        if value not in allowed:
            listed = ", ".join(map(repr, allowed))
            raise halo.UnsupportedError(f"Its {name} is {value!r:.60}, which is none of {listed}")
        return value

    def same_types(self, *tensors: View | None) -> str:
        types = list(dict.fromkeys(each.dtype for each in tensors if each is not None))
        if len(types) > 1:
            raise halo.AlgorithmError(f"Its inputs must have one type, but have {' and '.join(types)}")
        return types[0]
