"""Matplotlib figures of curves, schedules, gradients and studies."""
