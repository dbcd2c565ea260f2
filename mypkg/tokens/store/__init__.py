"""Builds, reads and checks stores of token ids that lead back to their documents."""
