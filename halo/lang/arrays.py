"""Turning what the caller passes into NumPy arrays, without a copy where it can be avoided."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from halo.errors import ArgumentError


def as_array(value: Any, name: str) -> np.ndarray:
    """A NumPy view of an array, a PyTorch CPU tensor or anything with DLPack; a copy of lists."""
    if isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(f'"{name}" is a masked array, and a kernel has no masks', "Pass its filled().")
    try:
        if isinstance(value, np.ndarray):
            return np.asarray(value)
        if any(kind.__module__ == "torch" for kind in type(value).__mro__):
            return _from_torch(value)
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise ArgumentError(
            f'"{name}" cannot be read as an array', str(error), "It must be dense and in the CPU's memory."
        ) from None


def _from_torch(tensor: Any) -> np.ndarray:
    import torch

    tensor = tensor.detach()
    if tensor.dtype == torch.bfloat16:  # NumPy has no such type of its own, so the bits cross as integers.
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()
