"""Projects that build a kernel with CANN and without halo."""

from .example import Example
from .projects import KINDS, check_exportable, write_project

__all__ = ["KINDS", "Example", "check_exportable", "write_project"]
