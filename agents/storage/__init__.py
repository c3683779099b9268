"""Saved state, tensor files, cached weights and their migrations."""
