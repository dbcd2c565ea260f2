"""Stages that compare documents: exact and near copies, repeated lines and passages, and held-out text."""
