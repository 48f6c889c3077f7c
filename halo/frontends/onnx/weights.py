"""The elements of a model's tensors, from the model itself or from files in its folder."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from halo.errors import FormatError, UnsupportedError
from halo.frontends.common import shape_problem
from halo.lang import dtypes

_NAMES = {"float": "float32", "double": "float64"}


def type_name(code: int) -> str:
    if code not in onnx.TensorProto.DataType.values():
        return f"number {code}"
    name = onnx.TensorProto.DataType.Name(code).lower()
    return _NAMES.get(name, name)


def constant_type(code: int) -> str:
    """As `type_name`, but for constants, where doubles are rounded to the widest float that a chip has."""
    return "float32" if type_name(code) == "float64" else type_name(code)


def read_array(tensor: Any, file: str, folder: Path | None) -> np.ndarray:
    what, shape, dtype = (
        f'In {file}, the tensor "{tensor.name}"',
        list(tensor.dims),
        constant_type(tensor.data_type),
    )
    if problem := shape_problem(shape):
        raise FormatError(f"{what} {problem}")
    if dtype not in dtypes.NAMES:
        raise UnsupportedError(f"{what} has the type {dtype}, which halo does not support")
    stored = np.dtype("float64") if type_name(tensor.data_type) == "float64" else dtypes.numpy_dtype(dtype)
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            array = np.frombuffer(
                _external_bytes(tensor, math.prod(shape) * stored.itemsize, what, folder), stored
            )
        elif tensor.HasField("raw_data"):
            array = np.frombuffer(tensor.raw_data, stored)
        elif dtype == "bfloat16":
            array = np.array(tensor.int32_data, np.uint16).view(ml_dtypes.bfloat16)
        else:
            array = onnx.numpy_helper.to_array(tensor)
        with np.errstate(over="ignore"):
            return array.reshape(shape).astype(dtypes.numpy_dtype(dtype), copy=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise FormatError(f"{what} does not hold the data for its shape {shape}", str(error)) from None


def _external_bytes(tensor: Any, count: int, what: str, folder: Path | None) -> bytes:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    if folder is None:
        raise FormatError(
            f'{what} is in the file "{location}", but the model came without its folder',
            "Pass the model's path, or load it with its external data.",
        )
    try:
        path = (folder / location).resolve()  # Through links too.
        if Path(location).is_absolute() or not path.is_relative_to(folder.resolve()):
            raise FormatError(
                f'{what} is in "{location}", which is outside the model\'s folder',
                "A model may name only files in its own folder. Copy the file there, in place of any link.",
            )
        if not path.is_file():
            raise FormatError(f'{what} is in "{location}", which is missing', f"It belongs in {folder}.")
        offset, length = int(fields.get("offset", 0)), int(fields.get("length", count))
        if length != count:
            raise FormatError(f"{what} is said to take {length:,} bytes, but its shape needs {count:,}")
        if not 0 <= offset <= path.stat().st_size - count:
            raise FormatError(
                f'{what} needs {count:,} bytes from {offset:,} on, past the end of "{location}"'
            )
        with path.open("rb") as stream:
            stream.seek(offset)
            return stream.read(count)
    except (OSError, RuntimeError) as error:
        raise FormatError(f'{what} cannot be read from "{location}"', str(error)) from None
