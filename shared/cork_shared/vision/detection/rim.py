"""Locates edge points along rays across a candidate circle, and fits the rim to them.

Lengths are in 1/256 px, except for a `pitch`, which is in whole pixels.
"""

from typing import NamedTuple

import numpy as np

from cork_shared.types import PIXEL, Circle, Frame
from cork_shared.vision.detection.fitting import (
    GRADIENT,
    X,
    Y,
    compute_inlier_tolerance,
    fit_circle,
    fit_ellipse,
)
from cork_shared.vision.detection.trace import RimPoints, active_trace
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray, to_pixel_array
from cork_shared.vision.jit.integer_math import (
    COSINES,
    FULL_TURN,
    SINES,
    IntArray,
    polar_to_pixel,
    round_to_pixel,
)


class RaySearch(NamedTuple):
    """How a rim is sampled."""

    ray_count: int
    # The samples on either side of the circle.
    inward_samples: int
    outward_samples: int
    # In 1/16: the ratio by which an edge must exceed every gradient outside it.
    min_contrast: int


VERIFY_SEARCH = RaySearch(ray_count=48, inward_samples=8, outward_samples=8, min_contrast=24)
REFINE_SEARCH = RaySearch(ray_count=96, inward_samples=7, outward_samples=6, min_contrast=12)
_OUTLINE_SEARCH = RaySearch(ray_count=256, inward_samples=14, outward_samples=14, min_contrast=24)

# Below this radius, the round end of a wire or a screw would pass for a head too easily.
SMALL_RADIUS = 28 * PIXEL
_MAX_VERIFY_ITERATIONS, _MAX_REFINE_ITERATIONS = 3, 6
# In gray levels per channel: smaller gradients are taken for noise.
_NOISE_FLOOR = 2
_FINE_SAMPLE_COUNT = 7
# A rim whose median residual is below radius / 512 is not tried as an ellipse.
_CIRCULAR_DIVISOR = 512
# An ellipse that deviates by radius / 12 or more is no head.
_MAX_DEVIATION_DIVISOR = 12
# A rim that deviates by over radius / 30 leaves the narrow band of `REFINE_SEARCH`.
_REFINABLE_DIVISOR = 30
# A fit that moves by less than radius / 8 has stayed on the same rim.
_SAME_RIM_DIVISOR = 8

# A row or a column of a flattened frame: its first byte, the stride, its last pixel, the channels.
ScanLine = tuple[int, int, int, int]


class RimFit(NamedTuple):
    """The result of one fit to a rim."""

    circle: Circle
    # The amplitude of the radius's variation, if the rim was fitted as an ellipse; else 0.
    radial_deviation: int
    # The rays that lie inside the frame, that found an edge, and whose edge is an inlier.
    ray_count: int
    edge_count: int
    inlier_count: int
    # In gray levels, of the stronger edge of each ray.
    mean_gradient: int
    # The inside has no more texture than the outside, as on a plate or a blank cap.
    is_textureless: bool


class Outline(NamedTuple):
    """The size of a head in 1/256 px. `ovality` is the largest diameter minus the smallest."""

    diameter: int
    ovality: int


def outline(frame: Frame, circle: Circle) -> Outline:
    """Return the size of the ellipse that fits the rim at `circle`, ignoring chips and channels."""
    fit = fit_rim(
        to_pixel_array(frame),
        circle,
        compute_rim_pitch(circle),
        _OUTLINE_SEARCH,
        force_ellipse=True,
    )
    return Outline(2 * fit.circle.radius, 4 * fit.radial_deviation)


def compute_rim_pitch(circle: Circle) -> int:
    """Return the sample spacing for `circle` in whole pixels: about 1/128 of its radius."""
    return max((circle.radius // PIXEL + 40) // 128, 1)


def verify_candidate(pixels: PixelArray, candidate: Circle) -> RimFit | None:
    """Return the fit to the rim near `candidate`, or `None` if too few rays support one."""
    full_count = VERIFY_SEARCH.ray_count
    for _ in range(_MAX_VERIFY_ITERATIONS):
        # At 1/32 of the radius, the rays cover a quarter of the radius on either side.
        fit = fit_rim(pixels, candidate, (candidate.radius // PIXEL + 16) // 32 or 1, VERIFY_SEARCH)
        shift = _compute_shift(fit.circle, candidate)
        if 2 * fit.edge_count < fit.ray_count or 3 * fit.ray_count < full_count:
            return None
        if 3 * fit.inlier_count < fit.ray_count or 2 * shift > candidate.radius:
            return None
        # A full circle needs 56% of inliers, and a short arc more, since it fits by chance.
        threshold = fit.ray_count + full_count * (4 if candidate.radius < SMALL_RADIUS else 2) // 3
        if _SAME_RIM_DIVISOR * shift < candidate.radius and 3 * fit.inlier_count > threshold:
            return fit
        candidate = fit.circle
    return None


def refine_circle(pixels: PixelArray, coarse_fit: RimFit) -> Circle:
    """Return the exact circle, by iterating the fit until its rounded start repeats.

    The result then depends only on the pixels at the rim, and not on `coarse_fit`.
    """
    coarse = coarse_fit.circle
    if _REFINABLE_DIVISOR * coarse_fit.radial_deviation > coarse.radius:
        return coarse
    circles_by_start: dict[Circle, Circle] = {}
    start = _round_circle(coarse)
    while start not in circles_by_start and len(circles_by_start) < _MAX_REFINE_ITERATIONS:
        fit = fit_rim(pixels, start, compute_rim_pitch(start), REFINE_SEARCH)
        has_diverged = _SAME_RIM_DIVISOR * _compute_shift(fit.circle, coarse) > coarse.radius
        if 4 * fit.edge_count <= fit.ray_count or has_diverged:
            return coarse
        circles_by_start[start] = fit.circle
        start = _round_circle(fit.circle)
    if start not in circles_by_start:
        return fit.circle
    starts = list(circles_by_start)
    return circles_by_start[min(starts[starts.index(start) :])]


def _compute_shift(first: Circle, second: Circle) -> int:
    return max(abs(first.x - second.x), abs(first.y - second.y)) + abs(first.radius - second.radius)


def _round_circle(circle: Circle) -> Circle:
    grid = compute_rim_pitch(circle) * PIXEL
    x, y, radius = circle
    return Circle(
        round_to_pixel(x) * PIXEL, round_to_pixel(y) * PIXEL, (radius + grid // 2) // grid * grid
    )


def fit_rim(
    pixels: PixelArray, start: Circle, pitch: int, search: RaySearch, force_ellipse: bool = False
) -> RimFit:
    """Return one fit to the edges near `start`, which are sampled every `pitch` pixels.

    The model is an ellipse if `force_ellipse` is set or an ellipse fits far better than a circle.
    """
    edges = np.empty((2, 3, search.ray_count), np.int64)
    result = _fit_rim(pixels, *start, pitch, *search, force_ellipse, edges)
    fit = RimFit(Circle(*result[:3]), *result[3:])
    if trace := active_trace.get():
        points = edges[0, :2, : fit.edge_count].T + start[:2]
        residuals = np.hypot(*(points - fit.circle[:2]).T) - fit.circle.radius
        tolerance = compute_inlier_tolerance(start.radius) + fit.radial_deviation
        trace.rims.append(RimPoints(pixels, fit.circle, points, abs(residuals) <= tolerance))
    return fit


@jit_kernel
def _fit_rim(
    pixels: PixelArray,
    x: int,
    y: int,
    radius: int,
    pitch: int,
    ray_count: int,
    inward_samples: int,
    outward_samples: int,
    min_contrast: int,
    force_ellipse: bool,
    edges: IntArray,
) -> tuple[int, int, int, int, int, int, int, int, bool]:
    """Return the fields of a `RimFit`, with its circle flattened."""
    search = RaySearch(ray_count, inward_samples, outward_samples, min_contrast)
    count, visible_count, gradient, is_textureless = _find_rim_edges(
        pixels, x, y, radius, pitch, search, edges
    )
    dx = dy = dr = deviation = inliers = residual = 0
    if not force_ellipse:
        dx, dy, dr, inliers, residual = fit_circle(edges, count, radius)
    # The best circle on an elliptical rim follows one side of it, so the mean circle is used.
    if force_ellipse or (8 * count > 7 * ray_count and _CIRCULAR_DIVISOR * residual > radius):
        ellipse = fit_ellipse(edges, count, radius)
        ellipse_deviation, ellipse_residual = ellipse[3], ellipse[4]
        is_plausible = _MAX_DEVIATION_DIVISOR * ellipse_deviation < radius
        if force_ellipse or (2 * ellipse_residual < residual and is_plausible):
            dx, dy, dr, deviation, _ = ellipse
            # Most edges lie within 4 median residuals, which is then below the inlier tolerance.
            inliers = count * 3 // 4 if 128 * ellipse_residual < radius else inliers
    return (
        x + dx,
        y + dy,
        radius + dr,
        deviation,
        visible_count,
        count,
        inliers,
        gradient,
        is_textureless,
    )


@jit_inline
def _find_rim_edges(
    pixels: PixelArray, x: int, y: int, radius: int, pitch: int, search: RaySearch, edges: IntArray
) -> tuple[int, int, int, bool]:
    """Fill `edges` (2, 3, rays) with two edges per ray, since a shadow may lie outside the rim.

    Rays follow rows or columns, so nothing is interpolated. Returns the edge count, the count of
    rays inside the frame, the mean gradient, and whether the inside is textureless.
    """
    ray_count, inward, outward, min_contrast = search
    profile = np.empty(inward + outward + 1, np.int64)
    fine_profile = np.empty(_FINE_SAMPLE_COUNT, np.int64)
    height, width, channels = pixels.shape
    samples, end = pixels.reshape(-1), len(profile) - 1
    count = visible_count = gradient_sum = textured_count = 0
    for ray in range(ray_count):
        angle = (2 * ray + 1) * FULL_TURN // (2 * ray_count)
        column, row = polar_to_pixel(x, y, radius, angle)
        if not (0 < column < width - 1 and 0 < row < height - 1):
            continue
        is_horizontal = abs(COSINES[angle]) >= abs(SINES[angle])
        if is_horizontal:
            start, last, stride, origin = column, width - 1, channels, row * width * channels
            step = pitch if COSINES[angle] > 0 else -pitch
        else:
            start, last, stride, origin = row, height - 1, width * channels, column * channels
            step = pitch if SINES[angle] > 0 else -pitch
        line = origin, stride, last, channels
        _sample_gradients(samples, line, start - inward * step, step, profile)
        visible_count += 1
        textured_count += profile[0] + profile[1] > profile[end] + profile[end - 1]
        peaks = _select_peaks(profile, _NOISE_FLOOR * channels, min_contrast)
        if not peaks[0]:
            continue
        for edge in range(2):
            offset = _interpolate_peak(profile, peaks[edge]) - inward * PIXEL
            position = start * PIXEL + offset * step
            if pitch > 1 and edge == 0:
                position = _refine_edge(samples, line, position, (pitch + 3) // 4, fine_profile)
            edges[edge, X, count] = (position if is_horizontal else column * PIXEL) - x
            edges[edge, Y, count] = (row * PIXEL if is_horizontal else position) - y
            edges[edge, GRADIENT, count] = profile[peaks[edge]]
        count += 1
        gradient_sum += max(profile[peaks[0]], profile[peaks[1]])
    is_textureless = 3 * textured_count < 2 * visible_count
    return count, visible_count, gradient_sum // (count * channels), is_textureless


@jit_inline
def _sample_gradients(
    samples: Frame, line: ScanLine, first: int, pitch: int, profile: IntArray
) -> None:
    """Fill `profile` with absolute central differences, summed over channels; borders replicate."""
    origin, stride, last, channels = line
    before, after = first - pitch, first + len(profile) * pitch
    is_inside = min(before, after) >= 0 and max(before, after) <= last
    for i in range(len(profile)):
        profile[i] = 0
    for channel in range(origin, origin + channels):
        inner = np.int64(samples[np.uint64(channel + min(max(before, 0), last) * stride)])
        middle = np.int64(samples[np.uint64(channel + min(max(first, 0), last) * stride)])
        for i in range(len(profile)):
            index = first + (i + 1) * pitch
            if not is_inside:
                index = min(max(index, 0), last)
            outer = np.int64(samples[np.uint64(channel + index * stride)])
            profile[i] += abs(outer - inner)
            inner, middle = middle, outer


@jit_inline
def _refine_edge(
    samples: Frame, line: ScanLine, position: int, pitch: int, profile: IntArray
) -> int:
    """Return the edge near `position`, located again at the finer `pitch`."""
    first = round_to_pixel(position) - len(profile) // 2 * pitch
    _sample_gradients(samples, line, first, pitch, profile)
    peak = 0
    for i in range(len(profile)):
        peak = i if profile[i] > profile[peak] else peak
    if 0 < peak < len(profile) - 1:
        return first * PIXEL + _interpolate_peak(profile, peak) * pitch
    return position


@jit_inline
def _select_peaks(profile: IntArray, noise_floor: int, min_contrast: int) -> tuple[int, int]:
    """Return the peak that most exceeds all gradients outside it, and the highest peak inside it.

    The background is smooth and cork is not, so a faint rim wins over a black pore just inside it.
    Both indices are 0 if no peak has `min_contrast`, and equal if there is no second peak.
    """
    clutter = profile[len(profile) - 1] + noise_floor
    outer, outer_height, outer_clutter = 0, min_contrast, 16
    inner = inner_height = 0
    after, current = profile[len(profile) - 1], profile[len(profile) - 2]
    for i in range(len(profile) - 2, 0, -1):
        before = profile[np.uint64(i - 1)]
        height = current * ((current >= before) & (current > after))
        after, current = current, before
        inner = i if height > inner_height else inner
        inner_height = max(inner_height, height)
        if height * outer_clutter > outer_height * clutter:
            outer, outer_height, outer_clutter = i, height, clutter
            inner, inner_height = i, height // 6  # A weaker inner peak is texture.
        clutter = max(clutter, height + noise_floor)
    return outer, inner


@jit_inline
def _interpolate_peak(profile: IntArray, peak: int) -> int:
    """Return the vertex of the parabola at `peak` in 1/256 sample; exact for a step edge."""
    before, top, after = profile[peak - 1], profile[peak], profile[peak + 1]
    return int(peak * PIXEL + (after - before) * (PIXEL // 2) // (2 * top - before - after))
