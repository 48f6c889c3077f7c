"""Launches that keep the Cube and the Vector cores busy together."""
