"""Rectifies a head that perspective has made elliptical."""

from math import isqrt

import numpy as np

from cork_shared.types import PIXEL, SUBPIXEL_BITS, Circle, Frame
from cork_shared.vision.detection.ellipse import Ellipse
from cork_shared.vision.detection.geometry import avoid_rounding_ties
from cork_shared.vision.jit.compiler import jit_kernel
from cork_shared.vision.jit.frames import PixelArray, to_pixel_array
from cork_shared.vision.jit.integer_math import round_to_pixel

# A rim that deviates by less than radius / 60 is measured as a circle.
_CIRCULAR_DIVISOR = 60
# The radius is cut by 1/300, since background inside a circle costs more than cork outside it.
_MARGIN_DIVISOR = 300
# The face ends 4% inside the circle, so the circle may overhang the rim by radius / 40.
_OVERHANG_DIVISOR = 40
_WARP_BITS = 12


class InscribedCircle(Circle):
    """A circle whose face lies inside an elliptical head. It is valid wherever a `Circle` is."""

    ellipse: Ellipse | None = None


def is_elliptical(radius: int, p: int, q: int) -> bool:
    """Return whether an `Ellipse` with these parameters needs rectifying."""
    return _CIRCULAR_DIVISOR * isqrt(p * p + q * q) > radius


def inscribe_circle(ellipse: Ellipse) -> Circle:
    """Return the circle to measure for `ellipse`: an `InscribedCircle` if it needs rectifying."""
    x, y, radius, p, q = ellipse
    radius -= radius // _MARGIN_DIVISOR
    if not is_elliptical(radius, p, q):
        return avoid_rounding_ties(Circle(x, y, radius))
    overhang = max(isqrt(p * p + q * q) - radius // _OVERHANG_DIVISOR, 0)
    circle = InscribedCircle(*avoid_rounding_ties(Circle(x, y, radius - overhang)))
    circle.ellipse = x, y, radius, p, q
    return circle


def get_rim_ellipse(circle: Circle) -> Ellipse:
    """Return the ellipse that `circle` is inscribed in, or else `circle` as an `Ellipse`."""
    return (isinstance(circle, InscribedCircle) and circle.ellipse) or (*circle, 0, 0)


def rectify_head(frame: Frame, circle: Circle) -> tuple[Frame, Circle]:
    """Return a crop in which the head is circular, and its circle; the arguments if it was so."""
    if not (isinstance(circle, InscribedCircle) and circle.ellipse):
        return frame, circle
    x, y, radius, p, q = circle.ellipse
    pixels, half_size = to_pixel_array(frame), round_to_pixel(radius * 5 // 4)
    left, top = max(round_to_pixel(x) - half_size, 0), max(round_to_pixel(y) - half_size, 0)
    crop = np.empty(
        pixels[top : round_to_pixel(y) + half_size, left : round_to_pixel(x) + half_size].shape,
        np.uint8,
    )
    p, q = ((coefficient << _WARP_BITS) // radius for coefficient in (p, q))
    _warp_affine(pixels, left, top, x, y, p, q, crop)
    circle_in_crop = Circle(x - left * PIXEL, y - top * PIXEL, radius)
    return (crop if frame.ndim == 3 else crop[..., 0]), avoid_rounding_ties(circle_in_crop)


@jit_kernel
def _warp_affine(
    pixels: PixelArray, left: int, top: int, x: int, y: int, p: int, q: int, crop: PixelArray
) -> None:
    """Fill `crop` by nearest-neighbor sampling, since interpolation would blur the image."""
    height, width, channels = pixels.shape
    for row in range(len(crop)):
        dy = (top + row << SUBPIXEL_BITS) - y
        for column in range(crop.shape[1]):
            dx = (left + column << SUBPIXEL_BITS) - x
            source_x = left + column + round_to_pixel(p * dx + q * dy >> _WARP_BITS)
            source_y = top + row + round_to_pixel(q * dx - p * dy >> _WARP_BITS)
            index_x = np.uint64(min(max(source_x, 0), width - 1))
            index_y = np.uint64(min(max(source_y, 0), height - 1))
            for channel in range(channels):
                crop[row, column, channel] = pixels[index_y, index_x, channel]
