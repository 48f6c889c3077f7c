"""Directive sequences with no plan: any directive, on any stage and loop that the schedule has by then."""

import halo

_FACTORS = (1, 2, 3, 4, 5, 7, 8, 16, 17, 32, 64, 100)


def blind_directives(random, case):
    """Lines that the schedule of `case` accepts. One that raises anything but a refusal comes last."""
    scope, lines = {}, []
    try:
        exec("\n".join(case.opening()), scope)
        inputs = [value.name for value in scope.values() if isinstance(value, halo.Input)]
        for _ in range(random.choice((4, 8, 16, 24))):
            lines.append(_directive(random, scope["s"].stages, inputs))
            try:
                exec(lines[-1], scope)
            except halo.ScheduleError:
                lines.pop()
    except Exception:  # Running the case meets it again, and reports it.
        pass
    return tuple(lines)


def _directive(random, stages, inputs):
    at = random.randrange(len(stages))
    loops, host = _loops(stages[at]), random.choice(stages[at + 1 :] or stages)
    loop, site = random.choice(loops), [host.name, random.choice(_loops(host))]
    first = random.randrange(max(len(loops) - 1, 1))
    pair = (loops * 2)[first : first + 2]
    any_pair = random.choice([pair, random.sample(loops * (1 + (len(loops) < 2)), 2)])
    partner = random.choice([host, random.choice(stages)])
    tensor = random.choice([*inputs, *(stage.name for stage in stages[: at + 1])])
    weighted = [
        (6, "split", [loop, random.choice(_FACTORS)]),
        (2, "tile", [*any_pair, *random.choices(_FACTORS, k=2)]),
        (2, "fuse", pair),
        (3, "reorder", random.sample(loops, random.randint(min(2, len(loops)), len(loops)))),
        (1.5, "skew", [*any_pair, random.choice((1, 1, 2, -1))]),
        (1, "unroll", [loop]),
        (2, "parallel", loops[: random.randint(1, 2)]),
        (3, "vectorize", loops[-random.randint(1, 2) :]),
        (1, "double_buffer", [loop, random.choice((2, 2, 3))]),
        (1, "inline", []),
        (0.5, "compute_root", []),
        (1, "store_root", []),
        (4, "compute_at", site),
        (2, "store_at", site),
        (3, "compute_with", [partner.name, random.choice(_loops(partner)), random.choice((0, 0, 1, 2, -1))]),
        (3, "stage", [tensor, "UB", random.choice([*loops, None])]),
        (2, "rfactor", [random.choice(loops[-2:])]),
        (1, "detach", []),
        (0.5, "write_back", []),
        (1, "merge", []),
        (1, "atomic", []),
        (2, "partition", [random.choice((2, 3, 8))]),
    ]
    ((_, name, arguments),) = random.choices(weighted, [weight for weight, _, _ in weighted])
    return f"s[{stages[at].name!r}].{name}({', '.join(map(repr, arguments))})"


def _loops(stage):
    return [loop.name for loop in stage.loops] or ["none"]
