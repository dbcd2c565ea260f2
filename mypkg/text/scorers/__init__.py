"""Stages that measure single documents and put the numbers into their meta."""
