"""Shows what each stage drops from a sample, and lets its thresholds be moved."""
