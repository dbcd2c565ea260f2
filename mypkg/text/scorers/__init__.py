"""Classifiers that score texts, the files that they are kept in, and the stage that keeps the top share."""
