"""A device's growing logs, as a snapshot on disk for each training session."""
