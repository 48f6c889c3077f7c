"""Directives, their legality, and the lowering of a scheduled algorithm to a tile program."""
