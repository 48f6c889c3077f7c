"""Projects that build a kernel with CANN and without halo."""

from .example import Example
from .projects import check_exportable, write_project

__all__ = ["Example", "check_exportable", "write_project"]
