"""The four features of the 2D paper, computed on the frame's own pixels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cork_shared.core.fixed_point import FRACTION_BITS, ONE, divide_rounded
from cork_shared.types import Circle, Frame
from cork_shared.vision.detection.geometry import compute_face_radius
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray, crop_gray
from cork_shared.vision.jit.integer_math import (
    LOG_BITS,
    IntArray,
    fixed_log2,
    integer_sqrt,
    round_to_pixel,
)

GRAY_LEVEL_COUNT = 256
# One pass of a 5x5 erosion shortens the side of a square by this many pixels.
_SIDE_LOST_PER_PASS = 4
# Loop lengths are rounded up to this many pixels, which avoids a scalar remainder loop.
_VECTOR_WIDTH = 64


class Face(NamedTuple):
    """A grayscale window, and the pixels in it that belong to the face."""

    gray: Frame
    # Shape (row count, 2): the first column of the face in each row, and the one past its last.
    spans: IntArray


def crop_face(pixels: PixelArray, circle: Circle) -> Face:
    """Return the part of the face at `circle` that lies inside the frame."""
    height, width, channel_count = pixels.shape
    x, y, radius = round_to_pixel(circle.x), round_to_pixel(circle.y), compute_face_radius(circle)
    left, right = min(max(x - radius, 0), width), min(max(x + radius + 1, 0), width)
    top, bottom = min(max(y - radius, 0), height), min(max(y + radius + 1, 0), height)
    spans = np.empty((bottom - top, 2), np.int64)
    if channel_count == 1:
        _fill_disk_spans(x, y - top, radius, width, spans)
        return Face(pixels[top:bottom, :, 0], spans)
    _fill_disk_spans(x - left, y - top, radius, right - left, spans)
    return Face(crop_gray(pixels, left, top, right, bottom), spans)


def compute_published_features(
    face: Face, defect_threshold: int, hole_area_px: int
) -> dict[str, int]:
    """Return the published features by name, in 1/65536 of their units.

    A pixel below the level `defect_threshold` is a defect. `hole_area_px` is the total area of
    holes.
    """
    area, defect_area, square_side, contrast, entropy = _measure_face(*face, defect_threshold)
    return {
        "defect_area": divide_rounded(100 * ONE * defect_area, max(area, 1)),
        "contrast": contrast,
        "entropy": entropy,
        "largest_defect": ONE * -(-square_side // _SIDE_LOST_PER_PASS),
        "hole_area": divide_rounded(100 * ONE * min(hole_area_px, area), max(area, 1)),
    }


@jit_kernel
def _fill_disk_spans(x: int, y: int, radius: int, width: int, spans: IntArray) -> None:
    half_width = integer_sqrt(max(radius * radius - y * y, 0))
    for row in range(len(spans)):
        half_width_squared = radius * radius - (row - y) * (row - y)
        while half_width * half_width > half_width_squared:
            half_width -= 1
        while (half_width + 1) * (half_width + 1) <= half_width_squared:
            half_width += 1
        spans[row, 0] = min(max(x - half_width, 0), width)
        spans[row, 1] = min(max(x + half_width + 1, 0), width)


@jit_kernel
def _measure_face(
    gray: Frame, spans: IntArray, defect_threshold: int
) -> tuple[int, int, int, int, int]:
    width = gray.shape[1]
    area, defect_area, square_side = _measure_defects(
        gray, spans, defect_threshold, np.zeros(width + _VECTOR_WIDTH, np.uint16)
    )
    histogram = np.empty(GRAY_LEVEL_COUNT * GRAY_LEVEL_COUNT, np.uint32)
    pair_count = _count_cooccurrences(
        gray, spans, np.empty(4 * width + _VECTOR_WIDTH, np.uint16), histogram
    )
    contrast, entropy = _compute_contrast_and_entropy(histogram, pair_count)
    return area, defect_area, square_side, contrast, entropy


@jit_inline
def _round_up_to_vector(length: int) -> int:
    return (length + _VECTOR_WIDTH - 1) & -_VECTOR_WIDTH


@jit_inline
def _measure_defects(
    gray: Frame, spans: IntArray, defect_threshold: int, heights: NDArray[np.uint16]
) -> tuple[int, int, int]:
    """Return the face area, the defect area and the side of the largest all-defect square.

    What survives n erosions is the center of a square of side 4n + 1, so no erosion is needed.
    `heights` holds the length of the current vertical run of defect pixels in each column.
    """
    area = defect_area = square_side = 0
    levels, threshold = gray.reshape(-1), np.int16(defect_threshold)
    for y in range(len(gray)):
        first, length = spans[y, 0], spans[y, 1] - spans[y, 0]
        row, columns = levels[y * gray.shape[1] + first :], heights[first:]
        row_defect_area = np.uint16(0)
        for x in range(min(_round_up_to_vector(length), len(row))):
            is_defect = np.uint16(
                (np.int16(row[x]) < threshold) & (np.uint16(x) < np.uint16(length))
            )
            columns[x] = (columns[x] + 1) * is_defect
            row_defect_area = np.uint16(row_defect_area + is_defect)
        area, defect_area = area + length, defect_area + int(row_defect_area)
        if row_defect_area > square_side and _contains_square(columns[:length], square_side + 1):
            square_side += 1
    return area, defect_area, square_side


@jit_inline
def _contains_square(heights: NDArray[np.uint16], side: int) -> bool:
    """Return whether `side` adjacent columns all have a height of at least `side`.

    Each window is scanned from its right end, so that one low column skips the whole window.
    """
    start = 0
    while start + side <= len(heights):
        x = start + side - 1
        while x >= start and heights[x] >= side:
            x -= 1
        if x < start:
            return True
        start = x + 1
    return False


@jit_inline
def _count_cooccurrences(
    gray: Frame, spans: IntArray, bin_indices: NDArray[np.uint16], histogram: NDArray[np.uint32]
) -> int:
    """Count neighbor pairs by difference and lower level into `histogram`; return their total.

    This is one half of the symmetric co-occurrence matrix, with its frequent bins adjacent in
    memory.
    """
    width, levels = gray.shape[1], gray.reshape(-1)
    pair_count = cleared_count = 0
    for y in range(len(gray)):
        count, max_bin_index = 0, np.uint16(0)
        for direction in range(4):  # Right, down-left, down and down-right.
            dy, dx = min(direction, 1), direction - 2 if direction else 1
            if y + dy == len(gray):
                break
            first = max(spans[y, 0], spans[y + dy, 0] - dx)
            length = max(min(spans[y, 1], spans[y + dy, 1] - dx) - first, 0)
            source, neighbors = levels[y * width + first :], levels[(y + dy) * width + first + dx :]
            out = bin_indices[count:]
            for x in range(min(_round_up_to_vector(length), len(neighbors))):
                low, high = min(source[x], neighbors[x]), max(source[x], neighbors[x])
                bin_index = np.uint16((high - low) * GRAY_LEVEL_COUNT + low)
                out[x], max_bin_index = bin_index, max(max_bin_index, bin_index)
            count += length
        # Large differences are rare, so most of the table is never cleared or read.
        new_bins = histogram[cleared_count : (int(max_bin_index) | (GRAY_LEVEL_COUNT - 1)) + 1]
        for i in range(len(new_bins)):
            new_bins[i] = 0
        for i in range(count):
            histogram[bin_indices[i]] += 1
        pair_count, cleared_count = pair_count + count, cleared_count + len(new_bins)
    return pair_count


@jit_inline
def _compute_contrast_and_entropy(
    histogram: NDArray[np.uint32], pair_count: int
) -> tuple[int, int]:
    """Return both in 1/65536. At most 2**28 pairs keep every sum below 2**61."""
    contrast_sum = count_log_sum = visited_count = 0
    for difference in range(GRAY_LEVEL_COUNT):
        if visited_count == pair_count:
            break
        row_total, row = 0, histogram[difference * GRAY_LEVEL_COUNT :]
        for low in range(GRAY_LEVEL_COUNT):
            row_total += int(np.int64(row[low]))
        remaining, low = row_total, 0
        while remaining:  # Most rows end early.
            count = int(np.int64(row[np.uint64(low)]))
            count_log_sum += count * fixed_log2(count)
            remaining, low = remaining - count, low + 1
        # Off the diagonal, a count is split between two symmetric entries, which adds one bit.
        count_log_sum -= (row_total << LOG_BITS) * (difference > 0)
        contrast_sum += row_total * difference * difference
        visited_count += row_total
    entropy = max(fixed_log2(pair_count) - count_log_sum // pair_count, 0) >> (
        LOG_BITS - FRACTION_BITS
    )
    return ((contrast_sum << FRACTION_BITS) + pair_count // 2) // pair_count, entropy
