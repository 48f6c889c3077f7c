"""Random algorithms. Each stage reads an earlier tensor through one access pattern an axis."""

import functools

from tests.fuzz.accesses import PATTERNS, Definition, reduced, same, windowed
from tests.fuzz.case import names_in
from tests.fuzz.draft import MOST_ELEMENTS, VARIABLES, Draft, Extent, Loop, Stage, elements
from tests.fuzz.expressions import KIND_OF, TYPES, Value, as_kind, combined, decorated, random_type

_REDUCTIONS = {
    "float": ("sum", "sum", "sum", "max", "max", "min", "argmax", "argmin", "tuple", "softmax", "prod"),
    "int": ("sum", "sum", "max", "min", "argmax", "argmin", "prod"),
    "bool": ("any", "all"),
}


def operand(draft, variables):
    """A value over some of `variables`: a read, broadcast along the others, or a scalar."""
    random = draft.random
    roll = random.random()
    if roll > 0.92:
        return draft.parameter(random.choice(("float", "int")))
    if roll > 0.82 and variables:
        return Value(random.choice(list(variables)), "int")
    names = {extent: name for name, extent in variables.items()}
    fitting = [each for each in draft.tensors if all(extent in names for extent in each.shape)]
    if fitting and roll > 0.35:
        tensor = random.choice(fitting)
        return tensor.at([names[extent] for extent in tensor.shape])
    used = [name for name in variables if random.random() < 0.7]
    if random.random() > 0.85:
        random.shuffle(used)
    return draft.input([variables[name] for name in used]).at(used)


def with_operands(draft, values, variables):
    return combined(
        draft.random,
        [*values, *(operand(draft, variables) for _ in range(draft.random.choice((0, 0, 1, 1, 2))))],
    )


def reduction(random, value, axes):
    name = random.choice(_REDUCTIONS[value.kind])
    listed = axes[0] if len(axes) == 1 else f"({', '.join(axes)})"
    if name.startswith("arg") and len(axes) == 1:
        return Value(f"halo.{name}({value.text}, {listed})", "int")
    if (name, value.kind) == ("prod", "float"):
        limit = random.choice((1, 1, 2))  # A product that overflows on its way may be anything.
        value = Value(f"halo.clip({value.text}, -{limit}, {limit})", "float")
    if name == "softmax":
        scale = "halo.exp({0}[0] - halo.maximum(a[0], b[0])) * {0}[1]".format
        combine = f"lambda a, b: (halo.maximum(a[0], b[0]), {scale('a')} + {scale('b')})"
        parts = f"halo.reduce({combine}, (-1e30, 0.0), (halo.clip({value.text}, -50, 50), 1.0), {listed})"
        return Value(f"{parts}[1]", "float")
    if name == "tuple":
        combine = "lambda a, b: (halo.maximum(a[0], b[0]), a[1] + b[1])"
        parts = f'halo.reduce({combine}, (float("-inf"), 0.0), ({value.text}, {value.text} * 2), {listed})'
        return Value(f"{parts}[{random.randint(0, 1)}]", "float")
    return Value(f"halo.{name.removeprefix('arg')}({value.text}, {listed})", value.kind)


def define(draft, variables, value, axes=None, *, shuffle=0.0, dtype=None):
    """A new Func over `variables`. `axes` are those of its reduction, if it has just one."""
    random = draft.random
    order = list(variables)
    if random.random() > 1 - shuffle:
        random.shuffle(order)
    dtype = dtype or random.choice(TYPES[value.kind] if random.random() < 0.9 else (random_type(random),))
    func = draft.func([variables[name] for name in order], dtype)
    draft.lines.append(f"{func.at(order).text} = {value.text}")
    loops = [Loop.over(name, variables[name]) for name in order]
    loops += [Loop.over(name, extent, reduces=True) for name, extent in (axes or {}).items()]
    func.stages.append(Stage(f"s[{func.name}]", loops, tensors_in(draft, value.text)))
    draft.tensors.append(func)
    return func


def tensors_in(draft, text):
    return [tensor for tensor in draft.tensors if tensor.name in names_in(text)]


def mapping(draft, source, family):
    random, d = draft.random, Definition(draft, source)
    for extent in source.shape:
        random.choice(PATTERNS[family])(d, extent)
    value = with_operands(draft, d.reads(), d.variables | d.axes)
    if len(scope := [*d.variables, *d.axes]) > 1 and value.kind != "bool" and random.random() > 0.9:
        left, right = random.sample(scope, 2)
        mask = random.choice(("{} <= {}", "{} == {}", "{} + {} < 9", "({} + {}) % 2 == 0"))
        value = Value(f"halo.where({mask.format(left, right)}, {value.text}, -1)", value.kind)
    if len(d.axes) > 1 and random.random() > 0.7:
        outer, *inner = d.axes
        value = reduction(random, decorated(random, reduction(random, value, inner)), [outer])
        return define(draft, d.variables, value)
    if d.axes:
        value = reduction(random, value, list(d.axes))
        value = with_operands(draft, [value], d.variables) if random.random() > 0.6 else value
    if len(d.variables) < 3 and random.random() > 0.85:
        d.variable(draft.extent(MOST_ELEMENTS // elements(d.variables.values())))
        value = with_operands(draft, [value], d.variables)
    return define(draft, d.variables, value, d.axes, shuffle=0.6 if family == "layout" else 0.1)


def normalised(draft, source):
    """Each element against one or two reductions of its own row or column."""
    random = draft.random
    variables = dict(zip(VARIABLES, source.shape, strict=False))
    along = random.choice([list(variables)[-1], *variables])
    axis = draft.axis(variables[along].text)
    line = source.at([axis if name == along else name for name in variables])
    totals = [reduction(random, decorated(random, line), [axis]) for _ in range(random.randint(1, 2))]
    several = len({total.text for total in totals}) > 1
    value = combined(random, [source.at(list(variables)), *totals])
    func = define(draft, variables, value, None if several else {axis: variables[along]})
    if several:
        loops = [Loop.over(axis, variables[along], reduces=True)]
        func.stages.append(Stage(f"s[{func.name}].reduction({random.randint(0, 1)})", loops, [source]))
    return func


def flattened(draft, source):
    if len(source.shape) < 2:
        return mapping(draft, source, "layout")
    *outer, rows, columns = source.shape
    variables = dict(zip(VARIABLES, (*outer, rows.mapped("{0} * {1}", columns)), strict=False))
    *names, v = variables
    read = source.at([*names, f"{v} // {columns.text}", f"{v} % {columns.text}"])
    return define(draft, variables, with_operands(draft, [read], variables))


def concatenated(draft, source):
    variables = dict(zip(VARIABLES, source.shape, strict=False))
    v = draft.random.choice(list(variables))
    first = variables[v]
    second = draft.extent(max(first.values) * MOST_ELEMENTS // elements(source.shape))
    other = draft.input((variables | {v: second}).values(), source.dtype)
    later = other.at([f"{v} - {first.text}" if name == v else name for name in variables])
    value = Value(
        f"halo.where({v} < {first.text}, {source.at(list(variables)).text}, {later.text})", later.kind
    )
    variables[v] = first.mapped("{0} + {1}", second)
    return define(draft, variables, decorated(draft.random, value))


def product(draft, source):
    """A matrix product, batched or windowed at times, with `source` on the left where its rank allows."""
    random = draft.random
    dtype = random.choice(("float16", "float16", "bfloat16", "float32", "int8"))
    if source.stages and not 2 <= len(source.shape) <= 3:
        return mapping(draft, source, "reduction")
    if not source.stages:
        source = draft.input(
            [draft.extent(5)] * random.randint(0, 1) + [draft.extent(129), draft.extent(257)], dtype
        )
    d = Definition(draft, source)
    depth = len(source.shape) - random.choice((1, 1, 2))
    for position, extent in enumerate(source.shape):
        (reduced if position == depth else windowed if random.random() > 0.85 else same)(d, extent)
    rows = list(d.variables)[-1:]
    batch = [name for name in list(d.variables)[:-1] if random.random() > 0.5]
    columns = d.variable(draft.extent(min(257, MOST_ELEMENTS // elements(d.variables.values()))))
    indices = [*batch, *[*d.axes, columns][:: random.choice((1, -1))]]
    right = draft.input([(d.variables | d.axes)[name] for name in indices], dtype)
    left = d.reads()[0].text + ("" if source.dtype == dtype else f'.astype("{dtype}")')
    value = Value(f"halo.sum({left} * {right.at(indices).text}, [{', '.join(d.axes)}])", KIND_OF[dtype])
    value = with_operands(draft, [value], d.variables) if random.random() > 0.6 else value
    func = define(draft, d.variables, value, d.axes, shuffle=0.1)
    if rows:
        func.stages[0].product = (rows[0], columns, list(d.axes)[-1], source, right)
    return func


def convolved(draft):
    """A padded convolution of a new image, with the channels before or after its rows and columns."""
    random = draft.random
    dtype = random.choice(("float16", "float16", "bfloat16", "float32", "int8"))
    batch, channels, filters = draft.extent(3), draft.extent(33), draft.extent(33)
    rows, columns = draft.extent(17), draft.extent(17)
    step, spread = random.choice((1, 1, 2)), random.choice((1, 1, 1, 2))
    height, width = (Extent.of(random.choice((1, 2, 3, 3, 5))) for _ in range(2))
    axes = {draft.axis(extent.text): extent for extent in (height, width, channels)}
    r, t, c = axes
    order = random.choice(((0, 1, 2, 3), (0, 3, 1, 2)))

    def laid_out(*items):
        return [items[position] for position in order]

    image = draft.input(laid_out(batch, rows, columns, channels), dtype)
    weights = draft.input(laid_out(filters, height, width, channels), dtype)
    taps = [f"{step} * {v} + {spread} * {axis} - {axes[axis].least // 2}" for v, axis in (("j", r), ("k", t))]
    window = f"halo.pad({image.name})[{', '.join(laid_out('i', *taps, c))}]"
    total = f"halo.sum({window} * {weights.at(laid_out('m', r, t, c)).text}, [{r}, {t}, {c}])"
    rows, columns = (each.mapped(f"({{0}} + {step - 1}) // {step}") for each in (rows, columns))
    variables = dict(laid_out(("i", batch), ("j", rows), ("k", columns), ("m", filters)))
    value = with_operands(draft, [Value(total, KIND_OF[dtype])], variables)
    return define(draft, variables, value, axes)


def updated(draft, source):
    """A Func, in place at times, with one or two updates."""
    random = draft.random
    variables = dict(zip(VARIABLES, source.shape, strict=False))
    if (
        not source.stages
        and random.random() > 0.6
        and not any(f"inplace={source.name})" in line for line in draft.lines)
    ):
        func = draft.func(source.shape, source.dtype, inplace=source)
        draft.tensors.append(func)
    else:
        func = define(draft, variables, decorated(random, source.at(list(variables))))
    updates = random.choices(_UPDATES, k=random.choice((1, 1, 1, 2)))
    for number, update in enumerate(_in_parts(random, func) if random.random() > 0.9 else updates):
        draft.tensors.remove(func)  # An update reads its Func only where the rules allow.
        indices, value, loops = update(draft, func, dict(variables))
        draft.lines.append(f"{func.at(indices).text} = {value.text}")
        handle, reads = f"s[{func.name}].update({number})", tensors_in(draft, value.text)
        func.stages.append(Stage(handle, loops, reads, scatters=update is scattering))
        draft.tensors.append(func)
    return func


def _step(draft, previous, variables):
    """A new value from an earlier one of the same Func, such that errors do not grow."""
    random = draft.random
    term = as_kind(random, operand(draft, variables), previous.kind).text
    forms = {
        "float": ("{} + {}", "{} + {}", "{} * 0.5 + {}", "halo.maximum({}, {})"),
        "int": ("{} + {}", "{} + {}", "{} * 3 - {}", "halo.minimum({}, {})"),
        "bool": ("{} | {}", "{} ^ {}"),
    }
    return Value(random.choice(forms[previous.kind]).format(previous.text, term), previous.kind)


def _loops(variables, axes, **traits):
    loops = [Loop.over(name, extent) for name, extent in variables.items()]
    return loops + [Loop.over(name, extent, **traits) for name, extent in axes.items()]


def pointwise(draft, func, variables):
    return list(variables), with_operands(draft, [func.at(list(variables))], variables), _loops(variables, {})


def accumulating(draft, func, variables):
    extent = draft.extent(min(65, 4 * MOST_ELEMENTS // elements(func.shape)))
    axes = {draft.axis(extent.text): extent}
    value = _step(draft, func.at(list(variables)), variables | axes)
    return list(variables), value, _loops(variables, axes, reduces=True)


def scanning(draft, func, variables):
    """Along one axis in either direction, or along two as a wavefront."""
    random = draft.random
    chosen = random.sample(list(variables), min(len(variables), random.choice((1, 1, 1, 2))))
    axes, here, before = {}, {name: name for name in variables}, []
    for name in chosen:
        extent = variables.pop(name)
        axis = draft.axis("1", extent.text)
        axes[axis] = extent
        backward = random.random() > 0.8
        here[name] = f"{extent.text} - 1 - {axis}" if backward else axis
        before.append((name, f"{extent.text} - {axis}" if backward else f"{axis} - 1"))
    earlier = [func.at((here | {name: index}).values()) for name, index in before]
    previous = (
        Value(f"halo.maximum({earlier[0].text}, {earlier[1].text})", earlier[0].kind)
        if len(earlier) > 1 and func.dtype != "bool"
        else earlier[0]
    )
    return (
        list(here.values()),
        _step(draft, previous, variables | axes),
        _loops(variables, axes, ordered=True),
    )


def scattering(draft, func, variables):
    random = draft.random
    name = random.choice([next(iter(variables)), *variables])
    if not variables[name].least:
        return pointwise(draft, func, variables)
    count = draft.extent(min(257, max(variables[name].values) * MOST_ELEMENTS // elements(func.shape)))
    axis = draft.axis(count.text)
    slots = draft.input([count], random.choice(("int32", "int64")), f"(0, {variables[name].least})")
    indices = [slots.at([axis]).text if each == name else each for each in variables]
    del variables[name]
    scope = variables | {axis: count}
    value = _step(draft, func.at(indices), scope) if random.random() < 0.6 else operand(draft, scope)
    return indices, value, _loops(variables, {axis: count}, ordered=True)


def _in_parts(random, func):
    """Updates that each write a part of one axis, interleaved or side by side."""
    at = random.randrange(len(func.shape))
    ways = min(random.choice((2, 2, 3)), func.shape[at].least)
    count = Extent.of(func.shape[at].least // max(ways, 1))
    interleaved = random.random() > 0.5

    def part(way, draft, func, variables):
        names, axis = list(variables), draft.axis(count.text)
        del variables[names[at]]
        places = [
            f"{ways} * {axis} + {n}" if interleaved else f"{axis} + {n * count.least}" for n in range(ways)
        ]
        here, there = ([*names[:at], places[n], *names[at + 1 :]] for n in (way, way - 1))
        values = [tensor.at(there) for tensor in draft.tensors if tensor.shape == func.shape][:1]
        value = combined(draft.random, [*values, operand(draft, variables | {axis: count})])
        return here, value, _loops(variables, {axis: count})

    return [functools.partial(part, way) for way in range(ways)] or [pointwise]


def mixing(draft, func, variables):
    """Each step reduces over the row that the step before wrote."""
    if len(variables) < 2 or func.dtype == "bool" or elements(func.shape) > MOST_ELEMENTS // 8:
        return scanning(draft, func, variables)
    time, state = draft.random.sample(list(variables), 2)
    steps, width = variables.pop(time), variables.pop(state)
    step, lane, other = draft.axis("1", steps.text), draft.axis(width.text), draft.axis(width.text)
    names = dict(zip(VARIABLES, VARIABLES[: len(func.shape)], strict=False))
    earlier = func.at((names | {time: f"{step} - 1", state: other}).values())
    axes = {step: steps, lane: width}
    value = _step(draft, Value(f"halo.max({earlier.text}, {other})", earlier.kind), variables | axes)
    return list((names | {time: step, state: lane}).values()), value, _loops(variables, axes, ordered=True)


_UPDATES = (pointwise, accumulating, accumulating, scanning, scanning, scattering, scattering, mixing)
_FAMILIES = (*["elementwise"] * 3, *["stencil"] * 3, *["layout"] * 3, *["reduction"] * 4, "gather")
_COMPOSITES = (*[normalised] * 2, *[product] * 2, *[updated] * 3, flattened, concatenated)


def random_pipeline(random):
    """A `Draft`, and its outputs."""
    draft = Draft(random)
    latest = draft.input(draft.shape(random.choice((1, 2, 2, 2, 2, 3, 3, 4))))
    latest = convolved(draft) if random.random() > 0.97 else latest
    for _ in range(random.choice((1, 1, 2, 2, 2, 3, 3, 4, 5)) - bool(latest.stages)):
        source = latest if random.random() < 0.8 else random.choice(draft.tensors)
        step = random.choice((*_FAMILIES, *_COMPOSITES))
        if isinstance(step, str) or not source.shape:
            latest = mapping(draft, source, step if isinstance(step, str) else "elementwise")
        else:
            latest = step(draft, source)
    funcs = [tensor for tensor in draft.tensors if tensor.stages]
    read = {source for func in funcs for stage in func.stages for source in stage.reads}
    in_place = [func for func in funcs if "update" in func.stages[0].handle]
    outputs = [func for func in funcs if func not in read or func in in_place or random.random() > 0.85]
    for func in funcs:
        padded_read = any(f"({func.name})[" in line for line in draft.lines)
        if func not in outputs and len(func.stages) == 1 and not padded_read and random.random() > 0.5:
            draft.forget_shape(func)
    return draft, outputs
