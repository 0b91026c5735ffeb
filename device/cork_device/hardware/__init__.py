"""The drivers of cameras, pins and the watchdog."""
