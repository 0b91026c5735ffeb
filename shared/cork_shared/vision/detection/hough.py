"""The gradient Hough transform for circles, on a thumbnail of the frame.

Each edge votes for the centers along its gradient. A cell is one pixel of the thumbnail.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cork_shared.types import PIXEL, SUBPIXEL_BITS, Circle, Frame
from cork_shared.vision.detection.trace import HoughPass, active_trace
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray
from cork_shared.vision.jit.integer_math import IntArray, integer_sqrt

Cells = NDArray[np.int16]
# One row per edge: its cell, and its unit gradient in 1/256.
Edges = NDArray[np.int64]
EDGE_X, EDGE_Y, _DIRECTION_X, _DIRECTION_Y = range(4)

MIN_RADIUS_CELLS = 4
MAX_PEAK_COUNT = 12

# A step of 4 gray levels: a cell sums 9 pixels, and the Sobel filter has a gain of 4.
_MIN_GRADIENT = 4 * 9 * 4
# In cells: the half-width of the window that gives a peak's centroid and is then suppressed.
_PEAK_RADIUS = 3
# Per 4 cells of radius. A complete circle has about 25 edges.
_MIN_RING_EDGES = 7
# The thumbnail scale of a search for a known radius.
_KNOWN_RADIUS_CELLS = 8
# Per cell of a known radius. A complete rim gives about 25 votes.
_MIN_VOTES_PER_CELL = 2


class HoughAccumulator:
    """The votes for centers of any radius up to `max_radius_cells`, at `cell_size` px per cell.

    `kind` names the image in a debug trace.
    """

    def __init__(
        self, pixels: PixelArray, cell_size: int, max_radius_cells: int, kind: str
    ) -> None:
        self._cell_size, self._columns = cell_size, pixels.shape[1] // cell_size
        self._max_radius = max_radius_cells
        self._edges, self._votes = _run_transform(
            pixels, cell_size, MIN_RADIUS_CELLS - 1, max_radius_cells, kind
        )
        self._min_votes = self._last_votes = 4 * MIN_RADIUS_CELLS

    def iterate_candidates(self) -> Iterator[Circle]:
        """Yield coarse circles in frame coordinates, in descending order of votes."""
        cell_size, offset = self._cell_size, (self._cell_size - 1) * PIXEL // 2
        for _ in range(MAX_PEAK_COUNT):
            self._last_votes, x, y, radii = _pop_candidate(
                self._edges, self._votes, self._columns, self._max_radius, self._min_votes
            )
            if not self._last_votes:
                return
            for radius in filter(None, radii):
                yield Circle(x * cell_size + offset, y * cell_size + offset, radius * cell_size)

    def suppress_near(self, head: Circle) -> None:
        """Require a further head to lie 1.5 radii from `head`, with a quarter of its votes."""
        self._min_votes = max(self._min_votes, self._last_votes // 4)
        scale = self._cell_size * PIXEL
        radius = 3 * head.radius // (2 * scale)
        _clear_disk(self._votes, self._columns, head.x // scale, head.y // scale, radius)


def find_hough_peaks(pixels: PixelArray, radius: int) -> list[tuple[Circle, int]]:
    """Return (circle, votes) for each peak at a known `radius` (1/256 px), by descending votes."""
    cell_size = max(radius // (_KNOWN_RADIUS_CELLS * PIXEL), 1)
    radius_cells = radius // (cell_size * PIXEL)
    _, votes = _run_transform(
        pixels, cell_size, radius_cells * 3 // 4, radius_cells * 4 // 3 + 1, "tray"
    )
    maxima = votes = votes.reshape(len(pixels) // cell_size, pixels.shape[1] // cell_size)
    for _ in range(2):
        maxima = _dilate_columns(maxima, radius_cells // 2).T
    y, x = np.nonzero((votes == maxima) & (votes >= _MIN_VOTES_PER_CELL * radius_cells))
    order = np.argsort(-votes[y, x], kind="stable")
    centers = np.column_stack([x, y])[order] * cell_size * PIXEL + (cell_size - 1) * PIXEL // 2
    candidates = [Circle(x, y, radius) for x, y in centers.tolist()]
    return list(zip(candidates, votes[y, x][order].tolist(), strict=True))


def _run_transform(
    pixels: PixelArray, cell_size: int, min_radius: int, max_radius: int, kind: str
) -> tuple[Edges, Cells]:
    edges = detect_edges(pixels, cell_size)
    rows, columns = len(pixels) // cell_size, pixels.shape[1] // cell_size
    votes = accumulate_votes(edges, rows, columns, min_radius, max_radius)
    if trace := active_trace.get():
        trace.passes.append(HoughPass(kind, pixels, cell_size, edges, votes.copy()))
    return edges, votes


def _dilate_columns(votes: Cells, radius: int) -> Cells:
    """Return the running maximum over `radius` rows above and below."""
    maxima = votes.copy(order="K")
    for offset in range(1, radius + 1):
        np.maximum(maxima[offset:], votes[:-offset], out=maxima[offset:])
        np.maximum(maxima[:-offset], votes[offset:], out=maxima[:-offset])
    return maxima


@jit_kernel
def detect_edges(pixels: PixelArray, cell_size: int) -> Edges:
    """Return the (n, 4) edges of the thumbnail that has `cell_size` px per cell."""
    height, width, channels = pixels.shape
    columns = width // cell_size
    cell_count = height // cell_size * columns
    thumbnail = np.zeros((channels, cell_count), np.int16)
    gradients = np.zeros((3, cell_count), np.int16)
    sums = np.empty(width * channels, np.int16)
    _downsample(pixels.reshape(-1), cell_size, columns, sums, thumbnail)
    _apply_sobel(thumbnail, columns, gradients)
    edges = np.empty((cell_count, 4), np.int64)
    return edges[: _suppress_non_maxima(gradients, columns, edges)]


@jit_inline
def _downsample(
    samples: Frame, cell_size: int, columns: int, sums: Cells, thumbnail: Cells
) -> None:
    """Sum 3 by 3 pixels spread over each cell, so that the cost hardly grows with the frame."""
    channels = len(thumbnail)
    near, middle, far = cell_size // 6, cell_size // 2, 5 * cell_size // 6
    for y in range(thumbnail.shape[1] // columns):
        band = samples[y * cell_size * len(sums) :]
        top_row, middle_row = band[near * len(sums) :], band[middle * len(sums) :]
        bottom_row = band[far * len(sums) :]
        for i in range(len(sums)):
            sums[i] = top_row[i] + middle_row[i] + bottom_row[i]
        for channel in range(channels):
            cells, left = thumbnail[channel, y * columns :], sums[near * channels + channel :]
            center, right = sums[middle * channels + channel :], sums[far * channels + channel :]
            for x in range(columns):
                index = np.uint64(x * cell_size * channels)
                cells[x] = left[index] + center[index] + right[index]
    # Cork's texture is mostly luminance, so its rim is clearest in the chroma R - G and B - G.
    for channel in range(0, channels if channels > 1 else 0, 2):
        chroma, green = thumbnail[channel], thumbnail[1]
        for i in range(len(chroma)):
            chroma[i] = 3 * (chroma[i] - green[i]) >> 1


@jit_inline
def _apply_sobel(thumbnail: Cells, columns: int, gradients: Cells) -> None:
    """Fill `gradients` with dx, dy and the magnitude, from each cell's strongest channel."""
    gradient_x, gradient_y = gradients[0, columns + 1 :], gradients[1, columns + 1 :]
    magnitudes = gradients[2, columns + 1 :]
    for channel in range(len(thumbnail)):
        above, middle = thumbnail[channel], thumbnail[channel, columns:]
        below = thumbnail[channel, 2 * columns :]
        for i in range(len(below) - 2):
            diagonal = np.int16(below[i + 2] - above[i])
            antidiagonal = np.int16(above[i + 2] - below[i])
            dx = np.int16(diagonal + antidiagonal + 2 * (middle[i + 2] - middle[i]))
            dy = np.int16(diagonal - antidiagonal + 2 * (below[i + 1] - above[i + 1]))
            # Alpha max plus beta min, which is within 7% of the Euclidean norm.
            norm = np.int16(max(abs(dx), abs(dy)) + (np.int16(3 * min(abs(dx), abs(dy))) >> 3))
            # The selection is branchless, so that the loop is vectorized.
            is_stronger = np.int16(norm > magnitudes[i])
            gradient_x[i] += np.int16(dx - gradient_x[i]) * is_stronger
            gradient_y[i] += np.int16(dy - gradient_y[i]) * is_stronger
            magnitudes[i] = max(norm, magnitudes[i])


@jit_inline
def _suppress_non_maxima(gradients: Cells, columns: int, edges: Edges) -> int:
    """Fill `edges` with the gradient maxima, and return their count.

    The gradient must fall to half within 2 cells on one side, which rejects texture.
    """
    magnitudes = gradients[2]
    count, last = 0, len(magnitudes) - 1
    for y in range(1, len(magnitudes) // columns - 1):
        row = magnitudes[y * columns :]
        for x in range(1, columns - 1):
            if row[x] < _MIN_GRADIENT:
                continue
            i, magnitude = y * columns + x, row[x]
            dx, dy = gradients[0, i], gradients[1, i]
            stride = 1 if abs(dx) > abs(dy) else columns
            before = magnitudes[i - stride] if stride > 1 or x > 1 else 0
            after = magnitudes[i + stride] if stride > 1 or x < columns - 2 else 0
            edges[count, EDGE_X], edges[count, EDGE_Y] = x, y
            clutter = min(magnitudes[max(i - 2 * stride, 0)], magnitudes[min(i + 2 * stride, last)])
            count += (magnitude > before) & (magnitude >= after) & (magnitude > 2 * clutter)
    for edge in range(count):
        i = edges[edge, EDGE_Y] * columns + edges[edge, EDGE_X]
        edges[edge, _DIRECTION_X] = gradients[0, i] * PIXEL // magnitudes[i]
        edges[edge, _DIRECTION_Y] = gradients[1, i] * PIXEL // magnitudes[i]
    return count


@jit_kernel
def accumulate_votes(
    edges: Edges, rows: int, columns: int, min_radius: int, max_radius: int
) -> Cells:
    """Return the flat, smoothed accumulator for radii from `min_radius` to `max_radius` cells.

    Each edge votes in both directions, as a head may be lighter or darker than the background.
    """
    tables = np.zeros((2, rows * columns), np.int16)
    raw, smoothed = tables[0], tables[1, columns + 1 :]
    for i in range(len(edges)):
        for sign in (-1, 1):
            dx, dy = sign * edges[i, _DIRECTION_X], sign * edges[i, _DIRECTION_Y]
            x, y = edges[i, EDGE_X] * PIXEL + PIXEL // 2, edges[i, EDGE_Y] * PIXEL + PIXEL // 2
            for radius in range(min_radius, max_radius + 1):
                column = np.uint64((x + radius * dx) >> SUBPIXEL_BITS)
                row = np.uint64((y + radius * dy) >> SUBPIXEL_BITS)
                if column >= np.uint64(columns) or row >= np.uint64(rows):
                    break
                raw[row * np.uint64(columns) + column] += 1
    # A 3 by 3 binomial filter with a gain of 8.
    middle, below = raw[columns:], raw[2 * columns :]
    for i in range(len(below) - 2):
        corners = raw[i] + raw[i + 2] + below[i] + below[i + 2]
        sides = raw[i + 1] + middle[i] + middle[i + 2] + below[i + 1]
        smoothed[i] = (corners + 2 * sides + 4 * middle[i + 1]) >> 1
    votes: Cells = tables[1]
    return votes


@jit_kernel
def _pop_candidate(
    edges: Edges, votes: Cells, columns: int, max_radius: int, min_votes: int
) -> tuple[int, int, int, tuple[int, int, int]]:
    """Remove the highest peak, and return its votes, x, y and up to three radii; 0 for none."""
    max_votes, peak = np.int16(0), 0
    for i in range(len(votes)):
        max_votes = max(max_votes, votes[i])
    if max_votes < min_votes:
        return 0, 0, 0, (0, 0, 0)
    while votes[peak] != max_votes:
        peak += 1
    count, x, y = _pop_peak(votes, columns, peak)
    histogram = np.empty((2, max_radius + 3), np.int64)
    _fill_radius_histogram(edges, x, y, histogram)
    return count, x, y, (_pop_radius(histogram), _pop_radius(histogram), _pop_radius(histogram))


@jit_inline
def _pop_peak(votes: Cells, columns: int, peak: int) -> tuple[int, int, int]:
    """Clear a peak, and return its votes and the centroid of its top third, in 1/256 cell."""
    count, peak_x, peak_y = votes[peak], peak % columns, peak // columns
    rows = len(votes) // columns
    total = sum_x = sum_y = 0
    for y in range(max(peak_y - _PEAK_RADIUS, 0), min(peak_y + _PEAK_RADIUS + 1, rows)):
        for x in range(max(peak_x - _PEAK_RADIUS, 0), min(peak_x + _PEAK_RADIUS + 1, columns)):
            weight = max(3 * votes[y * columns + x] - 2 * count, 0)
            total, sum_x, sum_y = total + weight, sum_x + weight * x, sum_y + weight * y
            votes[y * columns + x] = 0
    return count, sum_x * PIXEL // total, sum_y * PIXEL // total


@jit_inline
def _fill_radius_histogram(edges: Edges, x: int, y: int, histogram: IntArray) -> None:
    """For each integer radius, count the edges that face (x, y), and sum their distances."""
    for radius in range(histogram.shape[1]):
        histogram[0, radius] = histogram[1, radius] = 0
    for i in range(len(edges)):
        dx, dy = edges[i, EDGE_X] * PIXEL - x, edges[i, EDGE_Y] * PIXEL - y
        unit_x, unit_y = edges[i, _DIRECTION_X], edges[i, _DIRECTION_Y]
        radial, tangential = abs(dx * unit_x + dy * unit_y), abs(dx * unit_y - dy * unit_x)
        # The gradient points within 18 degrees of the center.
        if 3 * tangential < radial and radial < histogram.shape[1] * PIXEL * PIXEL:
            estimate = radial >> SUBPIXEL_BITS
            distance = (estimate + (dx * dx + dy * dy) // estimate) >> 1  # One Newton step.
            radius = min(distance >> SUBPIXEL_BITS, histogram.shape[1] - 1)
            histogram[0, radius] += 1
            histogram[1, radius] += distance


@jit_inline
def _pop_radius(histogram: IntArray) -> int:
    """Clear the fullest pair of bins, and return its mean radius in 1/256 cell; 0 for none."""
    best_radius = max_count = 0
    for radius in range(MIN_RADIUS_CELLS - 1, histogram.shape[1] - 2):
        count = histogram[0, radius] + histogram[0, radius + 1]
        if count > max_count and 4 * count >= _MIN_RING_EDGES * (radius + 2):
            best_radius, max_count = radius, count
    distance_sum = histogram[1, best_radius] + histogram[1, best_radius + 1]
    for radius in (best_radius, best_radius + 1):
        histogram[0, radius] = histogram[1, radius] = 0
    return int(distance_sum // max_count)


@jit_kernel
def _clear_disk(votes: Cells, columns: int, x: int, y: int, radius: int) -> None:
    for row in range(max(y - radius, 0), min(y + radius + 1, len(votes) // columns)):
        half_width = integer_sqrt(radius * radius - (row - y) * (row - y))
        left, right = max(x - half_width, 0), max(min(x + half_width + 1, columns), 0)
        cells = votes[row * columns + left : row * columns + right]
        for i in range(len(cells)):
            cells[i] = 0
