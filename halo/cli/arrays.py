"""Numbers and tensors on the command line, and the .npy and .bin files that hold tensors."""

from __future__ import annotations

import io
import math
import tokenize
from pathlib import Path

import ml_dtypes
import numpy as np

from halo.errors import ArgumentError, FormatError, suggest

_TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32"


def dtype_named(name: str) -> np.dtype:
    if name not in _TYPES.split():
        raise ArgumentError(f'There is no type "{name}"', suggest(name, _TYPES.split()))
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def number(text: str, *advice: str) -> bool | int | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    raise ArgumentError(f'"{text}" is not a number', *advice)


def number_or_tensor(text: str) -> bool | int | float | np.ndarray:
    return read(text) if is_tensor_file(text) else number(text, "A tensor must be a .npy or a .bin file.")


def is_tensor_file(text: str) -> bool:
    return text.lower().endswith((".npy", ".bin"))


def read(path: str) -> np.ndarray:
    """A .npy file's array, where two-byte opaque elements are bfloat16; a .bin file's bytes."""
    if not Path(path).is_file():
        raise ArgumentError(f'There is no file "{path}"')
    if path.lower().endswith(".bin"):
        return np.fromfile(path, np.uint8)
    try:
        # Mapped first, so that a header that claims more than the file holds costs no memory.
        array = np.array(np.lib.format.open_memmap(path, "r"), order="C")
    except (ValueError, EOFError, OverflowError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise FormatError(f'"{path}" is not a whole .npy file of numbers', str(error)) from None
    if array.dtype == "V2":
        return array.view(ml_dtypes.bfloat16)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def shaped(path: str, data: np.ndarray, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    """The bytes of a .bin file as a tensor."""
    needed = math.prod(shape) * dtype_named(dtype).itemsize
    if data.nbytes != needed:
        raise FormatError(
            f'"{path}" has {data.nbytes:,} bytes, but {dtype} of shape {shape} takes {needed:,}'
        )
    return data.view(dtype_named(dtype)).reshape(shape)


def encoded(path: str, array: np.ndarray) -> bytes:
    if path.lower().endswith(".bin"):
        return array.tobytes()
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def check_free(path: str | None, force: bool) -> None:
    """Before the work is done, refuse a result's path that is taken or cannot be written."""
    if path is None:
        return
    if Path(path).is_dir() or not Path(path).parent.is_dir():
        raise ArgumentError(f'"{path}" cannot be written', "It must name a file in a folder that exists.")
    if Path(path).exists() and not force:
        raise ArgumentError(f'"{path}" exists', "Pass --force to overwrite it.")
