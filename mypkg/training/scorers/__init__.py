"""Loads classifiers of every kind, and scores texts with a transformer: as a classifier, or by its perplexity."""
