"""Readers of graph files. They produce ordinary algorithms."""
