"""The requests and responses of the link between laptop and rig, and the connections under it."""
