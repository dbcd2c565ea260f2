"""Recognises, reads and writes the token files of other tools."""
