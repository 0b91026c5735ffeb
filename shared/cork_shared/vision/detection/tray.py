"""Recognizes a tray, and detects its heads and empty holes in any arrangement.

The kernels that only trays need are compiled when the first tray is seen.
"""

from collections import defaultdict
from itertools import compress, product
from operator import not_
from typing import NamedTuple

import numpy as np

from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.types import PIXEL, Circle
from cork_shared.vision.detection.ellipse import RAY_ANGLES, search_rim
from cork_shared.vision.detection.geometry import (
    compute_center_distance,
    compute_squared_distances,
    find_nearest,
)
from cork_shared.vision.detection.hough import MIN_RADIUS_CELLS, find_hough_peaks
from cork_shared.vision.detection.perspective import fit_tray_heads
from cork_shared.vision.detection.rim import SMALL_RADIUS, RimFit
from cork_shared.vision.detection.search import iterate_scales, search_thumbnail, select_heads
from cork_shared.vision.detection.trace import Candidate, active_trace
from cork_shared.vision.jit.compiler import jit_kernel
from cork_shared.vision.jit.frames import PixelArray
from cork_shared.vision.jit.integer_math import (
    COSINES,
    SINE_BITS,
    SINES,
    IntArray,
    round_to_pixel,
    select_kth_abs,
)

# A single piece shows one head or two.
MIN_TRAY_HEADS = 3
MAX_HEAD_COUNT = 1000
TOO_MANY_HEADS = Message(
    "the photo shows more than 1,000 heads; put fewer corks in the tray", id="tray.too_many_heads"
)
# Heads and empty holes together.
_MAX_CIRCLE_COUNT = 2 * MAX_HEAD_COUNT

# A frame of this many times a head's bounding square has room for heads that were missed.
_MIN_TRAY_AREA_RATIO = 10
# Scores of `search_rim`. From the first up to the third, a second search decides.
_RETRY_SCORE, _MIN_SCORE, _CERTAIN_SCORE = 13, 18, 28
# Candidates are in descending order, so no head is left after this many rejections in a row.
_MAX_CONSECUTIVE_REJECTIONS = 16
_GAP_NEIGHBOR_COUNT = 3

# The interior of a circle is divided into 9 by 9 patches of 4 by 4 samples.
_PATCHES_PER_SIDE, _SAMPLES_PER_SIDE = 9, 4
# In gray levels. More noise than this is the grain of cork, unless it is too dark for cork.
_MAX_NOISE, _DARK_LEVEL = 5, 40
# In the unit of `_sample_ring_colors`. Washed cork is warmer than a gray board by twice this.
_MIN_WARMTH = 5


class Detections(NamedTuple):
    """The circles that were detected in one frame, each list from left to right."""

    heads: list[Circle]
    empty_holes: list[Circle]
    # The board resembles the corks so much that the circles may be a tenth of their radius off.
    has_low_contrast: bool = False


def compute_median_radius(fits: list[RimFit]) -> int:
    """Return the upper median of the radii of `fits`, in 1/256 px."""
    return sorted(fit.circle.radius for fit in fits)[len(fits) // 2]


def detect_tray(pixels: PixelArray, radius: int) -> Detections:
    """Return the circles within about a fifth of `radius` (1/256 px).

    Raises `InputRejectedError` over 1,000 heads.
    """
    index = _CircleIndex(radius)
    _verify_candidates(pixels, [circle for circle, _ in find_hough_peaks(pixels, radius)], index)
    # A rim that touches others on all sides casts few votes, but its neighbors predict it.
    _verify_candidates(pixels, _extrapolate_gaps(index.circles), index)
    interiors = [_measure_circle(pixels, circle) for circle in index.circles]
    is_empty = [_is_empty_hole(*interior) for interior in interiors]
    if is_empty.count(False) > MAX_HEAD_COUNT:
        raise InputRejectedError(TOO_MANY_HEADS)
    mottles = [mottle for _, mottle, _ in compress(interiors, map(not_, is_empty))]
    coarse_heads = drop_shadows(pixels, list(compress(index.circles, map(not_, is_empty))), mottles)
    heads, has_low_contrast = fit_tray_heads(pixels, coarse_heads)
    return Detections(sorted(heads), sorted(compress(index.circles, is_empty)), has_low_contrast)


def detect_tray_among(pixels: PixelArray, fits: list[RimFit]) -> Detections | None:
    """Return a tray if three of `fits` stand side by side, even under a larger circle."""
    if len(fits) < MIN_TRAY_HEADS:
        return None
    radius = compute_median_radius(fits)
    similar = [fit for fit in fits if 4 * fit.circle.radius < 5 * radius]
    # Smaller circles may be pores.
    if radius > SMALL_RADIUS and len(select_heads(similar)) >= MIN_TRAY_HEADS:
        return _try_detect_tray(pixels, radius)
    return None


def detect_tray_beside(pixels: PixelArray, heads: list[RimFit]) -> Detections | None:
    """Return a tray if others stand beside one or two small `heads`. A large head costs nothing."""
    if not heads:
        return None
    radius = compute_median_radius(heads)
    area_ratio = pixels.shape[0] * pixels.shape[1] * PIXEL**2 // (2 * radius) ** 2
    if area_ratio * len(heads) > _MIN_TRAY_AREA_RATIO and _has_several_peaks(pixels, radius):
        return _try_detect_tray(pixels, radius)
    return None


def detect_tray_inside(pixels: PixelArray, outer: Circle) -> Detections | None:
    """Return a tray of heads with under half the radius of `outer`, if there is one."""
    fits: list[RimFit] = []
    for cell_size, max_radius_cells in iterate_scales(*pixels.shape[:2]):
        half_radius_cells = max(outer.radius // (2 * cell_size * PIXEL), MIN_RADIUS_CELLS)
        limit = min(half_radius_cells, max_radius_cells)
        new_fits = search_thumbnail(pixels, cell_size, limit, "smaller")
        fits += [fit for fit in new_fits if 2 * fit.circle.radius < outer.radius]
        if tray := detect_tray_among(pixels, fits):
            return tray
    return None


def _try_detect_tray(pixels: PixelArray, radius: int) -> Detections | None:
    detections = detect_tray(pixels, radius)
    return detections if len(detections.heads) >= MIN_TRAY_HEADS else None


class _CircleIndex:
    """A spatial hash of circles of about `radius`, for overlap queries in constant time."""

    def __init__(self, radius: int) -> None:
        self.circles: list[Circle] = []
        self._bucket_size = 3 * radius
        self._buckets: defaultdict[tuple[int, int], list[Circle]] = defaultdict(list)

    def add(self, circle: Circle) -> None:
        self.circles.append(circle)
        column, row = circle.x // self._bucket_size, circle.y // self._bucket_size
        for key in product(range(column - 1, column + 2), range(row - 1, row + 2)):
            self._buckets[key].append(circle)

    def overlaps(self, circle: Circle) -> bool:
        """Return whether a stored center is nearer to `circle` than 4/5 of the two radii."""
        x, y, radius = circle
        bucket = self._buckets[x // self._bucket_size, y // self._bucket_size]
        for other_x, other_y, other_radius in bucket:
            if 25 * ((x - other_x) ** 2 + (y - other_y) ** 2) < 16 * (radius + other_radius) ** 2:
                return True
        return False


def _has_several_peaks(pixels: PixelArray, radius: int) -> bool:
    """Return whether three separate peaks have a third of the top votes. It uses no tray kernel."""
    index, peaks = _CircleIndex(radius), find_hough_peaks(pixels, radius)
    for circle, votes in peaks:
        if 3 * votes > peaks[0][1] and not index.overlaps(circle):
            index.add(circle)
    return len(index.circles) >= MIN_TRAY_HEADS


def _verify_candidates(pixels: PixelArray, candidates: list[Circle], index: _CircleIndex) -> None:
    rejection_count, trace = 0, active_trace.get()
    for candidate in candidates:
        if index.overlaps(candidate._replace(radius=candidate.radius * 3 // 4)):
            continue
        rejection_count += 1
        if (circle := _find_rim_near(pixels, candidate)) and not index.overlaps(circle):
            index.add(circle)
            rejection_count = 0
        if trace:
            trace.passes[-1].candidates.append(Candidate(candidate, rejection_count == 0))
        if len(index.circles) > _MAX_CIRCLE_COUNT:
            raise InputRejectedError(TOO_MANY_HEADS)
        if rejection_count > _MAX_CONSECUTIVE_REJECTIONS:
            return


def _find_rim_near(pixels: PixelArray, candidate: Circle) -> Circle | None:
    circle, score = search_rim(pixels, candidate)
    is_at_search_limit = 6 * compute_center_distance(circle, candidate) > candidate.radius
    if _RETRY_SCORE <= score < _CERTAIN_SCORE or is_at_search_limit:
        circle, score = search_rim(pixels, circle._replace(radius=candidate.radius))
    return circle if score >= _MIN_SCORE else None


def _extrapolate_gaps(circles: list[Circle]) -> list[Circle]:
    """Return the free locations that two or more pairs of neighbors predict, by support."""
    if len(circles) < MIN_TRAY_HEADS:
        return []
    table = np.array(circles)
    neighbors = table[find_nearest(table, _GAP_NEIGHBOR_COUNT + 1)[:, 1:]]
    gaps = (2 * table[:, None] - neighbors).reshape(-1, 3)
    gaps[:, 2] = radius = np.sort(table[:, 2])[len(table) // 2]
    gaps = gaps[compute_squared_distances(gaps, table).min(axis=1) > 3 * radius * radius]
    support = (compute_squared_distances(gaps, gaps) < radius * radius // 9).sum(axis=1)
    order = np.argsort(-support, kind="stable")[: np.count_nonzero(support > 1)]
    return [Circle(*gap) for gap in gaps[order].tolist()]


def drop_shadows(
    pixels: PixelArray, circles: list[Circle], mottles: list[int] | None = None
) -> list[Circle]:
    """Return `circles` without those that lie on a cork's shadow or on the bare table.

    Neither has the corks' color. A circle on the table has the color of what is around it. A shadow
    is far smoother than the corks, and neither lighter nor warmer than what is around it.
    `mottles` are those of `circles`, if they have been measured.
    """
    if len(circles) < 2:
        return circles
    mottle = np.array(mottles or [_measure_circle(pixels, circle)[1] for circle in circles])
    level, warmth = _sample_ring_colors(pixels, circles, 60)
    outer_level, outer_warmth = _sample_ring_colors(pixels, circles, 125)
    is_table = (12 * abs(level - outer_level) < level) & (abs(warmth - outer_warmth) < _MIN_WARMTH)
    ranked = [index for index in np.argsort(mottle, kind="stable") if not is_table[index]]
    if not ranked:
        return circles
    cork = ranked[3 * len(ranked) // 4]
    has_cork_level = (2 * level[cork] < 3 * level) & (3 * level < 5 * level[cork])
    has_cork_hue = abs(warmth - warmth[cork]) <= 2 * _MIN_WARMTH
    is_warmer = warmth - outer_warmth > np.maximum((warmth[cork] - outer_warmth) // 2, _MIN_WARMTH)
    is_shadow = (2 * mottle < mottle[cork]) & (4 * level <= 5 * outer_level) & ~is_warmer
    is_dropped = (is_table & ~has_cork_hue) | (is_shadow & ~(has_cork_hue & has_cork_level))
    return list(compress(circles, ~is_dropped))


def _sample_ring_colors(
    pixels: PixelArray, circles: list[Circle], radius_percent: int
) -> tuple[IntArray, IntArray]:
    """Return the median red on a ring of each circle, and its warmth: red minus blue, in %."""
    x, y, radii = np.array(circles).T[..., None]
    columns, rows = (
        (centers + (radii * radius_percent // 100 * table[RAY_ANGLES[::2]] >> SINE_BITS)) // PIXEL
        for centers, table in ((x, COSINES), (y, SINES))
    )
    samples = pixels[rows.clip(0, len(pixels) - 1), columns.clip(0, pixels.shape[1] - 1)]
    red, blue = (np.sort(samples[..., i].astype(np.int64))[:, rows.shape[1] // 2] for i in (0, -1))
    return red, 100 * (red - blue) // (red + blue + 1)


def _measure_circle(pixels: PixelArray, circle: Circle) -> tuple[int, int, int]:
    return _measure_interior(pixels, *circle, np.zeros((3, _PATCHES_PER_SIDE**2), np.int64))


def _is_empty_hole(level: int, mottle: int, noise: int) -> bool:
    """Cork is mottled, while a hole shows only noise, whose mottle is 0.4 of its amplitude."""
    sample_count = _SAMPLES_PER_SIDE**2
    if level < _DARK_LEVEL * sample_count:
        return 3 * mottle < 2 * noise + 3 * sample_count
    return 2 * mottle < min(noise, _MAX_NOISE * sample_count) + sample_count


@jit_kernel
def _measure_interior(
    pixels: PixelArray, x: int, y: int, radius: int, workspace: IntArray
) -> tuple[int, int, int]:
    """Return the medians over the patches of level, mottle and noise, as sums over a patch.

    Medians ignore the shadow of a hole's wall, and second differences an illumination gradient.
    """
    height, width, channels = pixels.shape
    levels, noises, mottles = workspace[0], workspace[1], workspace[2]
    side = _PATCHES_PER_SIDE * _SAMPLES_PER_SIDE
    # Samples are radius / 32 apart, so the corners of the grid lie at 0.8 of the radius.
    for i in range(side):
        row = min(max(round_to_pixel(y + (2 * i - side) * radius // 64), 0), height - 1)
        for j in range(side):
            column = min(max(round_to_pixel(x + (2 * j - side) * radius // 64), 0), width - 2)
            level = np.int64(pixels[row, column, channels // 2])
            patch = i // _SAMPLES_PER_SIDE * _PATCHES_PER_SIDE + j // _SAMPLES_PER_SIDE
            levels[patch] += level
            noises[patch] += abs(pixels[row, column + 1, channels // 2] - level)
    stride = _PATCHES_PER_SIDE
    for patch in range(stride, len(levels) - stride - 1):
        vertical = levels[patch - stride] + levels[patch + stride] - 2 * levels[patch]
        horizontal = levels[patch - 1] + levels[patch + 1] - 2 * levels[patch]
        mottles[patch] = (abs(vertical) + abs(horizontal)) // 2
    # The top and bottom rows have no mottle, so its median has a higher rank.
    rank = len(levels) // 2
    return (
        select_kth_abs(levels, rank),
        select_kth_abs(mottles, rank + stride),
        select_kth_abs(noises, rank),
    )
