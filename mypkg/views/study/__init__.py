"""Shows how a study's variants differ, and its verdicts."""
