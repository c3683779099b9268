"""The renderer of 3D Shapes: the ray caster, the tables precomputed from it, and the code that sums them."""
