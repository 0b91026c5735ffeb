"""Maps any camera's images to those of the training camera, or gives the reason why it cannot."""
