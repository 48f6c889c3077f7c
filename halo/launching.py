"""Plays the host's part for a compiled kernel in the simulator: memory, tiling and launches."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from halo.backend_ascend import Compiled, host
from halo.backend_ascend.host import input_of
from halo.backend_ascend.printing.scalars import parameter_type
from halo.check import random_arguments
from halo.errors import ArgumentError
from halo.lang import dtypes
from halo.lang.arguments import Arguments, bind, evaluate
from halo.lang.nodes import Tensor
from halo.lang.pipeline import Pipeline
from halo.schedule.tiles import Buffer, TileProgram
from halo.sim.driver import Launch, Output, Scratch

# What each argument's buffer is to the simulator.
Memory = dict[Buffer, np.ndarray | Output | Scratch]


def launches(compiled: Compiled, values: Mapping[Any, Any], memory: Memory) -> list[Launch]:
    tiling = host.tile(compiled.plans, values)
    plan = compiled.plans[tiling.variant]
    regions = [Scratch(nbytes) for nbytes in tiling.region_bytes]
    found = []
    for step, blocks in zip(plan.steps, tiling.blocks, strict=True):
        pointers = [memory[each] if each.argument else regions[plan.region_of[each]] for each in step.buffers]
        scalars = [np.dtype(parameter_type(each)).type(values[each]) for each in step.entry.scalars]
        written = step.written
        inputs = _described([each for each in step.buffers if each not in written], values)
        outputs = _described([each for each in written if each not in step.entry.routine.rings], values)
        if blocks:
            found.append(Launch(step.entry.name, [*pointers, *scalars], blocks, step.label, inputs, outputs))
    return found


def _described(buffers: list[Buffer], values: Mapping[Any, Any]) -> list[tuple[list[int], str]]:
    return [([max(0, evaluate(extent, values)) for extent in each.shape], each.dtype) for each in buffers]


def memory_for_values(program: TileProgram, arguments: Arguments) -> tuple[Memory, list[np.ndarray]]:
    """The memory of a run on the caller's arrays, and the array that each output will be."""
    arrays = {buffer: arguments.arrays[input_of(buffer)] for buffer in program.inputs}
    overwritten = {buffer: arrays[buffer] for buffer in program.outputs if buffer in arrays}
    memory: Memory = {}
    for buffer, array in arrays.items():
        sharers = [each for each in overwritten if each is not buffer and _overlap(array, overwritten[each])]
        if buffer in overwritten:
            _check_writable(buffer, array, sharers)
        memory[buffer] = array.copy() if sharers else array
    results = [arrays[each] if each in arrays else _zeros(each, arguments) for each in program.outputs]
    for buffer, result in zip(program.outputs, results, strict=True):
        memory.setdefault(buffer, Output(result))
    return memory, results


def memory_for_timing(program: TileProgram, arguments: Arguments, steering: frozenset[object]) -> Memory:
    """Arrays only where the time depends on them, and never one of the caller's that would be changed."""
    memory: Memory = {}
    for buffer in (*program.outputs, *program.inputs):
        nbytes = math.prod(arguments.shape(buffer)) * dtypes.itemsize(buffer.dtype)
        memory[buffer] = Scratch(nbytes, warm=buffer in program.inputs)
    for buffer in program.inputs:
        if buffer in steering:
            array = arguments.arrays[input_of(buffer)]
            memory[buffer] = array.copy() if buffer in program.outputs else array
    return memory


def complete_for_timing(
    pipeline: Pipeline, program: TileProgram, given: Arguments, steering: frozenset[object]
) -> None:
    """Add the arguments that the time depends on, where any values will do or their range is declared."""
    needed: set[object] = {input_of(each) for each in program.inputs if each in steering}
    needed |= steering
    known: dict[Any, Any] = {**given.arrays, **given.values}
    missing = [each for each in pipeline.arguments.values() if each in needed and each not in known]
    for each in missing:
        if dtypes.is_integer(each.dtype) and not getattr(each, "range", None):
            raise ArgumentError(
                f'Addresses or loop bounds depend on "{each.name}", so the time does too',
                f"Pass it to profile{', or declare its range' if isinstance(each, Tensor) else ''}.",
            )
    if missing:
        for tensor in pipeline.inputs:
            if tensor not in needed:  # A stand-in that takes no memory, so that nothing is drawn for it.
                known.setdefault(
                    tensor,
                    np.broadcast_to(np.zeros((), dtypes.numpy_dtype(tensor.dtype)), given.shape(tensor)),
                )
        args = {name: known[each] for name, each in pipeline.arguments.items() if each in known}
        drawn = bind(pipeline, random_arguments(pipeline, args))
        given.arrays, given.values = drawn.arrays, drawn.values
    for parameter in pipeline.parameters:
        given.values.setdefault(parameter, 1)


def _zeros(buffer: Buffer, arguments: Arguments) -> np.ndarray:
    shape = arguments.shape(buffer)
    try:
        return np.zeros(shape, dtypes.numpy_dtype(buffer.dtype))
    except (MemoryError, ValueError):
        raise ArgumentError(
            f'"{buffer.name}" would have the shape {shape}, which is more than this machine can hold',
            "Check the values at smaller sizes.",
        ) from None


def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return np.shares_memory(first, second, max_work=1 << 16)  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def _check_writable(buffer: Buffer, array: np.ndarray, sharers: list[Buffer]) -> None:
    name = input_of(buffer).name
    if not array.flags.writeable:
        raise ArgumentError(f'"{name}" is changed in place, but the array is read-only', "Pass a copy.")
    if array.size and any(n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True)):
        raise ArgumentError(f'"{name}" is changed in place, but the array is a broadcast', "Pass a copy.")
    if sharers:
        other = input_of(sharers[0]).name
        raise ArgumentError(
            f'"{name}" and "{other}" are both changed in place, but share memory', "Copy one."
        )
