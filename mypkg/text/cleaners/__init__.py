"""Stages that rewrite single documents."""
