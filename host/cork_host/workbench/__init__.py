"""`cork workbench`: a browser interface to the workspace and workflows of the commands."""
