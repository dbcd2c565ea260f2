"""Writes stores, mixes and FIM epochs as files for other trainers."""
