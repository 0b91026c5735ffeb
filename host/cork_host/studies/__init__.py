"""The two papers' feature studies on a workshop's own cork. They may use floating point."""
