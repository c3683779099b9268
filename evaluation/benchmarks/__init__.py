"""The parts of `wcst benchmark`, each of which times one component, usually against a baseline."""
