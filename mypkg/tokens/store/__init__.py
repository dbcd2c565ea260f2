"""Builds, reads, checks and searches stores of token ids that lead back to their documents."""
