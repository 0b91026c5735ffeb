"""Feature extraction from a detected head."""
