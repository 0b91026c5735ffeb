"""A simulated camera and pins, for practice without a Pi and for measuring drift."""
