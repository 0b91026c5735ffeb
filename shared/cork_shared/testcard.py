"""A synthetic head, drawn in integers, on which the kernels' self-test vectors are measured.

Stored models hold its feature values, so no pixel may ever change.
"""

import numpy as np

from cork_shared.types import PIXEL, Circle, Frame

_WIDTH, _HEIGHT = 320, 256
_CENTER_X, _CENTER_Y, _RADIUS = 163, 125, 110
DRAWN_CIRCLE = Circle(_CENTER_X * PIXEL, _CENTER_Y * PIXEL, _RADIUS * PIXEL)
_BACKGROUND_RGB = (24, 30, 48)


def draw_test_card() -> Frame:
    """Return a (256, 320, 3) RGB frame of one head with pores, a channel and a hole."""
    y, x = np.indices((_HEIGHT, _WIDTH), dtype=np.int64)

    def mask_disk(center_x: int, center_y: int, radius: int) -> np.ndarray:
        inside: np.ndarray = (x - center_x) ** 2 + (y - center_y) ** 2 <= radius**2
        return inside

    # Large primes give a pseudo-random grain that needs no random number generator.
    grain = (x * x * 7919 + y * y * 104729 + x * y * 1299709) // 64 % 25
    stripes = abs((2 * x + y) % 36 - 18)
    level = 215 + grain + stripes + (x - y) // 8
    channel = (abs(x - 2 * y + 60) < 6) & (abs(x - 150) < 55)
    level[channel | mask_disk(200, 80, 9) | mask_disk(110, 160, 4)] //= 4
    level[mask_disk(190, 185, 12)] -= 90
    card = level[..., None] * np.array([178, 128, 96], dtype=np.int64) // 256
    card[
        ~mask_disk(_CENTER_X, _CENTER_Y, _RADIUS) | mask_disk(140, 190, 7) | mask_disk(272, 140, 10)
    ] = _BACKGROUND_RGB
    frame: Frame = card.astype(np.uint8)
    return frame
