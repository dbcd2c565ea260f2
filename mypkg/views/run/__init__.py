"""Shows a run's curves, steps, gradients and samples, also while it trains."""
