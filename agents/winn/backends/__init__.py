"""Implementations of the primitives of WiNN's learning routine."""
