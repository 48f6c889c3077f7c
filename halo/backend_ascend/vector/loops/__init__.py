"""Rewrites of the serial loops around the tiles."""
