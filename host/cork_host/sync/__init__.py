"""The host's end of the link to a rig: pull, push, backup and upgrade."""
