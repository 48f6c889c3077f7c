"""What the readers share: opening a file, limits on what it may ask for, and their errors."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import halo
from halo.errors import FormatError, UnsupportedError
from halo.lang.pipeline import Assumption, Origin, origins
from halo.lang.tensors import LARGEST_EXTENT

MOST_ELEMENTS = 2**36  # No chip has the memory for more.
MOST_AXES = 16
MOST_NESTED_VIEWS = 12  # Reading a view calls those under it, so a long chain gets a stage now and then.


def read_bytes(path: Any, most: int) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise halo.ArgumentError(f"A path is needed, not {path!r:.60}")
    file = Path(path)
    try:
        if not file.is_file():
            raise FormatError(f'"{file}" {"is not a file" if file.exists() else "does not exist"}')
        if file.stat().st_size > most:
            raise FormatError(f'"{file}" is larger than {most:,} bytes, so it is not a graph')
        return file.read_bytes()
    except (OSError, ValueError) as error:
        raise FormatError(f'"{file}" cannot be read', str(error)) from None


def shape_problem(shape: Sequence[Any]) -> str | None:
    fixed = [extent for extent in shape if isinstance(extent, int)]
    if len(shape) > MOST_AXES:
        return f"has {len(shape)} axes, and at most {MOST_AXES} are allowed"
    if min(fixed, default=0) < 0:
        return f"has a negative extent in its shape {list(shape)}"
    if max(fixed, default=0) > LARGEST_EXTENT or math.prod(fixed) > MOST_ELEMENTS:
        return f"is too large for any chip, with the shape {list(shape)}"
    return None


def unsupported(file: str, uses: Mapping[str, Sequence[str]]) -> UnsupportedError:
    """One error for everything that halo lacks. `uses` has the nodes or tensors of each."""
    lines = []
    for what, users in uses.items():
        names = list(dict.fromkeys(users))
        more = f" and {len(names) - 20} more" if len(names) > 20 else ""
        lines.append(f"{what}: " + ", ".join(f'"{name}"' for name in names[:20]) + more)
    return UnsupportedError(f"{file} uses what halo does not support", *lines)


def truncated_quotient(a: halo.Expr, b: halo.Expr) -> halo.Expr:
    """Integer division as in C, which rounds towards zero."""
    return a // b + ((a % b != 0) & ((a < 0) ^ (b < 0)))


def note_origin(
    outputs: Iterable[halo.Func], inputs: Iterable[halo.Input], assumptions: Sequence[Assumption] = ()
) -> None:
    origin = Origin([each._tensor for each in inputs], assumptions)
    for output in outputs:
        origins[output._tensor] = origin
