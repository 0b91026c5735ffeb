"""Utilities of the laptop tool: threads, confidence intervals and parsing of typed text."""
