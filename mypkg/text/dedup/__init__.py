"""Stages that compare documents with each other: exact and near copies, and held-out text."""
