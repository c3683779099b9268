"""Utilities that all four packages share. Nothing here is specific to a task."""
