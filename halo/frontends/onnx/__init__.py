"""ONNX models, as ordinary algorithms."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import Any

import halo
from halo.errors import ArgumentError, UnsupportedError
from halo.lang import dtypes


def from_onnx(
    path_or_model: Any, *, dtype: Any = None, sizes: Mapping[str, int] | None = None, fuse: bool = True
) -> list[halo.Func]:
    """The outputs of an ONNX model: a path, a `ModelProto`, or its bytes.

    Inputs keep their names, initialisers are bound constants, and symbolic dimensions are run-time sizes
    unless `sizes` fixes them. With `dtype` "float16" or "bfloat16", a float32 model keeps its weights and
    the activations between layers in that type; its inputs and outputs stay float32. A bias or an
    activation joins the stage before it; without `fuse`, every node that computes is a stage of its own.
    """
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError("Reading ONNX needs the onnx package", "Install it: pip install onnx")
    from halo.frontends.onnx.importer import translate
    from halo.frontends.onnx.model import read_model

    precision = "float32" if dtype is None else dtypes.name_of(dtype)
    if not dtypes.is_float(precision):
        raise ArgumentError(f"A model can run in float32, float16 or bfloat16, not in {precision}")
    return translate(read_model(path_or_model), precision, dict(sizes or {}), fuse)
