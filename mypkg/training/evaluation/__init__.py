"""Scores a model on held-out text, samples from it, and explains the loss of a step."""
