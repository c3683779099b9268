"""Bayesian observers with full knowledge of the task: the ideal observer, and one that ignores rewards."""
