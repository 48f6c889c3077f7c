"""A compiled kernel: run it, check it, time it and export it."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Never, NoReturn, Self

import halo
from halo import check, launching
from halo.backend_ascend import Compiled
from halo.backend_ascend.export import check_exportable, write_project
from halo.backend_ascend.steering import steering_of
from halo.backend_ascend.summary import summarize
from halo.check import Report
from halo.chips import Chip
from halo.errors import ArgumentError, PerformanceWarning, UnsupportedError
from halo.example import example_of
from halo.lang.arguments import Arguments, bind
from halo.lang.func import Func
from halo.lang.nodes import Parameter, Tensor
from halo.lang.pipeline import Pipeline
from halo.lang.text import describe_shape
from halo.sim.driver import Launch, check_launches, run_launches

if TYPE_CHECKING:
    from halo.schedule.algorithm.bounds import BoundsCheck
    from halo.schedule.schedule import Schedule
    from halo.sim.profile import Profile


class Kernel:
    """What `halo.build` returns. It never changes, so threads may share it."""

    def __init__(
        self,
        pipeline: Pipeline,
        schedule: Schedule,
        compiled: Compiled,
        chip: Chip,
        bounds: BoundsCheck,
        explanation: str = "",
    ) -> None:
        self._pipeline = pipeline
        self._schedule = schedule
        self._compiled = compiled
        self._chip = chip
        self._bounds = bounds
        self._explanation = explanation

    @property
    def source(self) -> str:
        """The Ascend C text: the very text that is simulated and exported."""
        return self._compiled.source

    @property
    def schedule(self) -> Schedule:
        """The complete schedule that was used. It is a copy, to edit and build again."""
        return self._schedule._fork()

    @property
    def chip(self) -> str:
        return self._chip.name

    def __call__(self, /, *unnamed: Never, **args: Any) -> Any:
        """Run the source in the simulator, with all checks on. Sizes are read off the arrays."""
        self._refuse_unnamed(unnamed)
        arguments = self._bind(args)
        memory, arrays = launching.memory_for_values(self._compiled.program, arguments)
        self._run(arguments, memory)
        # An output in place is the caller's own object, which may be a PyTorch tensor.
        originals = [args.get(each.inplace.name) if each.inplace else None for each in self._pipeline.outputs]
        results = [
            own if hasattr(own, "__dlpack__") else array for own, array in zip(originals, arrays, strict=True)
        ]
        return results[0] if self._pipeline.single else tuple(results)

    def check(self, /, *unnamed: Never, **args: Any) -> Report:
        """Compare every element with the reference, or raise `MismatchError`. Inputs left out are random.

        Unless the algorithm has arguments of these names, `seed` chooses the random inputs, `edges=True`
        also tries edge values and sizes, and `standard` names accuracy standards to meet as well:
        "relative", "mixed" or "cann-bench".
        """
        self._refuse_unnamed(unnamed)
        names = [name for name in ("standard", "edges", "seed") if name not in self._pipeline.arguments]
        options = {name: args.pop(name) for name in names if name in args}
        return self._verify(args, **options)

    def profile(self, /, *unnamed: Never, warm: bool = False, **args: Any) -> Profile:
        """The simulated time. Sizes alone are enough, unless addresses or loop bounds come from data.

        With `warm`, the inputs start in L2.
        """
        self._refuse_unnamed(unnamed)
        launches = self._timed_launches(args)
        return run_launches(self.source, launches, chip=self._chip, warm=bool(warm), values=False)

    def export(
        self, folder: str | os.PathLike[str], kind: str = "torch", *, example: Mapping[Any, Any] | None = None
    ) -> Path:
        """Write a project that builds with CANN and without halo: "torch", "direct" or "aclnn".

        `example` gives arguments for the project's test; the rest are made up. No file is overwritten
        unless an export wrote it and it is unchanged.
        """
        if not isinstance(folder, str | os.PathLike):
            raise ArgumentError(f"The folder must be a path, not {folder!r:.60}")
        check_exportable(self._compiled, self._chip, kind)
        made = example_of(self, {} if example is None else example)
        write_project(Path(folder), kind, self._compiled, self._chip, self._bounds, self._pipeline, made)
        return Path(folder)

    def explain(self) -> str:
        """What the scheduler chose and why, and the launches that came of it."""
        return "\n\n".join(filter(None, [self._explanation, summarize(self._compiled, self._chip)]))

    def lowering(self, name: str) -> str:
        """The kernel as it stands after one pass of the back end, such as "selection" or "memory"."""
        return self._compiled.lowering(str(name))

    def __repr__(self) -> str:
        def typed(tensor: Tensor) -> str:
            return f"{tensor.name}: {tensor.dtype}{describe_shape(tensor.shape or ())}"

        arguments = [
            typed(each) if isinstance(each, Tensor) else f"{each.name}: {each.dtype}"
            for each in self._pipeline.arguments.values()
            if isinstance(each, Tensor | Parameter)
        ]
        shown = ", ".join(arguments[:8]) + (", ..." if len(arguments) > 8 else "")
        return f"<Kernel ({shown}) -> {', '.join(map(typed, self._pipeline.outputs))} for the {self.chip}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError(
            "A kernel cannot be pickled, so it cannot be sent to another process",
            "Build it there. kernel.schedule.save and halo.Schedule.load carry its schedule across.",
        )

    def _refuse_unnamed(self, unnamed: tuple[object, ...]) -> None:
        if unnamed:
            names = ", ".join(self._pipeline.arguments) or "none"
            raise ArgumentError("A kernel's arguments go by name", f"They are: {names}.")

    def _verify(self, args: Mapping[str, Any], **options: Any) -> Report:
        return check.verify(self._pipeline, self, args, build=self._build_alone, **options)

    def _bind(self, args: Mapping[str, Any], partial: bool = False) -> Arguments:
        arguments = bind(self._pipeline, args, partial=partial)
        self._bounds.check(arguments.values)
        return arguments

    @functools.cached_property
    def _steering(self) -> frozenset[object]:
        return steering_of(step for plan in self._compiled.plans for step in plan.steps)

    def _timed_launches(self, args: Mapping[str, Any]) -> list[Launch]:
        arguments = self._bind(args, partial=True)
        program, steering = self._compiled.program, self._steering
        launching.complete_for_timing(self._pipeline, program, arguments, steering)
        memory = launching.memory_for_timing(program, arguments, steering)
        return launching.launches(self._compiled, arguments.values, memory)

    def _run(self, arguments: Arguments, memory: launching.Memory) -> None:
        launches = launching.launches(self._compiled, arguments.values, memory)
        check_launches(self.source, launches, chip=self._chip)

    def _build_alone(self, func: Func) -> Callable[..., Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PerformanceWarning)
            return halo.build(func, chip=self._chip)  # type: ignore[arg-type]
