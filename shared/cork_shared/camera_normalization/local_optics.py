"""Measures how flare and blur vary across a tray's photo, from the board and the corks' rims."""

from collections.abc import Sequence

import numpy as np

from cork_shared.camera_normalization.correction import LINEAR_BY_LEVEL
from cork_shared.camera_normalization.numerics import compute_median, solve_least_squares
from cork_shared.types import Circle, HeadRoi, LocalOptics
from cork_shared.vision.features.normalize import LEVEL_SCALE
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray, sample_gray, to_pixel_array
from cork_shared.vision.jit.integer_math import FULL_TURN, IntArray, polar_to_pixel
from cork_shared.vision.quality.metrics import measure_directional_softness

# The board is sampled between a cork's hole and its neighbors. Of the sorted samples, the darkest
# may lie in the hole, and the lighter half on a cork's side.
_BOARD_RADIUS_PERCENT, _BOARD_QUANTILES = 118, (20, 50)
_CORK_RADIUS_PERCENT, _CORK_QUANTILES = 60, (50, 80)
_RING_SAMPLE_COUNT = 128
# A field needs this many heads for each term of its polynomial: constant, linear or quadratic.
_HEADS_PER_TERM, _TERM_COUNTS = 4, (1, 3, 6)
_POSITION_UNIT, _SOLUTION_SCALE = 64, 1 << 16
# A field is fitted again without the heads whose residual exceeds this many times the median.
_OUTLIER_FACTOR = 4
# A board shows flare only if it has less than this fraction of the corks' linear light.
_DARK_BOARD_DIVISOR = 4


def estimate_local_optics(rois: Sequence[HeadRoi], circles: Sequence[Circle]) -> list[LocalOptics]:
    """Return the flare and the blur at each of `rois`, which lie at `circles` in one photo.

    Each is fitted as a smooth field over the photo, so a chamfer or dust at one cork has no effect.
    """
    pixels = [to_pixel_array(roi.frame) for roi in rois]
    basis = _build_basis(circles)
    levels = np.array(
        [_measure_levels(array, *roi.circle) for array, roi in zip(pixels, rois, strict=True)]
    )
    rims = np.array(
        [
            measure_directional_softness(array, *roi.circle)
            for array, roi in zip(pixels, rois, strict=True)
        ]
    )
    has_rim = rims[:, 0] > 0
    flare = _fit_field(basis, _estimate_flare(levels, basis))
    softness, axial, diagonal = (_fit_field(basis, column, has_rim) for column in rims.T)
    deviations = [field - compute_median(field) for field in (flare, levels[:, 1], softness)]
    return [LocalOptics(*row) for row in np.column_stack([*deviations, axial, diagonal]).tolist()]


def _build_basis(circles: Sequence[Circle]) -> IntArray:
    """Return the terms 1, x, y, x², xy and y² at each of `circles`, in 1/_POSITION_UNIT."""
    centers = np.array([circle[:2] for circle in circles], np.int64)
    centers -= (centers.min(axis=0) + centers.max(axis=0)) // 2
    x, y = (centers * _POSITION_UNIT // max(int(np.abs(centers).max()), 1)).T
    squares = [product // _POSITION_UNIT for product in (x * x, x * y, y * y)]
    return np.column_stack([np.full(len(x), _POSITION_UNIT), x, y, *squares])


def _fit_field(
    basis: IntArray, values: IntArray, is_valid: np.typing.NDArray[np.bool_] | None = None
) -> IntArray:
    """Return the robust polynomial fit to `values`, limited to the range of its inliers."""
    inliers = np.ones(len(values), np.bool_) if is_valid is None else is_valid
    term_counts = [count for count in _TERM_COUNTS if count * _HEADS_PER_TERM <= inliers.sum()]
    if not term_counts:
        return np.zeros(len(values), np.int64)
    basis = basis[:, : term_counts[-1]]
    for _ in range(2):
        solution = solve_least_squares(basis[inliers], values[inliers], _SOLUTION_SCALE)
        field = (basis @ solution // _SOLUTION_SCALE).clip(
            values[inliers].min(), values[inliers].max()
        )
        residuals = np.abs(values - field)
        inliers = inliers & (residuals <= _OUTLIER_FACTOR * compute_median(residuals[inliers]))
    return np.asarray(field)


def _estimate_flare(levels: IntArray, basis: IntArray) -> IntArray:
    """Return each head's board light, less the part that follows the light on its neighbors.

    `levels` has a row of the board's and the cork's level for each head. A shadow darkens both,
    whereas flare lifts the board and hardly changes the cork.
    """
    board, cork = LINEAR_BY_LEVEL[levels.T].astype(np.int64)
    if _DARK_BOARD_DIVISOR * compute_median(board) > compute_median(cork):
        return np.zeros(len(board), np.int64)
    light = _fit_field(basis, cork).clip(1)
    reflectance = int(np.sort(board * _SOLUTION_SCALE // light)[len(board) // 10])
    return np.asarray(board - reflectance * light // _SOLUTION_SCALE)


@jit_kernel
def _measure_levels(pixels: PixelArray, x: int, y: int, radius: int) -> tuple[int, int]:
    """Return the levels of the board around a head and of its defect-free cork, in 1/16."""
    return (
        _average_ring(pixels, x, y, radius * _BOARD_RADIUS_PERCENT // 100, *_BOARD_QUANTILES),
        _average_ring(pixels, x, y, radius * _CORK_RADIUS_PERCENT // 100, *_CORK_QUANTILES),
    )


@jit_inline
def _average_ring(
    pixels: PixelArray, x: int, y: int, radius: int, low_percent: int, high_percent: int
) -> int:
    """Return the mean of the gray levels on a circle that lie between two percentiles."""
    counts = np.zeros(256, np.int64)
    for index in range(_RING_SAMPLE_COUNT):
        column, row = polar_to_pixel(x, y, radius, index * FULL_TURN // _RING_SAMPLE_COUNT)
        counts[sample_gray(pixels, column, row)] += 1
    low, high = _RING_SAMPLE_COUNT * low_percent // 100, _RING_SAMPLE_COUNT * high_percent // 100
    total = rank = 0
    for level in range(len(counts)):
        total += level * max(min(rank + counts[level], high) - max(rank, low), 0)
        rank += counts[level]
    return total * LEVEL_SCALE // (high - low)
