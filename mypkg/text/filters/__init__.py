"""Stages that measure single documents and drop those that fail a rule."""
