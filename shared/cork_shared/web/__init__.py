"""What the rig's panel and the laptop's workbench share: security, server and components."""
