"""Stimulus sets and image sources: 3D Shapes and users' labelled images, with their readers and cache."""
