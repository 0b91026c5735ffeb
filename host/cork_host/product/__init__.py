"""The owner's undoable edits to one product: its samples, labels, grades and model."""
