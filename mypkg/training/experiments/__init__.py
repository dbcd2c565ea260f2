"""Trains several variants with several seeds, to compare them."""
