"""Checking a kernel against the reference: what `Kernel.check` does."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from halo.errors import ArgumentError, BoundsError, HaloError, MismatchError, suggest
from halo.lang.arguments import Arguments, bind, open_sizes
from halo.lang.expr import Expr
from halo.lang.func import Func
from halo.lang.nodes import Definition, Read, Tensor, Variable
from halo.lang.pipeline import Pipeline, producers
from halo.lang.tensors import checked_shape
from halo.lang.text import describe_definition
from halo.reference import regions, standards
from halo.reference.comparison import Comparison, Difference, unequal
from halo.reference.noise import SinglePrecision
from halo.reference.samples import random_arguments
from halo.reference.stages import evaluate

__all__ = ["Report", "random_arguments", "verify"]

Run = Callable[..., Any]  # Takes arguments by name and returns the outputs, as a kernel does.

# Around one block and one repeat of the Vector unit, and a count of rows that no number of cores divides.
_EDGE_SIZES = (0, 1, 2, 7, 8, 9, 15, 16, 17, 63, 64, 65, 127, 128, 129, 257)
_MOST_EDGE_ELEMENTS = 2**24
_MOST_PROBES = 24


@dataclass
class Report:
    """What a check that passed has compared."""

    runs: int = 0
    elements: int = 0
    unequal: int = 0  # Within the rounding error of the reference, but not the same number.
    unjudged: int = 0  # Of those, the ones for which rounding allows any value.
    standards: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        runs = f" in {self.runs} runs" if self.runs > 1 else ""
        summary = (
            f"{self.elements:,} elements{runs} agree with the reference, {self.unequal:,} only to rounding."
        )
        if self.unjudged:
            summary += f" For {self.unjudged:,} of those, the algorithm's own rounding allows any value."
        return "\n".join([summary, *self.standards])


def verify(
    pipeline: Pipeline,
    run: Run,
    args: Mapping[str, Any],
    *,
    standard: str | Sequence[str] | None = None,
    edges: bool = False,
    seed: int = 0,
    build: Callable[[Func], Run] | None = None,
) -> Report:
    """Raise `MismatchError` unless `run` computes `pipeline`. Inputs missing from `args` are random.

    The outputs must also meet each `standard` that is named. With `edges`, the check is repeated on edge
    values and, for the sizes that no given array fixes, at edge sizes. `build` makes a kernel of one `Func`;
    with it, a mismatch is traced back to the first stage that differs.
    """
    names = [] if standard is None else list(standard) if isinstance(standard, list | tuple) else [standard]
    for name in names:
        if name not in standards.STANDARDS:
            raise ArgumentError(
                f'There is no accuracy standard "{name}"', suggest(str(name), standards.STANDARDS)
            )
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or seed < 0:
        raise ArgumentError(f"The seed must be an int, 0 or more, not {seed!r:.60}")
    check = _Check(pipeline, run, build)
    # A standard is a statistic of ordinary values, so it needs this run.
    if not edges or names or not open_sizes(pipeline, args):
        check.compare(random_arguments(pipeline, args, seed=seed), names)
    if edges:
        for case, on_edges in _edge_cases(pipeline, args):
            check.compare_if_valid(
                functools.partial(random_arguments, pipeline, case, seed=seed, edges=on_edges)
            )
        if not check.report.runs:
            raise ArgumentError("None of the edge sizes suits this algorithm", "Give the sizes by name.")
    return check.report


def _edge_cases(pipeline: Pipeline, args: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], bool]]:
    """Arguments, and whether to put edge values in the inputs that they leave out."""
    yield dict(args), True
    sizes = {size.name for size in pipeline.sizes}
    others = {name: value for name, value in args.items() if name not in sizes}
    names = [size.name for size in open_sizes(pipeline, others)]
    base = {**dict.fromkeys(names, 33), **args}
    for value in _EDGE_SIZES:
        for varied in dict.fromkeys([*((name,) for name in names), tuple(names)] if names else []):
            yield {**base, **dict.fromkeys(varied, value)}, value == 65


class _Check:
    def __init__(self, pipeline: Pipeline, run: Run, build: Callable[[Func], Run] | None) -> None:
        self.pipeline, self.run, self.build = pipeline, run, build
        self.report = Report()

    def compare(self, args: Mapping[str, Any], names: Sequence[str] = ()) -> None:
        arguments = bind(self.pipeline, args)
        comparison = Comparison(self.pipeline, arguments)
        results = self._judge(arguments, comparison, _results(self.pipeline, self.run, arguments))
        for name in names:
            self._apply_standard(name, arguments, results, comparison.expected)

    def compare_if_valid(self, draw: Callable[[], Mapping[str, Any]]) -> None:
        """As `compare`, but arguments that the algorithm itself does not allow are passed over."""
        try:
            arguments = bind(self.pipeline, draw())
            tensors = (*self.pipeline.inputs, *self.pipeline.outputs)
            if (
                self.report.runs
                and max(math.prod(arguments.shape(each)) for each in tensors) > _MOST_EDGE_ELEMENTS
            ):
                return
            comparison = Comparison(self.pipeline, arguments)
            results = _results(self.pipeline, self.run, arguments)
        except (ArgumentError, BoundsError):
            return
        self._judge(arguments, comparison, results)

    def _judge(
        self, arguments: Arguments, comparison: Comparison, results: list[np.ndarray]
    ) -> list[np.ndarray]:
        differences = comparison.differences(results)
        if differences:
            first = min(differences, key=lambda difference: self.pipeline.funcs.index(difference.tensor))
            raise self._mismatch(arguments, first, [each for each in differences if each is not first])
        self.report.runs += 1
        self.report.unjudged += comparison.unjudged
        self.report.elements += sum(result.size for result in results)
        self.report.unequal += sum(
            int(unequal(*pair).sum()) for pair in zip(results, comparison.expected, strict=True)
        )
        return results

    def _apply_standard(
        self, name: str, arguments: Arguments, results: Sequence[np.ndarray], expected: Sequence[np.ndarray]
    ) -> None:
        on_cpu = functools.cache(lambda: evaluate(self.pipeline, arguments, SinglePrecision()))

        def output_on_cpu(number: int) -> np.ndarray:
            return on_cpu()[number].lo

        for number, tensor in enumerate(self.pipeline.outputs):
            verdict = standards.judge(
                name, results[number], expected[number], functools.partial(output_on_cpu, number)
            )
            if not verdict.passed:
                raise MismatchError(
                    f'"{tensor.name}" fails the accuracy standard "{name}"',
                    f"It has {verdict.measures}.",
                    "Every element is within the algorithm's own rounding error, so look for cancellation,",
                    "or for an intermediate in a narrow type.",
                )
            self.report.standards.append(f'"{tensor.name}" meets "{name}": {verdict.measures}.')

    def _mismatch(
        self, arguments: Arguments, first: Difference, others: Sequence[Difference]
    ) -> MismatchError:
        tensor = first.tensor
        sizes = ", ".join(f"{size.name} = {arguments.values[size]}" for size in self.pipeline.sizes)
        origin = self._first_stage(arguments, tensor)
        definition = origin.definitions[0]
        return MismatchError(
            f'"{tensor.name}" differs from the reference at {first.elements:,} of '
            f"{math.prod(arguments.shape(tensor)):,} elements{f', with {sizes}' if sizes else ''}",
            *_describe(first),
            *(f'"{other.tensor.name}" differs too, at {other.elements:,} elements.' for other in others),
            f'The first stage seen to differ is "{origin.name}"'
            + (f" ({definition.location})" if definition.location else "")
            + f": {describe_definition(origin, definition)}",
        )

    def _first_stage(self, arguments: Arguments, wrong: Tensor) -> Tensor:
        """Follow producers that are wrong even in a kernel of their own."""
        needed = regions.needed_regions(self.pipeline, arguments)
        pending = producers(wrong)
        tried: set[Tensor] = set()
        while pending and self.build and len(tried) < _MOST_PROBES:
            tensor = pending.pop(0)
            if tensor.definitions and tensor not in tried and tensor not in self.pipeline.outputs:
                tried.add(tensor)
                if _is_wrong_alone(tensor, needed[tensor], arguments, self.build):
                    wrong, pending = tensor, producers(tensor)
        return wrong


def _results(pipeline: Pipeline, run: Run, arguments: Arguments) -> list[np.ndarray]:
    overwritten = {output.inplace for output in pipeline.outputs}
    args = {}
    for name, argument in pipeline.arguments.items():
        if isinstance(argument, Tensor):
            array = arguments.arrays[argument]
            args[name] = np.array(array, order="C") if argument in overwritten else array
        else:
            args[name] = arguments.values[argument]
    returned = run(**args)
    results = [np.asarray(each) for each in (returned if isinstance(returned, tuple | list) else [returned])]
    for tensor, result in zip(pipeline.outputs, results, strict=True):
        if result.shape != arguments.shape(tensor) or result.dtype.name != tensor.dtype:
            raise MismatchError(
                f'"{tensor.name}" is {result.dtype} of shape {result.shape}, '
                f"but should be {tensor.dtype} of shape {arguments.shape(tensor)}"
            )
    return results


def _is_wrong_alone(
    tensor: Tensor, region: regions.Region, arguments: Arguments, build: Callable[[Func], Run]
) -> bool:
    if not regions.is_bounded(region):
        return False
    box = regions.as_box(tensor, region)
    variables = tuple(Variable(f"i{axis}") for axis in range(len(box)))
    read = Read(
        tensor, [(Expr(variable) + axis.start)._node for variable, axis in zip(variables, box, strict=True)]
    )
    try:
        shape = checked_shape(tensor.name, list(map(len, box)))
        probe = Func._wrap(
            Tensor(f"{tensor.name}_copy", shape, tensor.dtype, [Definition(variables, read, variables)])
        )
        pipeline = Pipeline.of(probe)
        return bool(Comparison(pipeline, arguments).differences(_results(pipeline, build(probe), arguments)))
    except HaloError:  # The box can hold points that the whole algorithm never reads, and that have no value.
        return False


def _describe(difference: Difference) -> list[str]:
    def element(indices: Sequence[object]) -> str:
        return f"{difference.tensor.name}[{', '.join(map(str, indices)) or '()'}]"

    actual, expected, (lo, hi) = difference.actual, difference.expected, difference.allowed
    allowed = f"rounding could give {lo:.9g} to {hi:.9g}" if lo < hi else "nothing else is right"
    lines = [
        f"{element(difference.worst)} is {actual:.12g} and should be {expected:.12g}: "
        f"an error of {abs(actual - expected):.3g}, and {allowed}."
    ]
    if difference.elements > 1:
        box = [f"{least}:{greatest + 1}" for least, greatest in difference.box]
        lines.append(f"The first is {element(difference.first)}, and all lie in {element(box)}.")
    return lines
