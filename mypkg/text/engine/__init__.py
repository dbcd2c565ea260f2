"""Runs stages over a source in workers, caches what they measure, and records each drop and edit."""
