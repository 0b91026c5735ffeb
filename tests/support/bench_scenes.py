"""Scenes for the simulated bench."""

import numpy as np
from PIL import Image

from cork_device.simulation.optics import BACKGROUND_GRAY, PAPER_GRAY, make_blank_scene

PAPER_SCENE, EMPTY_SCENE = make_blank_scene(PAPER_GRAY), make_blank_scene(BACKGROUND_GRAY)


def scale_scene(scene, scale_x, scale_y=None):
    """Return `scene` scaled about its center, which makes a larger, smaller or oval piece."""
    scale_y = scale_y or scale_x
    matrix = (1 / scale_x, 0, 320 - 320 / scale_x, 0, 1 / scale_y, 240 - 240 / scale_y)
    image = Image.fromarray(scene).transform(
        (640, 480), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC, fillcolor=(22, 22, 22)
    )
    return np.array(image)


def rotate_half_turn(scene):
    """Return `scene` rotated by 180 degrees: the same head, seated again."""
    return np.ascontiguousarray(scene[::-1, ::-1])
