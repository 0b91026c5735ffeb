"""Block means of a frame in linear intensity, and the flat-field correction built on them."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cork_device.calibration.file_format import (
    GAIN_BITS,
    GRID_COLUMNS,
    GRID_ROWS,
    MAX_FLAT_FIELD_GAIN,
)
from cork_device.hardware.camera import GRAY_TO_LINEAR, LINEAR_MAX, LINEAR_TO_GRAY
from cork_device.hardware.interfaces import MILLI_ONE
from cork_shared.types import PIXEL, Circle, Frame
from cork_shared.vision.jit.compiler import jit_kernel
from cork_shared.vision.jit.frames import validate_frame
from cork_shared.vision.jit.integer_math import IntArray

GREEN = 1
# Printer paper reflects about 80% of the light, so with this target cork has its natural colors.
PAPER_INTENSITY = LINEAR_MAX * 80 // 100
UNITY_GAINS = (1 << GAIN_BITS,) * (3 * GRID_COLUMNS * GRID_ROWS)
# In a tray's frame, rows share their gains, which bounds the memory that they take.
_MAX_GAIN_ROWS = 960


def compute_cell_intensity(frame: Frame, columns: int) -> IntArray:
    """Return the mean linear intensity of an RGB frame's square cells, as (rows, `columns`, 3)."""
    cell_size = frame.shape[1] // columns
    sums = np.zeros((len(frame) // cell_size, columns, 3), np.int64)
    _sum_cells(validate_frame(frame), cell_size, GRAY_TO_LINEAR, sums)
    sums //= cell_size * cell_size
    return sums


def compute_cell_gray(frame: Frame, columns: int) -> IntArray:
    """Return the gray level of each cell's mean green intensity, as (rows, `columns`)."""
    return LINEAR_TO_GRAY[compute_cell_intensity(frame, columns)[..., GREEN]].astype(np.int64)


def make_circle_mask(frame: Frame, columns: int, circle: Circle, percent: int) -> NDArray[np.bool_]:
    """Return the mask of the cells whose centers lie within `percent` of the circle's radius."""
    cell_size = frame.shape[1] // columns
    centers = (np.arange(columns, dtype=np.int64) * cell_size * 2 + cell_size - 1) * PIXEL // 2
    dx, dy = centers - circle.x, centers[: len(frame) // cell_size, None] - circle.y
    mask: NDArray[np.bool_] = dx**2 + dy**2 <= (circle.radius * percent // 100) ** 2
    return mask


def measure_face_gray(frame: Frame, circle: Circle) -> int:
    """Return the median green level near the circle's center, from a few hundred pixels."""
    x, y, half_width = circle.x // PIXEL, circle.y // PIXEL, circle.radius // PIXEL // 2 + 1
    step = half_width // 8 + 1
    rows, columns = (
        slice(max(center - half_width, 0), center + half_width, step) for center in (y, x)
    )
    return compute_median(frame[rows, columns, GREEN])


def compute_median(values: NDArray[np.integer]) -> int:
    """Return the upper median, which is one of the integer `values`."""
    middle = values.size // 2
    return int(np.partition(values, middle, axis=None)[middle])


def compute_median_step(values: Iterable[int]) -> int:
    """Return the jitter of `values`: their median absolute step, which ignores a level shift."""
    return compute_median(
        np.array([abs(after - before) for before, after in pairwise(values)] or [0])
    )


@jit_kernel
def _sum_cells(frame: Frame, cell_size: int, gray_to_linear: IntArray, sums: IntArray) -> None:
    for y in range(len(sums) * cell_size):
        pixels, cells = frame[y], sums[y // cell_size]
        for column in range(len(cells)):
            red = green = blue = 0
            for x in range(column * cell_size, (column + 1) * cell_size):
                index = np.uint64(x)
                red += gray_to_linear[pixels[index, 0]]
                green += gray_to_linear[pixels[index, 1]]
                blue += gray_to_linear[pixels[index, 2]]
            cells[column, 0] += red
            cells[column, 1] += green
            cells[column, 2] += blue


def compute_flat_field_gains(paper: IntArray) -> tuple[int, ...]:
    """Return the gains, in 1/4096, that level the linear cell intensities of white `paper`."""
    gains = (PAPER_INTENSITY << GAIN_BITS) // np.maximum(paper, 1)
    return tuple(np.minimum(gains, MAX_FLAT_FIELD_GAIN).reshape(-1).tolist())


def resample_shading(shading: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """Return the flat-field gains, in 1/4096, for a sensor's `shading` in thousandths."""
    table = Image.fromarray(np.array(shading, np.float32) * (1 << GAIN_BITS) / MILLI_ONE)
    cells = np.rint(np.asarray(table.resize((GRID_COLUMNS, GRID_ROWS), Image.Resampling.BILINEAR)))
    return tuple(cells.clip(1, MAX_FLAT_FIELD_GAIN).astype(int).repeat(3).tolist())


class FlatField:
    """Corrects uneven light and lens shading, so that white paper reads the same on every rig."""

    def __init__(self, gains: Sequence[int]) -> None:
        self._cell_gains = np.array(gains, np.int64).reshape(GRID_ROWS, GRID_COLUMNS, 3)
        self._pixel_gains, self._shape = np.empty((0, 0), np.uint16), (0, 0)

    def apply(self, frame: Frame) -> Frame:
        """Return a copy of the RGB `frame`, multiplied by the gains in linear intensity."""
        height, width, _ = frame.shape
        if self._shape != (height, width):
            widened = _upsample_gains(self._cell_gains.swapaxes(0, 1), width).swapaxes(0, 1)
            row_count = height if height <= _MAX_GAIN_ROWS else _MAX_GAIN_ROWS // 2
            self._pixel_gains = _upsample_gains(widened, row_count).reshape(row_count, -1)
            self._shape = height, width
        corrected = np.empty(frame.shape, np.uint8)
        rows, corrected_rows = (
            validate_frame(frame).reshape(height, -1),
            corrected.reshape(height, -1),
        )
        _apply_gains(rows, self._pixel_gains, corrected_rows, GRAY_TO_LINEAR, LINEAR_TO_GRAY)
        return corrected


def _upsample_gains(cells: NDArray[np.integer], length: int) -> NDArray[np.uint16]:
    """Return `cells` interpolated linearly to `length` entries along the first axis."""
    cell_size = length // len(cells)
    rows = np.empty((length, *cells.shape[1:]), np.uint16)
    for row in range(length):
        half_pixels = 2 * row + 1 - cell_size
        first = min(max(half_pixels // (2 * cell_size), 0), len(cells) - 2)
        before, after = cells[first : first + 2].astype(np.int64)
        rise = ((after - before) * (half_pixels - 2 * cell_size * first) + cell_size) // (
            2 * cell_size
        )
        rows[row] = np.clip(before + rise, 0, MAX_FLAT_FIELD_GAIN)
    return rows


@jit_kernel
def _apply_gains(
    samples: Frame,
    gains: NDArray[np.uint16],
    corrected: Frame,
    gray_to_linear: IntArray,
    linear_to_gray: Frame,
) -> None:
    for y in range(len(samples)):
        row, row_gains, output = samples[y], gains[y * len(gains) // len(samples)], corrected[y]
        for i in range(len(row)):
            light = (gray_to_linear[row[i]] * row_gains[i] + (1 << (GAIN_BITS - 1))) >> GAIN_BITS
            output[i] = linear_to_gray[np.uint64(min(light, LINEAR_MAX))]
