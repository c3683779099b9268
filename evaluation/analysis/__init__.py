"""Analyses across runs: rankings, the scorecard, shortcut baselines and the structure of contexts."""
