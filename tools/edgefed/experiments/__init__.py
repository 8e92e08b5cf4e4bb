"""Sweeps, the papers' experiments as sweep files, and the search for an architecture."""
