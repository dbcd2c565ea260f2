"""Scores a model on held-out text, and samples from it."""
