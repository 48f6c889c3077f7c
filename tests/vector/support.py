"""Hand schedules that put a whole stage into tiles of a given shape."""

import warnings

import halo


def tile(stage, sizes, *, parallel=True):
    """Split each loop in `sizes`, and vectorize the inner parts in that order. Returns the outer loops."""
    outer, inner = zip(*(stage.split(loop, size) for loop, size in sizes.items()), strict=True)
    stage.reorder(*outer, *inner).vectorize(*inner)
    spread = [each for each, loop in zip(outer, sizes, strict=True) if not isinstance(loop, halo.RVar)]
    if parallel and spread:
        stage.parallel(*spread, cores=3).double_buffer(spread[-1])
    return outer


def build(outputs, schedule):
    """A kernel in which nothing falls to the scalar unit."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", halo.PerformanceWarning)
        return halo.build(outputs, schedule, auto=False)


def tiled(y, sizes):
    schedule = halo.Schedule(y)
    tile(schedule[y], sizes)
    return build(y, schedule)


def define(shape, variables, value, dtype=None, name="y"):
    func = halo.Func(name, shape, dtype)
    func[variables] = value
    return func


def staged(y, sizes, *sources):
    """As `tiled`, but `sources` are read from copies in UB."""
    schedule = halo.Schedule(y)
    outer = tile(schedule[y], sizes)
    for source in sources:
        schedule[y].stage(source, "UB", at=outer[-1])
    return build(y, schedule)
