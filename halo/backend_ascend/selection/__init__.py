"""What selection shares between the two kinds of core: `vector/` and `cube/` choose the instructions."""
