"""The listener and the page of a paired phone."""
