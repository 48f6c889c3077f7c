"""Gives the primitives of `elementwise/` their order, their buffers and their calls."""
