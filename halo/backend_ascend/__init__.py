"""The Ascend back end: from a tile program to Ascend C. `passes.py` lists the passes."""

from halo.backend_ascend.compiler import Compiled, compile, fit

__all__ = ["Compiled", "compile", "fit"]
