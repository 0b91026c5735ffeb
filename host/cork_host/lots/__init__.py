"""Lots: their counts, acceptance decisions, edits and reports."""
