"""halo: a scheduling language for Huawei Ascend NPUs.

Names are imported on first use, so that a program pays only for the layers that it reaches.
"""

from __future__ import annotations

import importlib
import sys
import types
from typing import TYPE_CHECKING, Any

from halo.errors import (
    AlgorithmError,
    ArgumentError,
    BoundsError,
    CapacityError,
    FormatError,
    HaloError,
    InternalError,
    MismatchError,
    PerformanceWarning,
    ScheduleError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from halo import ops, sim
    from halo.build import build
    from halo.frontends.graph_kernel import from_graph_kernel
    from halo.frontends.onnx import from_onnx
    from halo.kernel import Kernel
    from halo.lang.expr import Expr
    from halo.lang.func import Func
    from halo.lang.maths import (
        cast,
        ceil,
        clip,
        cos,
        erf,
        exp,
        expm1,
        floor,
        hf32,
        isinf,
        isnan,
        log,
        log1p,
        maximum,
        minimum,
        rint,
        rsqrt,
        sigmoid,
        sin,
        sqrt,
        tanh,
        where,
    )
    from halo.lang.padding import pad, pad_edge
    from halo.lang.reductions import all, any, argmax, argmin, max, min, prod, reduce, sum
    from halo.lang.sizes import dim, dims
    from halo.lang.tensors import Constant, Input
    from halo.lang.variables import Param, RVar, Var, vars
    from halo.reference import reference
    from halo.schedule.schedule import Schedule
    from halo.tune import tune

__version__ = "0.1.0"

__all__ = [
    "AlgorithmError", "ArgumentError", "BoundsError", "CapacityError", "Constant", "Expr", "FormatError",
    "Func", "HaloError", "Input", "InternalError", "Kernel", "MismatchError", "Param", "PerformanceWarning",
    "RVar", "Schedule", "ScheduleError", "UnsupportedError", "Var", "all", "any", "argmax", "argmin",
    "build", "cast", "ceil", "clip", "cos", "dim", "dims", "erf", "exp", "expm1", "floor",
    "from_graph_kernel", "from_onnx", "hf32", "isinf", "isnan", "log", "log1p", "max", "maximum", "min",
    "minimum", "ops", "pad", "pad_edge", "prod", "reduce", "reference", "rint", "rsqrt", "sigmoid", "sim",
    "sin", "sqrt", "sum", "tanh", "tune", "vars", "where",
]  # fmt: skip

_NAMES_BY_MODULE = {
    "tune": "tune",
    "build": "build",
    "frontends.graph_kernel": "from_graph_kernel",
    "frontends.onnx": "from_onnx",
    "kernel": "Kernel",
    "lang.expr": "Expr",
    "lang.func": "Func",
    "lang.maths": "cast ceil clip cos erf exp expm1 floor hf32 isinf isnan log log1p maximum minimum rint "
    "rsqrt sigmoid sin sqrt tanh where",
    "lang.padding": "pad pad_edge",
    "lang.reductions": "all any argmax argmin max min prod reduce sum",
    "lang.sizes": "dim dims",
    "lang.tensors": "Constant Input",
    "lang.variables": "Param RVar Var vars",
    "reference": "reference",
    "schedule.schedule": "Schedule",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
# What users of NumPy and Halide reach for.
_SPELLINGS = {
    "abs": "abs(e)",
    "pow": "a ** b",
    "mean": "halo.sum(e, r) / n",
    "round": "halo.rint(e)",
    "select": "halo.where(c, a, b)",
    "clamp": "halo.clip(e, lo, hi)",
    "RDom": "halo.RVar(name, stop) for each axis",
}


class _Package(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name in ("ops", "sim"):
            return importlib.import_module(f"halo.{name}")
        if name not in _MODULE_OF:
            missing = f"module 'halo' has no attribute {name!r}"
            raise AttributeError(f"{missing}. Write {_SPELLINGS[name]}" if name in _SPELLINGS else missing)
        value = getattr(importlib.import_module(f"halo.{_MODULE_OF[name]}"), name)
        setattr(self, name, value)
        return value

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the module halo.build binds it here, where it would hide the function.
        if not (name in _MODULE_OF and isinstance(value, types.ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return list(__all__)


sys.modules[__name__].__class__ = _Package
