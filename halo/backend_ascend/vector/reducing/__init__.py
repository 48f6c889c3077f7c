"""Combines a tile's values along its reduced axes."""
