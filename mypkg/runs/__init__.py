"""Reads the folders of runs and studies, and compares them with statistics. It needs no torch."""
