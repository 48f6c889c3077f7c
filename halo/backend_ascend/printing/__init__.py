"""Writes instruction programs as Ascend C."""
