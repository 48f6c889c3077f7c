"""Elementwise expressions as the lane-by-lane instructions that the Vector unit has."""

from .legalize import cycles_per_element, legalize
from .primitives import SIGNATURES, Lanes, Primitive, Scalar, Signature, is_primitive, unfused

__all__ = [
    "SIGNATURES",
    "Lanes",
    "Primitive",
    "Scalar",
    "Signature",
    "cycles_per_element",
    "is_primitive",
    "legalize",
    "unfused",
]
