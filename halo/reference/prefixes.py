"""Running totals and extremes, `f[r] = op(f[r - 1], x[r])`, as one NumPy call instead of many steps."""

from __future__ import annotations

from typing import Any

from halo.lang.nodes import Const, Definition, Node, Op, Read, Tensor, Variable, reads_in
from halo.lang.scopes import free_variables
from halo.reference.arithmetic import FUNCTIONS
from halo.reference.evaluator import Evaluator, Frame
from halo.reference.program import Program, bounds_of
from halo.reference.storage import Storage
from halo.reference.values import Ramp, dense

_MOST_LANES = 1024  # With more elements in a step, stepping is as fast, and needs less memory.


def _axis_and_term(tensor: Tensor, definition: Definition) -> tuple[Variable, Node] | None:
    value, indices = definition.value, definition.indices
    axes = [each for each in definition.variables if each.bounds]
    if (
        len(axes) != 1
        or len(free_variables(*axes)) > 1
        or sorted(map(id, indices)) != sorted(map(id, definition.variables))
    ):
        return None
    before = Op("sub", (axes[0], Const(1, "int32")), "int32")
    previous = Read(tensor, [before if index is axes[0] else index for index in indices])
    if not isinstance(value, Op) or value.name not in ("add", "min", "max") or previous not in value.args:
        return None
    term = value.args[value.args[0] is previous]
    stored = (
        term.args[0] if isinstance(term, Op) and term.name == "cast" else term
    )  # So it is rounded already.
    own = {read for read in reads_in(term) if read.source is tensor}
    return (axes[0], term) if isinstance(stored, Read) and own <= {Read(tensor, indices)} else None


def run_as_prefix(evaluator: Evaluator, tensor: Tensor, definition: Definition, storage: Storage) -> bool:
    """Whether `definition` is such a scan, well inside its storage, and has now been run."""
    found = _axis_and_term(tensor, definition)
    if not found or not all(storage.box) or storage.elements.flag is not None:
        return False
    (axis, term), shape = found, storage.elements.lo.shape
    position, (start, stop) = definition.indices.index(axis), evaluator.run(Program(bounds_of(axis)), {})
    along = storage.box[position]
    if (
        not isinstance(start, Ramp)
        or not isinstance(stop, Ramp)
        or storage.elements.lo.size > _MOST_LANES * len(along)
    ):
        return False
    if not along.start < start.offset < stop.offset <= along.stop:
        return False
    ranges = [
        range(start.offset, stop.offset) if n == position else each for n, each in enumerate(storage.box)
    ]
    frame: Frame = {
        index: Ramp.along(n - len(shape), ranges[n]) for n, index in enumerate(definition.indices)
    }
    terms = dense(evaluator.run(Program([term]), frame)[0])
    if terms.flag is not None:
        return False
    assert isinstance(definition.value, Op)
    function: Any = FUNCTIONS[definition.value.name]
    lead, first, last = (slice(None),) * position, start.offset - along.start, stop.offset - along.start
    for target, source in storage.channels(terms):  # Rounding is monotonic, so each bound scans by itself.
        target[*lead, first:last] = source
        run = target[*lead, first - 1 : last]
        run[...] = function.accumulate(run, axis=position, dtype=target.dtype)
    return True
