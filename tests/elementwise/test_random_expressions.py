"""Operations in combination, where what is proved about one result shortens the next."""

import random
import re

import numpy as np

import halo
from halo.lang import dtypes
from tests.elementwise.cases import assert_same, operands
from tests.elementwise.machine import on_scalar_unit, run
from tests.fuzz.expressions import KIND_OF, Value, combined

APPROXIMATE = re.compile(r"exp|log|sqrt|tanh|sigmoid|erf|sin|cos|2 \*\*|% 2|\*\* 3")


def check_random_expression(draw):
    scope = {name: halo.Param(name, draw.choice(dtypes.NAMES)) for name in "abc"}
    leaves = [Value(name, KIND_OF[scope[name].dtype]) for name in draw.choices("abc", k=4)]
    text = combined(draw, [combined(draw, leaves[:2]), combined(draw, leaves[2:])]).text
    if APPROXIMATE.search(text):
        return check_random_expression(draw)
    result = eval(text, {"halo": halo, **scope}).astype(draw.choice(dtypes.NAMES))
    shuffle = np.random.default_rng(draw.randrange(1000)).choice
    arrays = {each: shuffle(operands(each.dtype, 60), 24) for each in scope.values()}
    arrays[scope["c"]][:] = arrays[scope["c"]][0]
    rows = [{each._node: values[lane] for each, values in arrays.items()} for lane in range(24)]
    expected = np.array([on_scalar_unit(result._node, row) for row in rows], dtypes.numpy_dtype(result.dtype))
    actual = run(result, arrays | {scope["c"]: arrays[scope["c"]][0]})
    assert_same(actual, expected, np.array(f"{text} as {result.dtype}"), *arrays.values())


def test_random_exact_expressions_give_what_the_language_defines():
    for seed in range(200):
        check_random_expression(random.Random(seed))
