"""The `halo` command."""

from halo.cli.run import main

__all__ = ["main"]
