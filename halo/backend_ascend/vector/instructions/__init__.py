"""Calls that copy and compute, from any layout to any other."""
