"""The files that a comparison stores for each run."""
