import itertools
import operator
import random

import pytest

from halo.lang.indexing import (
    all_of,
    any_of,
    at,
    at_most,
    ceildiv,
    equal,
    less,
    maximum,
    minimum,
    negate,
    poly,
    select,
)
from halo.lang.nodes import Size, Variable
from halo.schedule.facts import Facts

N, W = Size("N"), Size("W")
i, j = Variable("i"), Variable("j")


def test_a_tail_is_never_empty_and_never_overruns():
    extent = minimum(16, poly(N) - poly(i) * 16)
    outer = Facts().within(i, 0, ceildiv(N, 16))
    assert outer.range(extent) == (1, 16)
    inner = outer.within(j, 0, extent)
    assert inner.holds(less(poly(i) * 16 + j, N))
    assert not inner.holds(less(poly(i) * 16 + j + 1, N))
    assert inner.simplify((poly(i) * 16 + j) // 16) == i


def test_products_of_sizes_are_seen_through():
    assert Facts().within(i, 0, N).within(j, 0, W).holds(less(poly(i) * W + j, poly(N) * W))
    flat = Facts().within(i, 0, poly(N) * W)
    assert flat.holds(less(poly(i) // W, N))
    assert flat.holds(less(poly(i) % W, W))
    assert not flat.holds(less(poly(i) // W, W))


def test_alignment_follows_from_assumptions():
    assert not Facts().divides(8, minimum(16, N))
    assert Facts().assuming(equal(poly(N) % 8, 0)).divides(8, minimum(16, N))


def random_index(draw, depth):
    """A function of (i, j, N, min, max) that works on ints and on polynomials alike."""
    if depth == 0:
        which, number = draw.randrange(4), draw.randint(-6, 6)
        return lambda *v: v[which] if which < 3 else v[0] * 0 + number
    a, b, n = random_index(draw, depth - 1), random_index(draw, depth - 1), draw.choice([-3, 2, 3, 4])
    return draw.choice(
        [
            lambda *v: a(*v) + b(*v),
            lambda *v: a(*v) - b(*v),
            lambda *v: a(*v) * b(*v),
            lambda *v: a(*v) * n,
            lambda *v: a(*v) // n,
            lambda *v: a(*v) % n,
            lambda *v: v[3](a(*v), b(*v)),
            lambda *v: v[4](a(*v), b(*v)),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_what_is_claimed_is_true_at_every_point(seed):
    draw = random.Random(seed)
    facts = Facts().within(i, -3, N).within(j, 0, minimum(4, poly(i) + 3))
    points = [
        p for p in itertools.product(range(-3, 6), range(4), range(6)) if p[0] < p[2] and p[1] < p[0] + 3
    ]
    for _ in range(40):
        formula = random_index(draw, 3)
        value = formula(poly(i), poly(j), poly(N), minimum, maximum)
        truth = [formula(*point, min, max) for point in points]
        simpler = facts.simplify(value)
        assert [at(simpler, dict(zip((i, j, N), p, strict=True))).constant for p in points[::7]] == truth[::7]
        low, high = facts.range(value)
        assert low is None or low <= min(truth)
        assert high is None or high >= max(truth)
        assert not facts.holds(at_most(min(truth) + 1, value))
        assert not facts.holds(less(value, max(truth)))


def random_condition(draw, depth):
    """Of quasi-affine indices: the condition, and a function of (i, j) that evaluates it."""
    if depth:
        (a, is_a), (b, is_b) = random_condition(draw, depth - 1), random_condition(draw, depth - 1)
        return draw.choice(
            [
                (all_of([a, b]), lambda *p: is_a(*p) and is_b(*p)),
                (any_of([a, negate(b)]), lambda *p: is_a(*p) or not is_b(*p)),
                (less(select(a, i, j), 2), lambda *p: (p[0] if is_a(*p) else p[1]) < 2),
            ]
        )
    m, n, k = draw.choice([2, 3, 5]), draw.randint(-4, 4), draw.randint(-3, 3)
    value = draw.choice(
        [
            lambda x, y, *_: (x * k + y) // m + x,
            lambda x, y, *_: (x + y * k) % m - y,
            lambda x, y, low, high: low(x * k, y + 1) - high(x, n) // m,
        ]
    )
    relation, holds = draw.choice([(less, operator.lt), (at_most, operator.le), (equal, operator.eq)])
    return relation(value(poly(i), poly(j), minimum, maximum), n), lambda *p: holds(value(*p, min, max), n)


@pytest.mark.parametrize("seed", range(4))
def test_affine_facts_are_impossible_just_where_no_point_meets_them(seed):
    draw, box = random.Random(seed), Facts().within(i, -4, 5).within(j, -4, 5)
    answers = set()
    for _ in range(50):
        conditions, tests = zip(*(random_condition(draw, draw.randrange(3)) for _ in range(3)), strict=True)
        is_met = any(all(test(*p) for test in tests) for p in itertools.product(range(-4, 5), repeat=2))
        assert box.assuming(all_of(conditions)).is_possible == is_met
        answers.add(is_met)
    assert answers == {True, False}


def test_a_multiple_that_is_positive_makes_its_size_a_divisor():
    assert Facts().assuming(less(0, poly(N) * 2)).range(poly(i) % N - N)[1] == -1
