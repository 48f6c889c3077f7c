"""The call that an exported project's test makes: its arguments, its right answers and its simulated time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import halo
from halo.backend_ascend.export import Example
from halo.backend_ascend.host import input_of
from halo.check import random_arguments, verify
from halo.errors import ArgumentError, BoundsError, UnsupportedError
from halo.lang.func import Func
from halo.lang.nodes import Tensor, walk

if TYPE_CHECKING:
    from halo.kernel import Kernel

_SIZES = (37, 64, 7, 1, 256, 1024, 4096)


def example_of(kernel: Kernel, given: Mapping[Any, Any]) -> Example:
    """Raises if the kernel gets it wrong in the simulator. As in `typical`, a size may stand for its name."""
    if not isinstance(given, Mapping):
        raise ArgumentError(f"example cannot be {given!r:.60}", 'It maps names to values, as in {"T": 100}.')
    given = {str(getattr(key, "name", key)): value for key, value in given.items()}
    pipeline, program, args = kernel._pipeline, kernel._compiled.program, _completed(kernel, given)
    try:
        answers = [[each] for each in halo.reference(list(map(Func._wrap, pipeline.outputs)), **args)]
    except BoundsError as error:
        advice = "The test of the project needs valid indices. Give them: example={name: array}."
        raise BoundsError(error.headline, *error.details, advice, location=error.location) from None

    def recorded(**passed: Any) -> Any:
        """On a rounding boundary the kernel may rightly differ from the reference by a whole step."""
        results = kernel(**passed)
        for known, result in zip(answers, [results] if pipeline.single else results, strict=True):
            known.append(result)
        return results

    try:
        simulated_us = kernel.profile(warm=True, **args).time_us
    except UnsupportedError:  # There is no C++ compiler.
        simulated_us = None
    else:
        verify(pipeline, recorded, args)
    arguments = kernel._bind(args)
    inputs = {each: arguments.arrays[input_of(each)] for each in program.inputs}
    return Example(arguments.values, inputs, dict(zip(program.outputs, answers, strict=True)), simulated_us)


def _completed(kernel: Kernel, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, completed with random inputs at the first small sizes that the kernel does not refuse."""
    arguments = kernel._pipeline.unread | kernel._pipeline.arguments
    arrays = (each for name, each in arguments.items() if name in given and isinstance(each, Tensor))
    settled = set(walk(extent for each in arrays for extent in each.shape or ()))
    names = [size.name for size in kernel._pipeline.sizes if size not in settled]
    refusals = []
    for guess in ({}, *(dict.fromkeys(names, size) for size in _SIZES)):
        try:
            args = random_arguments(kernel._pipeline, {**guess, **given})
            kernel._bind(args)
            return args
        except (ArgumentError, BoundsError) as error:
            refusals.append(error)
    if given or not names:
        raise refusals[0]
    raise ArgumentError(
        "No sizes were found for the example of the exported project",
        f'Give some that the algorithm allows: example={{"{names[0]}": ...}}.',
    )
