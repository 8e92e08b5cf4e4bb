"""Keras architectures, the plan compiler and export. Internal."""
