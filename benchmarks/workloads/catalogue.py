"""How a workload is declared and made."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import halo

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Case:
    """One algorithm, and what to launch it with. Inputs that are not in `arguments()` can be random."""

    outputs: list[halo.Func]
    scalars: dict[str, Any]  # Run-time sizes and parameters.
    data: Callable[[], dict[str, np.ndarray]]

    @property
    def typical(self) -> dict[str, list[int]]:
        return {name: [value] for name, value in self.scalars.items() if name.isupper()}

    def arguments(self) -> dict[str, Any]:
        """The scalars, and valid arrays for the inputs that give addresses or loop bounds."""
        return self.scalars | self.data()


@dataclass(frozen=True)
class Workload:
    """Settings that `define` takes are fixed; the rest come at launch, the sizes among them in capitals."""

    name: str
    row: str
    cube: bool
    define: Callable[..., Any]
    full_settings: Settings
    small_settings: Settings
    data: Callable[..., dict[str, np.ndarray]] | None

    def full(self, **changes: Any) -> Case:
        return self._case({**self.full_settings, **changes})

    def small(self, **changes: Any) -> Case:
        return self._case({**self.full_settings, **self.small_settings, **changes})

    def _case(self, settings: Settings) -> Case:
        fixed = inspect.signature(self.define).parameters
        outputs = self.define(**{name: value for name, value in settings.items() if name in fixed})
        return Case(
            [outputs] if isinstance(outputs, halo.Func) else list(outputs),
            {name: value for name, value in settings.items() if name not in fixed},
            lambda: self.data(np.random.default_rng(0), **settings) if self.data else {},
        )


WORKLOADS: dict[str, Workload] = {}


def workload(
    row: str,
    variant: str = "",
    *,
    small: Settings,
    cube: bool = False,
    data: Callable[..., dict[str, np.ndarray]] | None = None,
    **full: Any,
) -> Callable[[Any], Any]:
    """Register the decorated function under its name and `variant`. `small` overrides the `full` settings."""

    def register(define: Any) -> Any:
        name = f"{define.__name__}_{variant}" if variant else define.__name__
        WORKLOADS[name] = Workload(name, row, cube, define, full, small, data)
        return define

    return register


def inputs(names: str, shape: tuple[Any, ...], dtype: str, **options: Any) -> list[halo.Input]:
    return [halo.Input(name, shape, dtype, **options) for name in names.split()]


def offsets(random: np.random.Generator, parts: int, total: int, dtype: str = "int32") -> np.ndarray:
    """Where each of `parts` uneven pieces of `total` starts, and where the last ends."""
    return np.array([0, *np.sort(random.integers(0, total + 1, parts - 1)), total], dtype)
