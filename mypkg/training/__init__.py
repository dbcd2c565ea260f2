"""Models, optimizers, schedules, loaders and the training loop."""
