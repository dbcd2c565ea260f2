"""Shows a row as the model sees it, beside its source."""
