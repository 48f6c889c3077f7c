"""The chips that halo knows: cores, memories, and what each kind of work costs."""

from halo.chips.chip import Chip, CopyPath, VectorInstruction
from halo.chips.files import NAMES, load

__all__ = ["NAMES", "Chip", "CopyPath", "VectorInstruction", "load"]
