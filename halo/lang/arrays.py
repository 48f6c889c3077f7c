"""Turning what the caller passes into NumPy arrays, without a copy where it can be avoided."""

from __future__ import annotations

import ctypes
from typing import Any

import ml_dtypes
import numpy as np

from halo.errors import ArgumentError

_UNSIGNED, _BFLOAT = 1, 4  # DLPack's type codes.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}  # Of that code, in each kind of capsule.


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
            return _from_dlpack(value)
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


def _from_dlpack(value: Any) -> np.ndarray:
    source = _BfloatAsBits(value)
    array = np.from_dlpack(source)
    return array.view(ml_dtypes.bfloat16) if source.is_bfloat else array


class _BfloatAsBits:
    """NumPy refuses bfloat16, so the capsule, which is ours to consume, is made to say uint16."""

    def __init__(self, value: Any) -> None:
        self._value, self.is_bfloat = value, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule, api, function = self._value.__dlpack__(**options), ctypes.pythonapi, ctypes.PYFUNCTYPE
        name = function(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
        if name in _CODE_OFFSETS:
            pointer = function(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
                ("PyCapsule_GetPointer", api)
            )
            dtype = (ctypes.c_uint8 * 2).from_address(pointer(capsule, name) + _CODE_OFFSETS[name])
            if tuple(dtype) == (_BFLOAT, 16):
                dtype[0], self.is_bfloat = _UNSIGNED, True
        return capsule
