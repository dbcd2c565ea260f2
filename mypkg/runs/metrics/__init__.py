"""Held-out text, the rows that are scored on it, and the definition of each metric. It needs no torch."""
