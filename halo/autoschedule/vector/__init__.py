"""Rules and a cost model for what runs on the Vector cores. `planner.py` drives them."""
