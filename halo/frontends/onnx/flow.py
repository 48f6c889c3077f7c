"""Which nodes read each tensor, and which tensors pass between layers."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from halo.frontends.onnx.call import TRANSLATIONS
from halo.frontends.onnx.model import Model


def only_moves(node: Any) -> bool:
    return TRANSLATIONS[node.op_type].kind == "view" or node.op_type == "Concat"


class Flow:
    def __init__(self, model: Model) -> None:
        self.outputs = [each.name for each in model.graph.output]
        self._readers: dict[str, list[Any]] = defaultdict(list)
        for node in model.nodes:
            for name in filter(None, dict.fromkeys(node.input)):
                self._readers[name].append(node)
        # Products that give angles, as for a rotary embedding: a narrow position would lose its low bits.
        self.angles = _angles(model)
        # These are narrow if the model runs narrow. The rest stay wide: they are expected to stay on chip.
        self.between_layers = (_layer_inputs(model, self.angles) | self._bare_products(model)).difference(
            self.outputs, self.angles
        )

    def is_read(self, name: str) -> bool:
        return bool(self._readers.get(name)) or name in self.outputs

    def only_reader(self, name: str) -> Any:
        """The one node that needs the elements of `name`, or None."""
        readers = [node for node in self._readers[name] if node.op_type != "Shape"]
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    def _bare_products(self, model: Model) -> set[str]:
        """The products that no reader can finish on chip."""
        bare: set[str] = set()
        first_read: dict[tuple[str, ...], str] = {}
        for node in model.nodes:
            if TRANSLATIONS[node.op_type].kind != "product":
                continue
            name, reader = node.output[0], self.only_reader(node.output[0])
            if reader is not None and reader.op_type == "BatchNormalization":
                name, reader = reader.output[0], self.only_reader(reader.output[0])
            if reader is None or only_moves(reader):
                bare.add(name)
            elif (first := first_read.setdefault(tuple(reader.output), name)) != name:
                bare.add(first)  # A node that reads two products can finish only one.
        return bare


def _angles(model: Model) -> set[str]:
    turned: set[str] = set()
    for node in reversed(model.nodes):
        carries = only_moves(node) or node.op_type in ("Cast", "Mul")
        if node.op_type in ("Sin", "Cos") or (carries and not turned.isdisjoint(node.output)):
            turned.update(node.input)
    products = (node for node in model.nodes if node.op_type in ("MatMul", "Einsum"))
    return turned.intersection(name for node in products for name in node.output)


def _layer_inputs(model: Model, angles: set[str]) -> set[str]:
    found: set[str] = set()
    for node in reversed(model.nodes):
        is_layer = TRANSLATIONS[node.op_type].kind in ("product", "window", "norm")
        is_layer = is_layer and angles.isdisjoint(node.output)
        if is_layer or (only_moves(node) and not found.isdisjoint(node.output)):
            # A mask stays wide: narrowed, the lowest float32 would become -inf.
            found.update(node.input[:3] if node.op_type == "Attention" else node.input)
    return found
