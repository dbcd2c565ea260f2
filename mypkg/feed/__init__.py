"""Turns stores into batches: windows, mixes, rows, traces and audits."""
