"""A workspace: its event store, and the datasets that pulls fill."""
