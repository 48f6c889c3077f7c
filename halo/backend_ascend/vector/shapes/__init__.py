"""The layout of each buffer, and the form in which each tile is lowered."""
