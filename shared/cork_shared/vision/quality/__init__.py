"""Image-quality metrics and checks, and the descriptor that identifies a head."""
