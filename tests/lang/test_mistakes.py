"""Each misuse of the language gets an error that says what is wrong, at the user's line."""

import math

import numpy as np
import pytest

import halo

N = halo.dim("N")
i, j = halo.vars("i j")
r = halo.RVar("r", 4)
x = halo.Input("x", (4, 4), "float32")


def defined(*definitions, shape=(4, 4), **options):
    f = halo.Func("f", shape, **options)
    for indices, value in definitions:
        f[indices] = value(f) if callable(value) else value
    return f


def updated_after_being_read():
    f = defined(((i, j), 0.0))
    g = defined(((i, j), f[i, j]))
    f[i, j] += g[i, j]


def scalar(value):
    return defined(((), value), shape=())


def both_in_place():
    return [defined(((i, j), value), inplace=x) for value in (1, 2)]


MISTAKES = {
    "Python cannot branch": lambda: 1 if x[i, j] > 0 else 0,
    "halo.where": lambda: 0 <= i < 4,
    "Python needs a number": lambda: math.exp(x[i, j]),
    "has 2 axes, but is given 1 index": lambda: x[i],
    "without slices": lambda: x[i, :],
    "must be an integer, but i / 2.0 is float32": lambda: x[i / 2, j],
    '"x" is a tensor, not a value': lambda: x + 1,
    r"Read an element: x\[i, j\]": lambda: halo.exp(x),
    "is a tensor, not a value": lambda: halo.where(x == 0, 1, 2),
    "numpy.exp needs numbers": lambda: np.exp(x[i, j]),
    "must hold real numbers": lambda: halo.Constant("c", ["1"], "float32"),
    r"range \(0.2, 0.8\) of int8": lambda: halo.Input("x", (4,), "int8", range=(0.2, 0.8)),
    "An array is not a value": lambda: i + np.ones(3),
    "'one' is not a value": lambda: i + "one",
    "needs brackets": lambda: i < 1.5 & j,
    "does not fit int32": lambda: i * 2**40,
    'no type "float64"': lambda: halo.Input("x", (4,), float),
    "must be a string": lambda: halo.Input((4,), "float32", "x"),
    "name, shape, dtype": lambda: halo.Func("f", "float32"),
    "extent -1": lambda: halo.Input("x", (-1,), "int8"),
    "extent N / 2": lambda: halo.Input("x", (N / 2,), "int8"),
    "extent i": lambda: halo.Func("f", (i,)),
    "too large": lambda: halo.Input("x", (2**30, 2**30), "int8"),
    "cannot have the range": lambda: halo.Input("x", (4,), "int8", range=(0, 1000)),
    'bound of RVar "r"': lambda: halo.RVar("r", 2.5),
    "cannot be written": lambda: x.__setitem__((i, j), 0),
    "read before it is defined": lambda: halo.Func("f")[i],
    "different plain Var on each axis": lambda: defined(((i, i), 0)),
    r"but it is f\[i, r\]": lambda: defined(((i, r), 0)),
    'RVar "r", which nothing reduces': lambda: defined(((i, j), x[i, r])),
    'Var "j", which does not stand bare': lambda: defined((i, x[i, j]), shape=(4,)),
    'Two different Vars are named "j"': lambda: defined(((i, j), x[i, halo.Var("j")])),
    'Var "i" has no order': lambda: defined(((i, j), 0), ((i, j), lambda f: f[i - 1, j])),
    "would lose part of its value": lambda: defined(((i, j), 0), ((i, j), lambda f: f[i, j] + x[i, j])),
    "while it is being updated": lambda: defined(((i, j), 0), ((i, j), lambda f: halo.RVar("s", f[i, j]))),
    "Funcs cannot read each other": updated_after_being_read,
    "has its shape and type": lambda: halo.Func("f", dtype="int8", inplace=x),
    "only be in place of an Input": lambda: halo.Func("f", inplace=defined(((i, j), 0))),
    "runs over RVars": lambda: halo.sum(x[i, j], j),
    "use halo.maximum": lambda: halo.max(x[i, j], 0),
    "twice": lambda: halo.sum(x[i, r], [r, r]),
    "runs over one RVar": lambda: halo.argmax(x[i, r], [r, halo.RVar("s", 4)]),
    "which this sum reduces": lambda: halo.sum(x[r, halo.RVar("s", r)], r),
    "combine returns 1 values": lambda: halo.reduce(lambda a, b: a[:1], (0, 0), (r, r), r),
    "an identity of 1": lambda: halo.reduce(lambda a, b: a, (0,), (r, r), r),
    "Give the Func a shape": lambda: halo.pad(defined((i, 0), shape=None)),
    "cannot be padded with 0.5": lambda: halo.pad(halo.Input("x", (4,), "int8"), 0.5)[i],
    "never defined": lambda: halo.reference(defined()),
    "needs a shape": lambda: halo.reference(defined((i, 0), shape=None)),
    "must be a Func": lambda: halo.reference(x),
    "no outputs": lambda: halo.reference([]),
    'Two arguments are named "x"': lambda: halo.reference(scalar(x[0, 0] + halo.Param("x", "int32"))),
    'Two arguments are named "N"': lambda: halo.reference(scalar(N + halo.Param("N", "int32"))),
    'named "warm"': lambda: halo.reference(scalar(halo.Param("warm", "int32"))),
    'both overwrite "x"': lambda: halo.reference(both_in_place()),
    "must be among the outputs": lambda: halo.reference(scalar(both_in_place()[0][0, 0])),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    with pytest.raises(halo.AlgorithmError, match=message) as caught:
        MISTAKES[message]()
    assert caught.value.location.file == __file__


def test_a_combiner_cannot_read_tensors():
    with pytest.raises(halo.UnsupportedError, match=r"uses x\[0, 0\]"):
        halo.reduce(lambda a, b: (a[0] + b[0] * x[0, 0],), (0,), (r,), r)


def test_a_huge_expression_has_a_short_description():
    e = x[i, j]
    for _ in range(200):
        e = e + e * e
    assert len(repr(e)) < 300


def test_a_name_cannot_steer_the_terminal_from_an_error():
    with pytest.raises(halo.HaloError, match=r"\\x1b\[2Jé"):
        halo.Input("\x1b[2Jé", (-1,), "float32")
