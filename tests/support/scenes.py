"""Frames with known geometry, drawn without the code under test."""

from functools import cache

import numpy as np
from scipy import ndimage

from cork_shared.types import PIXEL, Circle

CORK = (170, 120, 92)
PALE_CORK = (225, 200, 170)
DARK = (22, 22, 22)


def make_circle(x, y, radius):
    return Circle(round(x * PIXEL), round(y * PIXEL), round(radius * PIXEL))


def to_pixels(fixed_point):
    return np.array(fixed_point) / PIXEL


def to_gray(frame):
    return ((frame.astype(np.int32) @ (77, 150, 29) + 128) >> 8).astype(np.uint8)


@cache
def make_cork_texture(seed):
    """Return grain and dark channels, as a factor on the cork's color."""
    rng = np.random.default_rng(seed)
    grain = ndimage.gaussian_filter(rng.normal(size=(400, 400)), 1.2)
    channels = ndimage.gaussian_filter(rng.normal(size=(400, 400)), (2.5, 14))
    return (1 + 0.05 * grain / grain.std()) * np.where(channels > 1.7 * channels.std(), 0.3, 1)


class Scene:
    def __init__(self, background=DARK, size=(640, 480)):
        width, height = size
        self.pixels = np.full((height, width, 3), background, np.float32)
        self.y, self.x = (axis.astype(np.float32) for axis in np.ogrid[:height, :width])

    def compute_coverage(self, x, y, radius, softness=1.0, stretch=1.0, turn=0.0):
        along = (self.x - x) * np.cos(turn) + (self.y - y) * np.sin(turn)
        across = (self.y - y) * np.cos(turn) - (self.x - x) * np.sin(turn)
        inside = radius - np.hypot(along / stretch, across)
        return np.clip(inside / softness + 0.5, 0, 1)[..., None]

    def draw_disk(self, x, y, radius, color, **shape):
        self.pixels += self.compute_coverage(x, y, radius, **shape) * (
            np.float32(color) - self.pixels
        )
        return self

    def draw_head(self, x, y, radius, color=CORK, seed=0, spin=0.0, **shape):
        u, v = (self.x - x) * 128 / radius, (self.y - y) * 128 / radius
        coordinates = np.array(
            [u * np.cos(spin) + v * np.sin(spin), v * np.cos(spin) - u * np.sin(spin)]
        )
        pattern = ndimage.map_coordinates(make_cork_texture(seed), coordinates + 200, order=1)
        return self.draw_disk(x, y, radius, pattern[..., None] * color, **shape)

    def render(self, noise=2, gain=1.0, seed=0):
        grain = np.random.default_rng(seed).normal(0, noise, (*self.pixels.shape[:2], 1))
        return np.clip(self.pixels * gain + grain + 0.5, 0, 255).astype(np.uint8)
