"""The grading thread, and the handlers of the rig's requests."""
