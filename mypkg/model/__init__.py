"""The small transformer, its settings, and its conversion for transformers."""
