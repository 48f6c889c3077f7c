"""The cycles in docs/maths.md are those of the instructions that are emitted."""

import re
from pathlib import Path

import pytest

import halo
from halo.backend_ascend.vector.elementwise import cycles_per_element

PAGE = (Path(__file__).parents[2] / "docs" / "maths.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (`.*?`) \| (\d+)(?: to (\d+))? \|", PAGE, re.MULTILINE)
TYPES = {
    "x": "float32",
    "y": "float32",
    "h": "float16",
    "a": "int32",
    "b": "int32",
    "p": "int64",
    "q": "int64",
}


@pytest.mark.parametrize(("expressions", "least", "most"), ROWS)
def test_documented_cost(expressions, least, most):
    scope = {name: halo.Input(name, (1,), dtype)[0] for name, dtype in TYPES.items()}
    scope |= {name: getattr(halo, name) for name in re.findall(r"(?<![.\w])(\w+)\(", expressions)}
    cycles = [
        round(64 * cycles_per_element([eval(text, scope)._node]))
        for text in re.findall("`(.*?)`", expressions)
    ]
    assert (min(cycles), max(cycles)) == (int(least), int(most or least))
