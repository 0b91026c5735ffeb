"""Crops one cork from a tray's photo, as an image of a single piece."""

import numpy as np

from cork_shared.types import PIXEL, Circle, Frame
from cork_shared.vision.detection.ellipse import fit_rim_ellipse
from cork_shared.vision.detection.rectify import rectify_head
from cork_shared.vision.jit.frames import to_pixel_array
from cork_shared.vision.jit.integer_math import round_to_pixel

# In percent of the radius. The face, which is measured, ends well inside the first.
_RIM_INNER_PERCENT, _RIM_OUTER_PERCENT, _CROP_PERCENT = 98, 104, 116


def crop_cork(frame: Frame, circle: Circle) -> Frame:
    """Return a crop of the head at `circle`, with its side, its hole and its neighbors masked.

    The face is unchanged. Where the side is visible, the rim is replaced by the opposite one, which
    borders the background. The crop thus keeps the camera's blur, and the head is detected in it.
    """
    frame, circle = rectify_head(frame, circle)
    pixels = to_pixel_array(frame)
    half_size = round_to_pixel(circle.radius * _CROP_PERCENT // 100) + 2
    x, y = (
        np.arange(
            max(round_to_pixel(center) - half_size, 0),
            min(round_to_pixel(center) + half_size + 1, length),
        )
        for center, length in zip(circle[:2], pixels.shape[1::-1], strict=True)
    )
    crop = pixels[y[0] : y[-1] + 1, x[0] : x[-1] + 1].copy()
    dx, dy = x * PIXEL - circle.x, y[:, None] * PIXEL - circle.y
    _, bias_x, bias_y = fit_rim_ellipse(pixels, (*circle, 0, 0))
    is_outside = dx * dx > (circle.radius * _RIM_OUTER_PERCENT // 100) ** 2 - dy * dy
    is_rim = (dx * dx > (circle.radius * _RIM_INNER_PERCENT // 100) ** 2 - dy * dy) & ~is_outside
    rim_rows, rim_columns = np.divmod(np.flatnonzero(is_rim), len(x))
    rim_dx, rim_dy = dx[rim_columns], dy[rim_rows, 0]

    is_side = rim_dx * bias_x + rim_dy * bias_y < 0
    rows, columns = rim_rows[is_side], rim_columns[is_side]
    crop[rows, columns] = pixels[
        np.clip(round_to_pixel(2 * circle.y) - y[rows], 0, len(pixels) - 1),
        np.clip(round_to_pixel(2 * circle.x) - x[columns], 0, pixels.shape[1] - 1),
    ]
    is_border = rim_dx**2 + rim_dy**2 > (circle.radius * (_RIM_OUTER_PERCENT - 1) // 100) ** 2
    border = crop[rim_rows[is_border], rim_columns[is_border]]
    # One channel at a time is several times as fast as a masked assignment of whole pixels.
    for channel, level in enumerate(np.sort(border, axis=0, kind="stable")[len(border) // 2]):
        np.copyto(crop[..., channel], level, where=is_outside)
    return crop if frame.ndim == 3 else crop[..., 0]
