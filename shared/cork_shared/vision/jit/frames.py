"""Validates frames, converts them to the one layout that kernels take, and samples them."""

import numpy as np
from numpy.typing import NDArray

from cork_shared.core.errors import CorkError
from cork_shared.types import PIXEL, SUBPIXEL_BITS, Frame
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel

# (height, width, 1 or 3): one compilation serves grey and colour.
PixelArray = NDArray[np.uint8]

# No sum in a kernel overflows up to this size.
MAX_PIXEL_COUNT = 1 << 26
_BYTE = np.dtype(np.uint8)


class InvalidFrameError(CorkError, ValueError):
    """An argument is not a gray or RGB array of uint8."""


def validate_frame(frame: Frame) -> Frame:
    """Return `frame` as a writable, C-contiguous array, copying it only if necessary.

    Raises `InvalidFrameError` for an unsupported type, dtype, shape or size.
    """
    if not isinstance(frame, np.ndarray):
        raise InvalidFrameError(
            f"a frame is a NumPy array, not {type(frame).__name__}; use numpy.asarray"
        )
    if frame.dtype != _BYTE:
        raise InvalidFrameError(
            f"a frame holds uint8, not {frame.dtype}; scale it to 0-255 and convert it"
        )
    shape = frame.shape
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise InvalidFrameError(
            f"a frame cannot have the shape {shape}; give grey (height, width) "
            f"or RGB (height, width, 3)"
        )
    if shape[0] * shape[1] > MAX_PIXEL_COUNT:
        raise InvalidFrameError("the frame is over the limit of 64 megapixels; scale it down")
    if frame.flags.carray and type(frame) is np.ndarray:
        return frame
    return np.array(frame, order="C")


def to_pixel_array(frame: Frame) -> PixelArray:
    """Return the validated `frame` with the shape (height, width, 1 or 3)."""
    frame = validate_frame(frame)
    return frame if frame.ndim == 3 else frame[..., None]


@jit_inline
def rgb_to_gray(red: int, green: int, blue: int) -> int:
    """Return the BT.601 luma, with weights in 1/256."""
    return (77 * red + 150 * green + 29 * blue + 128) >> 8


@jit_inline
def sample_gray(pixels: PixelArray, x: int, y: int) -> int:
    """Return the gray level of the pixel (x, y), clamped to the frame."""
    height, width, channels = pixels.shape
    x, y = min(max(x, 0), width - 1), min(max(y, 0), height - 1)
    return rgb_to_gray(pixels[y, x, 0], pixels[y, x, channels // 2], pixels[y, x, channels - 1])


@jit_inline
def sample_bilinear(pixels: PixelArray, x: int, y: int, channel: int) -> int:
    """Return `channel` in 1/256 level, interpolated at (x, y) in 1/256 px, clamped to the frame."""
    height, width, _ = pixels.shape
    x, y = min(max(x, 0), (width - 1) * PIXEL - 1), min(max(y, 0), (height - 1) * PIXEL - 1)
    left, top = max(x >> SUBPIXEL_BITS, 0), max(y >> SUBPIXEL_BITS, 0)
    right, bottom = min(left + 1, width - 1), min(top + 1, height - 1)
    fraction_x, fraction_y = x % PIXEL, y % PIXEL
    upper = (
        pixels[top, left, channel] * (PIXEL - fraction_x) + pixels[top, right, channel] * fraction_x
    )
    lower = (
        pixels[bottom, left, channel] * (PIXEL - fraction_x)
        + pixels[bottom, right, channel] * fraction_x
    )
    return int((upper * (PIXEL - fraction_y) + lower * fraction_y) >> SUBPIXEL_BITS)


def crop_gray(pixels: PixelArray, left: int, top: int, right: int, bottom: int) -> Frame:
    """Return a gray copy of a rectangle inside the frame; `right` and `bottom` are exclusive."""
    if pixels.shape[2] == 1:
        return pixels[top:bottom, left:right, 0].copy()
    gray = np.empty((bottom - top, right - left), np.uint8)
    _convert_to_gray(pixels.reshape(len(pixels), -1), left, top, gray)
    return gray


@jit_kernel
def _convert_to_gray(rows: Frame, left: int, top: int, gray: Frame) -> None:
    for y in range(len(gray)):
        rgb, row = rows[top + y, 3 * left :], gray[y]
        for x in range(len(row)):
            row[x] = rgb_to_gray(rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2])
