"""Finds the steps and rows that were fed a text, and the spans of a text that had been trained on."""
