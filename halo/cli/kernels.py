"""The commands that compile an algorithm: build, check, profile, tune and export."""

from __future__ import annotations

import dataclasses
import functools
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import halo
from halo.cli import arrays, targets
from halo.cli.outcome import Outcome
from halo.cli.simulate import timing_outcome
from halo.errors import ArgumentError, suggest
from halo.lang.arguments import bind
from halo.lang.nodes import Tensor
from halo.lang.pipeline import Pipeline
from halo.progress import working

_Typical = dict[str, list[Any]]


def build(options: Namespace) -> Outcome:
    arrays.check_free(options.output, options.force)
    kernel = _kernel(_target(options), options)
    views: dict[str, Callable[[], str]] = {
        "source": lambda: kernel.source,
        "schedule": lambda: str(kernel.schedule),
        "loops": kernel.schedule.loops,
        "explanation": kernel.explain,
    }
    passes = (name for stages in kernel._compiled.stages.values() for name in stages)
    views |= {name: functools.partial(kernel.lowering, name) for name in passes}
    if options.show not in views:
        raise ArgumentError(f'There is no "{options.show}" to show', suggest(options.show, views))
    text = views[options.show]()
    if options.output is None:
        return Outcome(text, {"chip": kernel.chip, options.show: text})
    Path(options.output).write_text(text.rstrip("\n") + "\n", encoding="utf-8")
    return Outcome(f"Wrote {options.output}.", {"chip": kernel.chip, "output": options.output})


def check(options: Namespace) -> Outcome:
    target = _target(options)
    args = _values(options.values, target)
    kernel = _kernel(target, options)  # The very text that build and export give with these options.
    with working("Checking"):
        report = kernel._verify(args, standard=options.standard, edges=options.edges, seed=options.seed)
    return Outcome(str(report), dataclasses.asdict(report))


def profile(options: Namespace) -> Outcome:
    target = _target(options)
    args = _values(options.values, target)
    kernel = _kernel(target, options, _sizes_among(args, target))
    with working("Simulating"):
        return timing_outcome(kernel.profile(warm=options.warm, **args), options.save)


def tune(options: Namespace) -> Outcome:
    arrays.check_free(options.output, options.force)
    target = _target(options)
    args = _values(options.values, target)
    sizes = _sizes_among(args, target)
    kernel = halo.tune(
        target.outputs,
        target.schedule,
        chip=target.chip(options.chip),
        typical=sizes | _typical(options.typical) or None,
        trials=options.trials,
        seed=options.seed,
        log=options.log,
        inputs={name: value for name, value in args.items() if name not in sizes},
    )
    if options.output:
        kernel.schedule.save(options.output)
    data = {"schedule": str(kernel.schedule), "explanation": kernel.explain(), "output": options.output}
    return Outcome(f"{kernel.explain()}\n\n{kernel.schedule}", data)


def export(options: Namespace) -> Outcome:
    target = _target(options)
    example = _values(options.values, target)
    kernel = _kernel(target, options)
    with working("Exporting"):
        folder = kernel.export(options.folder, options.kind, example=example)
    return Outcome(
        f"Wrote the project. See {folder / 'README.md'}.", {"folder": str(folder), "kind": options.kind}
    )


def _target(options: Namespace) -> targets.Target:
    sizes = {name: arrays.number(text) for name, text in _pairs(options.fix, "SIZE=N").items()}
    target = targets.load(options.target, options.dtype, sizes)
    if options.schedule is None:
        return target
    return targets.Target(target.outputs, halo.Schedule.load(options.schedule, target.outputs))


def _kernel(target: targets.Target, options: Namespace, sizes: _Typical | None = None) -> halo.Kernel:
    """`sizes` are the typical ones, unless --typical names others."""
    if target.kernel and not options.chip and not options.typical:
        return target.kernel
    with working("Building"):
        typical = _typical(options.typical) or sizes or None
        return halo.build(target.outputs, target.schedule, chip=target.chip(options.chip), typical=typical)


def _sizes_among(args: dict[str, Any], target: targets.Target) -> _Typical:
    sizes = {size.name for size in Pipeline.of(target.outputs).sizes}
    return {name: [n] for name, n in args.items() if name in sizes and type(n) is int and n > 0}


def _pairs(words: list[str], form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, separator, value = word.partition("=")
        if not separator or not name:
            raise ArgumentError(f'"{word}" is not of the form {form}')
        if name in pairs:
            raise ArgumentError(f'"{name}" is given twice')
        pairs[name] = value
    return pairs


def _typical(words: list[str]) -> _Typical:
    return {
        name: list(map(arrays.number, text.split(",")))
        for name, text in _pairs(words, "SIZE=N[,N...]").items()
    }


def _values(words: list[str], target: targets.Target) -> dict[str, Any]:
    pipeline, texts = Pipeline.of(target.outputs), _pairs(words, "NAME=VALUE")
    if "warm" in texts:
        raise ArgumentError('There is no argument named "warm"', "halo profile has the option --warm.")
    values: dict[str, Any] = {name: arrays.number_or_tensor(text) for name, text in texts.items()}
    tensors = {name: each for name, each in pipeline.arguments.items() if isinstance(each, Tensor)}
    raw = [name for name, text in texts.items() if text.lower().endswith(".bin") and name in tensors]
    if raw:  # Such a file has no shape, so the other arguments must settle every size.
        known = bind(
            pipeline, {name: value for name, value in values.items() if name not in raw}, partial=True
        )
        for name in raw:
            values[name] = arrays.shaped(
                texts[name], values[name], tensors[name].dtype, known.shape(tensors[name])
            )
    return values
