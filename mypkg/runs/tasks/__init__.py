"""Reads tasks, lays out their rows, and keeps and compares their results. It needs no torch."""
