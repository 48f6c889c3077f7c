"""Writes a tile's results."""
