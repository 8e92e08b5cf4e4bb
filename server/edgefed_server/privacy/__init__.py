"""User-level differential privacy: central, with adaptive clipping (Andrew et al. 2021)."""
