"""The Ascend back end: from a tile program to Ascend C."""
