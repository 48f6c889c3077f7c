"""The Ascend back end: from a tile program to Ascend C. `compiler.py` shows the way."""

from halo.backend_ascend.compiler import Compiled, compile, fit

__all__ = ["Compiled", "compile", "fit"]
