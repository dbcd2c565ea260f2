"""Loads, trains, runs and compares tokenizers."""
