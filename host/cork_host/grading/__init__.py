"""Grades photo files and scans, for `cork grade`, `cork evaluate` and the workbench."""
