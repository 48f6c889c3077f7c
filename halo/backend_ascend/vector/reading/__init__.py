"""Brings a tile's operands into UB."""
