"""Trains variants on several seeds to compare them, in studies, grids and searches for a mix."""
