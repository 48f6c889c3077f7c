"""The JSON of a Graph Kernel file, checked and turned into plain records."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from halo.errors import FormatError, UnsupportedError
from halo.frontends.common import read_bytes, shape_problem

_MOST_BYTES = 2**26
_MOST_OPERATORS = 20_000
_JSON_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


@dataclass(frozen=True)
class Operand:
    """A tensor as one place in the file describes it. Only a constant has a `value`."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    layout: str
    value: Any
    place: str

    @property
    def fractal(self) -> bool:
        return self.layout == "FRACTAL_NZ"


@dataclass(frozen=True)
class Operator:
    kind: str
    operands: list[Operand]
    result: Operand
    attributes: dict[str, Any]
    place: str


@dataclass(frozen=True)
class Graph:
    file: str
    inputs: list[Operand]
    outputs: list[Operand]
    operators: list[Operator]


def read_graph(path: Any) -> Graph:
    data, file = read_bytes(path, _MOST_BYTES), f'"{Path(path).name}"'
    try:
        document = json.loads(data, object_pairs_hook=_without_repeats)  # Detects UTF-16 and a BOM.
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        at_end = error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip()
        hint = "Is it cut short?" if at_end else f"It has {error.doc[error.pos : error.pos + 12]!r} there."
        raise FormatError(f"{file} is not valid JSON at {place}", f"{error.msg}. {hint}") from None
    except RecursionError:
        raise FormatError(f"{file} is nested too deeply to be a Graph Kernel file") from None
    except ValueError as error:
        raise FormatError(f"{file} is not valid JSON", str(error)) from None
    top = _Item(file, "", document)
    if top.expect(dict).get("composite") is False:
        raise UnsupportedError(
            f"{file} describes the library operator {document.get('name')!r}, not a graph",
            'halo reads the files that have "composite": true and an "op_desc".',
        )
    if (count := len(top["op_desc"].expect(list))) > _MOST_OPERATORS:
        raise top["op_desc"].error(f"has {count:,} operators, and at most {_MOST_OPERATORS:,} are allowed")
    operators = [_operator(item) for item in top["op_desc"].items()]
    outputs = [_operand(item) for item in top["output_desc"].flattened()]
    return Graph(
        file, [_operand(item) for item in top.optional("input_desc").flattened()], outputs, operators
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f'One object has two different values for "{key}".')
        found[key] = value
    return found


@dataclass(frozen=True)
class _Item:
    """A JSON value that knows where it is."""

    file: str
    path: str
    value: Any

    def error(self, problem: str) -> FormatError:
        return FormatError(f"In {self.file}, {self.path or 'the top level'} {problem}")

    def expect(self, kind: type) -> Any:
        if not isinstance(self.value, kind):
            found = _JSON_NAMES.get(type(self.value)) or json.dumps(self.value)
            raise self.error(f"must be {_JSON_NAMES[kind]}, not {found}")
        return self.value

    def __getitem__(self, key: str) -> _Item:
        if key not in self.expect(dict):
            raise self.error(f'has no "{key}"')
        return _Item(self.file, f"{self.path}.{key}".lstrip("."), self.value[key])

    def optional(self, key: str) -> _Item:
        """A list that may be null or absent."""
        return _Item(self.file, key, []) if self.expect(dict).get(key) is None else self[key]

    def items(self) -> Iterator[_Item]:
        return (_Item(self.file, f"{self.path}[{n}]", each) for n, each in enumerate(self.expect(list)))

    def flattened(self) -> list[_Item]:
        return [
            inner
            for item in self.items()
            for inner in (item.items() if isinstance(item.value, list) else [item])
        ]


def _operand(item: _Item) -> Operand:
    name, shape = item["tensor_name"].expect(str), item["shape"].expect(list)
    if not all(type(extent) is int for extent in shape):
        raise item["shape"].error("must be a list of integers")
    if problem := shape_problem(shape):
        raise item.error(f'(tensor "{name}") {problem}')
    value = [] if shape == [0] and "value" in item.value else item.value.get("value")
    if value is not None:
        numbers = value if isinstance(value, list) else [value]
        if not all(isinstance(number, int | float) for number in numbers):
            raise item["value"].error("must be a number or a list of numbers")
    layout = item["format"].expect(str) if item.value.get("format") else "DefaultFormat"
    return Operand(name, tuple(shape), item["data_type"].expect(str), layout, value, item.path)


def _operator(item: _Item) -> Operator:
    results = item["output_desc"].flattened()
    kind = item["name"].expect(str)
    if not results:
        raise item["output_desc"].error("is empty")
    attributes = {each["name"].expect(str): each.value.get("value") for each in item.optional("attr").items()}
    if len(results) > 1:
        kind = f"{kind} with {len(results)} results"
    operands = [_operand(each) for each in item.optional("input_desc").flattened()]
    return Operator(kind, operands, _operand(results[0]), attributes, item.path)
