"""Utilities that know nothing of grading: files, names, JSON, migrations and the terminal."""
