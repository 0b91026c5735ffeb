"""What the rig keeps on its card: the event log, the samples, the products and their files."""
