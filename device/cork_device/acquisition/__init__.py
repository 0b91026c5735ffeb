"""Acquisition of both heads of a piece, from cameras or from a directory of photos."""
