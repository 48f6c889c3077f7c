"""The algorithm in normal form: stages with one reduction at most, their regions, and their bounds."""
