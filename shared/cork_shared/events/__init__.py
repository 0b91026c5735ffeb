"""The append-only event store that the rig and the laptop share, and the folds over its events."""
