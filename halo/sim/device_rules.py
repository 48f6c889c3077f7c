"""C++ that the host's compiler accepts and the vendor's does not."""

from __future__ import annotations

from halo.sim.source import Source


def check(source: Source, warnings: str, tree: str, assembly: str, is_clang: bool) -> None:
    """Raises a KernelFault for the first thing in `source` that a device cannot have."""
