"""Finds, opens, decompresses and parses local and remote files into documents."""
