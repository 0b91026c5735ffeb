"""The HTML templates that all reports share, and the tray's drilling template."""
