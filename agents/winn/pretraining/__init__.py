"""Pretraining of the backbone and of the slow weights, built on `network.py` and the backends."""
