"""From a plan to the tile program. `lower.py` drives it."""
