"""Instruction selection for the Cube, and for launches that it shares with the Vector cores."""

from halo.backend_ascend.cube.launch import select

__all__ = ["select"]
