"""Shows a store's statistics and its documents."""
