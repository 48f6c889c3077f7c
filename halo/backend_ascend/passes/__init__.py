"""From selected instructions to those that are printed. `order.py` lists the passes."""
