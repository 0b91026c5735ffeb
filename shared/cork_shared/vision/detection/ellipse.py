"""Finds and fits the rim of a head in a tray, which perspective makes a slight ellipse.

The cork's side is then visible, so the silhouette belongs partly to the head and partly to the far
end. Only the head has an edge all the way round. The coarse search therefore picks the circle on
which most rays meet an edge, and saturates the gradients so that faint edges count too.

Lengths are in 1/256 px, and angles in 1/1024 of a turn.
"""

from collections.abc import Iterator
from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cork_shared.types import PIXEL, SUBPIXEL_BITS, Circle
from cork_shared.vision.detection.fitting import (
    COS_ROW,
    OFFSET_ROW,
    RESIDUAL_ROW,
    SIN_ROW,
    UNIT_BITS,
    WEIGHT_ROW,
    WORKSPACE_ROWS,
    compute_tukey_weights,
    fit_harmonics,
    fit_plane,
)
from cork_shared.vision.detection.trace import RimPoints, active_trace
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray
from cork_shared.vision.jit.integer_math import (
    COSINES,
    FULL_TURN,
    SINE_BITS,
    SINES,
    IntArray,
    polar_to_pixel,
    select_kth_abs,
)

# x, y, r, p and q of the curve whose radius at the angle t is r + p cos 2t + q sin 2t.
Ellipse = tuple[int, int, int, int, int]
# Signed gradients along one ray, or one row for each ray.
Profiles = NDArray[np.int16]

RAY_COUNT = 64
RAY_ANGLES: IntArray = (2 * np.arange(RAY_COUNT) + 1) * FULL_TURN // (2 * RAY_COUNT)
_FINE_SAMPLES_PER_RADIUS = 110
# In samples: how far from the ellipse an edge is searched.
_SEARCH_RADIUS, _NARROW_SEARCH_RADIUS, _OUTLINE_SEARCH_RADIUS = 4, 2, 8
_FIT_ITERATIONS = 3

_COARSE_RAY_COUNT = 48
_COARSE_ANGLES = np.arange(_COARSE_RAY_COUNT) * FULL_TURN // _COARSE_RAY_COUNT
_COARSE_SAMPLES_PER_RADIUS = 44
# In samples: how far the coarse search may move the center, and how many radii it tries.
_MAX_SHIFT, _RADIUS_COUNT = 8, 20
# In samples outside an edge, where clutter is measured. A silhouette can lie at only one of them.
_CLUTTER_NEAR, _CLUTTER_FAR = 2, 5
_COARSE_SAMPLE_COUNT = _RADIUS_COUNT + 2 * _MAX_SHIFT + _CLUTTER_FAR
# An edge scores up to the first value, and half of it at the second gradient (over 3 channels).
_MAX_EDGE_SCORE, _HALF_SATURATION_GRADIENT = 256, 36
# The table covers every divisor in `_saturate_profile`, where a gradient is at most 3 * 255.
_RECIPROCALS = (_MAX_EDGE_SCORE << 16) // np.maximum(np.arange(4 * 766), 1)
# In percent: the scores from which signed, or half-signed, gradients settle the search.
_SUFFICIENT_SIGNED_SCORE, _SUFFICIENT_HALF_SIGNED_SCORE = 48, 32
# Four radii are packed into one integer, so that one addition scores them all.
_LANE_COUNT, _LANE_BITS = 4, 16


def enumerate_shifts(max_length: int, angles: IntArray) -> tuple[IntArray, IntArray]:
    """Return the (n, 2) integer shifts up to `max_length`, and their projections on `angles`."""
    shifts = np.indices((2 * max_length + 1,) * 2).reshape(2, -1).T - max_length
    shifts = shifts[(shifts * shifts).sum(axis=1) <= max_length * max_length].copy()
    projections = shifts @ np.array([COSINES[angles], SINES[angles]])
    return shifts, (projections + (1 << SINE_BITS - 1)) >> SINE_BITS


_SHIFTS, _PROJECTIONS = enumerate_shifts(_MAX_SHIFT, _COARSE_ANGLES)
# For each shift of the center and each ray, the flat index of the sample on the smallest circle.
_START_INDICES = (
    np.arange(_COARSE_RAY_COUNT) * _COARSE_SAMPLE_COUNT + _MAX_SHIFT + _PROJECTIONS
).astype(np.uint16)


class EllipseFit(NamedTuple):
    """An ellipse, and the direction in which its edge is strongest, in 1/256 of the mean."""

    ellipse: Ellipse
    bias_x: int
    bias_y: int


def search_rim(pixels: PixelArray, candidate: Circle, p: int = 0, q: int = 0) -> tuple[Circle, int]:
    """Return the best circle near `candidate`, to within 1/40 of its radius, and its score.

    The score is the edge strength above that of the nearby circles, in percent of a perfect rim.
    Center and radius may be off by a fifth of the radius. `p` and `q` are those of an `Ellipse`.
    """
    profiles = np.zeros((_COARSE_RAY_COUNT, _COARSE_SAMPLE_COUNT), np.int16)
    pitch = candidate.radius // _COARSE_SAMPLES_PER_RADIUS
    first = candidate.radius - (_MAX_SHIFT + _RADIUS_COUNT // 2) * pitch
    visible_count = _sample_edge_scores(pixels, (*candidate, p, q), first, pitch, profiles)
    # A short arc scores high by chance more easily, so hidden rays keep a third of their weight.
    perfect_score = _MAX_EDGE_SCORE * (2 * visible_count + _COARSE_RAY_COUNT) // 3
    packed = np.empty(profiles.size, np.int64)
    for scores, sufficient in _iterate_polarities(
        profiles, *compute_outward_vector(pixels, candidate)
    ):
        shift, ring, score = _find_best_circle(scores.ravel(), packed)
        if 100 * score >= sufficient * perfect_score:
            break
    dx, dy = _SHIFTS[shift].tolist()
    radius = first + (_MAX_SHIFT + ring) * pitch
    circle = Circle(candidate.x + dx * pitch, candidate.y + dy * pitch, radius)
    return circle, 100 * score // perfect_score


def compute_outward_vector(pixels: PixelArray, circle: Circle) -> tuple[int, int]:
    """Return the vector from the frame's center to `circle`. A cork's side shows opposite to it."""
    return circle.x - pixels.shape[1] * PIXEL // 2, circle.y - len(pixels) * PIXEL // 2


def _iterate_polarities(
    profiles: Profiles, outward_x: int, outward_y: int
) -> Iterator[tuple[Profiles, int]]:
    """Yield the edge scores under ever weaker sign assumptions, each with its sufficient score."""
    # A head is warmer or lighter than its side, its hole and most boards. With their signs, the
    # edges of the cork's own texture cancel.
    yield profiles, _SUFFICIENT_SIGNED_SCORE
    # On a board of any other color, that still holds where the side or the hole is visible.
    faces_board = COSINES[_COARSE_ANGLES] * outward_x + SINES[_COARSE_ANGLES] * outward_y > 0
    yield np.where(faces_board[:, None], abs(profiles), profiles), _SUFFICIENT_HALF_SIGNED_SCORE
    yield abs(profiles), 0


def compute_fine_pitch(radius: int) -> int:
    """Return the sample spacing of the fine fit for `radius`, both in 1/256 px."""
    return max(radius // _FINE_SAMPLES_PER_RADIUS, PIXEL * 3 // 4)


def fit_rim_ellipse(pixels: PixelArray, start: Ellipse) -> EllipseFit:
    """Return the fit to the rim near `start`, or `start` if that moves by a third of the radius."""
    pitch = compute_fine_pitch(start[2])
    fit, inlier_count, rim = _iterate_fit(pixels, start, (pitch, pitch))
    if 4 * inlier_count < 3 * RAY_COUNT:  # The ends of a marked ellipse lie beyond the search.
        wide_fit, wide_count, wide_rim = _iterate_fit(pixels, start, (2 * pitch, 2 * pitch, pitch))
        if wide_count > inlier_count + RAY_COUNT // 8:
            fit, rim = wide_fit, wide_rim
    if rim and (trace := active_trace.get()):
        trace.rims.append(rim)
    shift = sum(abs(after - before) for after, before in zip(fit.ellipse, start, strict=True))
    return fit if 3 * shift < start[2] else fit._replace(ellipse=start)


def _iterate_fit(
    pixels: PixelArray, ellipse: Ellipse, pitches: tuple[int, ...]
) -> tuple[EllipseFit, int, RimPoints | None]:
    """Return the last fit, its inlier count, and its points if a trace is active."""
    profile = np.empty(2 * _SEARCH_RADIUS + 1, np.int16)
    workspace = np.empty((WORKSPACE_ROWS, RAY_COUNT), np.int64)
    for pitch in pitches:
        x, y, radius, _, _ = ellipse
        count, *bias = _find_edge_points(pixels, ellipse, pitch, 0, 0, profile, workspace)
        dx, dy, dr, p, q, inlier_count = _fit_all_parameters(workspace, count, radius, pitch)
        ellipse = x + dx, y + dy, radius + dr, p, q
    rim = None
    if active_trace.get():
        rows = workspace[:, :count]
        offsets = rows[[COS_ROW, SIN_ROW]] * (radius + rows[OFFSET_ROW]) >> UNIT_BITS
        points = offsets.T + np.array([x, y])
        rim = RimPoints(pixels, Circle(*ellipse[:3]), points, abs(rows[RESIDUAL_ROW]) < pitch)
    return EllipseFit(ellipse, *bias), inlier_count, rim


def fit_outline(pixels: PixelArray, start: Ellipse) -> Ellipse:
    """Return the rim near `start`, as precisely as a measurement in millimeters needs it.

    The edges are found in linear light. There blur does not move them, and the step from the head
    to its shaded side exceeds that from the side to the hole.
    """
    pitch = compute_fine_pitch(start[2])
    fit, inlier_count = _fit_linear_edges(pixels, start, pitch)
    # `start` may include the side, with the head's edge beyond the search. The head is then a
    # smaller circle at its outward end.
    x, y, radius, p, q = start
    outward_x, outward_y = compute_outward_vector(pixels, Circle(x, y, radius))
    distance = isqrt(outward_x**2 + outward_y**2) + 1
    for excess in isqrt(p * p + q * q) + 2 * pitch, 6 * pitch:
        if 4 * inlier_count >= 3 * RAY_COUNT:
            break
        dx, dy = 2 * excess * outward_x // distance, 2 * excess * outward_y // distance
        retry, _ = _fit_linear_edges(pixels, (x + dx, y + dy, radius - excess, 0, 0), pitch)
        retry, retry_count = _fit_linear_edges(pixels, retry, pitch)
        if retry_count > inlier_count:
            fit, inlier_count = retry, retry_count
    return fit


def _fit_linear_edges(pixels: PixelArray, start: Ellipse, pitch: int) -> tuple[Ellipse, int]:
    """Return the fit to the edges near `start`, and the count of those within `pitch` / 2 of it."""
    workspace = np.empty((WORKSPACE_ROWS, RAY_COUNT), np.int64)
    count = _find_linear_edges(pixels, start, pitch, workspace)
    if 2 * count < RAY_COUNT:
        return start, 0
    x, y, radius, _, _ = start
    dx, dy, dr, p, q, inlier_count = _fit_all_parameters(workspace, count, radius, pitch // 2)
    return (x + dx, y + dy, radius + dr, p, q), inlier_count


@jit_kernel
def _find_linear_edges(
    pixels: PixelArray, ellipse: Ellipse, pitch: int, workspace: IntArray
) -> int:
    """Fill `workspace` with the steepest step on each ray, and return the count of points."""
    x, y, radius, _, _ = ellipse
    lights = np.empty((RAY_COUNT, 2 * _OUTLINE_SEARCH_RADIUS + 1), np.int64)
    contrast = count = 0
    for ray in range(RAY_COUNT):
        angle = RAY_ANGLES[ray]
        for i in range(lights.shape[1]):
            distance = evaluate_radius(ellipse, angle) + (i - _OUTLINE_SEARCH_RADIUS) * pitch
            dx, dy = distance * COSINES[angle] >> SINE_BITS, distance * SINES[angle] >> SINE_BITS
            lights[ray, i] = _sample_linear_light(pixels, x + dx, y + dy)
        contrast += lights[ray, 0] - lights[ray, -1]
    steps = np.empty(lights.shape[1] - 2, np.int64)
    for ray in range(RAY_COUNT):
        angle, peak = RAY_ANGLES[ray], 0
        for i in range(len(steps)):
            steps[i] = (lights[ray, i] - lights[ray, i + 2]) * (1 if contrast > 0 else -1)
            peak = i if steps[i] > steps[peak] else peak
        if 0 < peak < len(steps) - 1:
            before, top, after = steps[peak - 1], steps[peak], steps[peak + 1]
            vertex = (after - before) * pitch // (2 * (2 * top - before - after))
            offset = (peak + 1 - _OUTLINE_SEARCH_RADIUS) * pitch + vertex
            workspace[COS_ROW, count] = COSINES[angle] >> (SINE_BITS - UNIT_BITS)
            workspace[SIN_ROW, count] = SINES[angle] >> (SINE_BITS - UNIT_BITS)
            workspace[OFFSET_ROW, count] = evaluate_radius(ellipse, angle) + offset - radius
            count += 1
    return count


@jit_inline
def _sample_linear_light(pixels: PixelArray, x: int, y: int) -> int:
    """Return the square of the red level at (`x`, `y`), interpolated bilinearly."""
    total = 0
    for i in range(4):
        column, row = (x >> SUBPIXEL_BITS) + i % 2, (y >> SUBPIXEL_BITS) + i // 2
        weight = (PIXEL - abs(column * PIXEL - x)) * (PIXEL - abs(row * PIXEL - y))
        column, row = min(max(column, 0), pixels.shape[1] - 1), min(max(row, 0), len(pixels) - 1)
        total += weight * pixels[row, column, 0] * pixels[row, column, 0]
    return total >> 2 * SUBPIXEL_BITS


def fit_half_rim(pixels: PixelArray, start: Ellipse, dx: int, dy: int) -> Ellipse | None:
    """Return `start` moved onto the half of the rim towards (dx, dy); `None` if that is ragged."""
    return _fit_fixed_shape(pixels, start, dx, dy, _SEARCH_RADIUS)


def fit_narrow_band(pixels: PixelArray, start: Ellipse) -> Ellipse:
    """Return `start` moved onto edges that are so near that a side's silhouette is excluded."""
    return _fit_fixed_shape(pixels, start, 0, 0, _NARROW_SEARCH_RADIUS) or start


def _fit_fixed_shape(
    pixels: PixelArray, start: Ellipse, direction_x: int, direction_y: int, search_radius: int
) -> Ellipse | None:
    profile = np.empty(2 * search_radius + 1, np.int16)
    workspace = np.empty((WORKSPACE_ROWS, RAY_COUNT), np.int64)
    x, y, radius, p, q = start
    pitch = compute_fine_pitch(radius)
    count, _, _ = _find_edge_points(
        pixels, start, pitch, direction_x, direction_y, profile, workspace
    )
    dx, dy, dr, residual = _fit_center_and_radius(workspace, count, pitch, p, q)
    # A sound fit has edges on a third of the rays, and a median residual within 0.4 samples.
    if 3 * count < RAY_COUNT or 5 * residual > 2 * pitch:
        return None
    return x + dx, y + dy, radius + dr, p, q


@jit_inline
def evaluate_radius(ellipse: Ellipse, angle: int) -> int:
    """Return the radius of `ellipse` at `angle`."""
    _, _, radius, p, q = ellipse
    double_angle = 2 * angle % FULL_TURN
    return int(radius + ((p * COSINES[double_angle] + q * SINES[double_angle]) >> SINE_BITS))


@jit_inline
def _is_ray_visible(pixels: PixelArray, x: int, y: int, radius: int, angle: int) -> bool:
    column, row = polar_to_pixel(x, y, radius, angle)
    return bool(0 < column < pixels.shape[1] - 1 and 0 < row < len(pixels) - 1)


@jit_inline
def sample_ray(
    pixels: PixelArray, x: int, y: int, angle: int, first: int, pitch: int, profile: Profiles
) -> None:
    """Fill `profile` with central differences over 3 channels, from the radius `first` onwards.

    A value is positive where the color departs from cork's: to a less warm one, or else a darker.
    """
    height, width, channels = pixels.shape
    samples, green_offset = pixels.reshape(-1), np.uint64(channels >> 1)
    ray_x = (x + PIXEL // 2 << SINE_BITS) + (first - pitch) * COSINES[angle]
    ray_y = (y + PIXEL // 2 << SINE_BITS) + (first - pitch) * SINES[angle]
    step_x, step_y = pitch * COSINES[angle], pitch * SINES[angle]
    # The colors one and two samples back.
    r1 = g1 = b1 = r2 = g2 = b2 = np.int64(0)
    for i in range(-2, len(profile)):
        column = min(max(ray_x >> SINE_BITS + SUBPIXEL_BITS, 0), width - 1)
        row = min(max(ray_y >> SINE_BITS + SUBPIXEL_BITS, 0), height - 1)
        ray_x, ray_y = ray_x + step_x, ray_y + step_y
        index = np.uint64((row * width + column) * channels)
        r, g = np.int64(samples[index]), np.int64(samples[index + green_offset])
        b = np.int64(samples[index + green_offset + green_offset])
        magnitude = abs(r - r2) + abs(g - g2) + abs(b - b2)
        warmth_change = 2 * (r - b - r2 + b2) + g - g2
        # Cork's texture would make a branch unpredictable.
        profile[np.uint64(max(i, 0))] = magnitude - 2 * magnitude * (warmth_change > 0)
        r2, g2, b2, r1, g1, b1 = r1, g1, b1, r, g, b


@jit_kernel
def _sample_edge_scores(
    pixels: PixelArray, ellipse: Ellipse, first: int, pitch: int, profiles: Profiles
) -> int:
    """Fill `profiles`, and return the count of rays inside the frame."""
    x, y, radius, _, _ = ellipse
    visible_count = 0
    for ray in range(_COARSE_RAY_COUNT):
        angle = _COARSE_ANGLES[ray]
        if _is_ray_visible(pixels, x, y, radius, angle):
            deviation = evaluate_radius(ellipse, angle) - radius
            sample_ray(pixels, x, y, angle, first + deviation, pitch, profiles[ray])
            _saturate_profile(profiles[ray])
            visible_count += 1
    return visible_count


@jit_inline
def _saturate_profile(profile: Profiles) -> None:
    """Turn gradients into scores. Clutter outside an edge marks a pore, and lowers its score."""
    for i in range(len(profile) - _CLUTTER_FAR):
        clutter = min(abs(profile[i + _CLUTTER_NEAR]), abs(profile[i + _CLUTTER_FAR]))
        divisor = np.uint64(abs(profile[i]) + 2 * clutter + _HALF_SATURATION_GRADIENT)
        profile[i] = profile[i] * _RECIPROCALS[divisor] >> 16


@jit_kernel
def _find_best_circle(edge_scores: Profiles, packed: IntArray) -> tuple[int, int, int]:
    """Return the best circle's shift index, its radius index, and its score above the mean."""
    lanes = 0
    for i in range(len(edge_scores) - 1, -1, -1):
        lanes = lanes << _LANE_BITS | (edge_scores[i] + _MAX_EDGE_SCORE)
        packed[i] = lanes
    best_index = max_score = total = 0
    for shift in range(len(_START_INDICES)):
        for ring in range(0, _RADIUS_COUNT, _LANE_COUNT):
            scores = 0
            for ray in range(_COARSE_RAY_COUNT):
                scores += packed[np.uint64(_START_INDICES[shift, ray] + ring)]
            for lane in range(_LANE_COUNT):
                score = scores >> lane * _LANE_BITS & (1 << _LANE_BITS) - 1
                total += score
                if score > max_score:
                    best_index, max_score = shift * _RADIUS_COUNT + ring + lane, score
    mean_score = total // (len(_START_INDICES) * _RADIUS_COUNT)
    return best_index // _RADIUS_COUNT, best_index % _RADIUS_COUNT, max_score - mean_score


@jit_kernel
def _find_edge_points(
    pixels: PixelArray,
    ellipse: Ellipse,
    pitch: int,
    direction_x: int,
    direction_y: int,
    profile: Profiles,
    workspace: IntArray,
) -> tuple[int, int, int]:
    """Fill `workspace` with the edges on the rays within 90 degrees of a direction; (0, 0) for all.

    Returns their count, and the bias of an `EllipseFit`.
    """
    x, y, radius, _, _ = ellipse
    count = total = moment_x = moment_y = 0
    for ray in range(RAY_COUNT):
        angle = RAY_ANGLES[ray]
        cos, sin = COSINES[angle], SINES[angle]
        is_opposed = cos * direction_x + sin * direction_y < 0
        if is_opposed or not _is_ray_visible(pixels, x, y, radius, angle):
            continue
        first = evaluate_radius(ellipse, angle) - len(profile) // 2 * pitch
        sample_ray(pixels, x, y, angle, first, pitch, profile)
        peak = 0
        for i in range(len(profile)):
            # A negative gradient is more often the edge of a hole in a pale board.
            profile[i] = max(profile[i], -profile[i] // 4)
            peak = i if profile[i] > profile[peak] else peak
        # Of two strong edges, the inner is the head's, and the outer that of its side or its hole.
        for i in range(peak - 2, 0, -1):
            if 2 * profile[i] > profile[peak] and profile[i - 1] < profile[i] >= profile[i + 1]:
                peak = i
                break
        top = profile[peak]
        total += top
        moment_x, moment_y = moment_x + top * cos, moment_y + top * sin
        if 0 < peak < len(profile) - 1:
            before, after = profile[peak - 1], profile[peak + 1]
            vertex = (after - before) * pitch // (2 * (2 * top - before - after))
            workspace[COS_ROW, count] = cos >> (SINE_BITS - UNIT_BITS)
            workspace[SIN_ROW, count] = sin >> (SINE_BITS - UNIT_BITS)
            workspace[OFFSET_ROW, count] = first + peak * pitch + vertex - radius
            count += 1
    return count, moment_x // total >> SINE_BITS - 8, moment_y // total >> SINE_BITS - 8


@jit_kernel
def _fit_all_parameters(
    workspace: IntArray, count: int, radius: int, pitch: int
) -> tuple[int, int, int, int, int, int]:
    """Return dx, dy, dr, p, q, and the count of points within `pitch` of the fit."""
    dx, dy, dr, p, q, _ = fit_harmonics(workspace, count, radius, _FIT_ITERATIONS)
    inlier_count = 0
    for i in range(count):
        inlier_count += abs(workspace[RESIDUAL_ROW, i]) < pitch
    return dx, dy, dr, p, q, inlier_count


@jit_kernel
def _fit_center_and_radius(
    workspace: IntArray, count: int, pitch: int, p: int, q: int
) -> tuple[int, int, int, int]:
    """Return dx, dy, dr and the median residual, for fixed `p` and `q`."""
    cos, sin, offsets = workspace[COS_ROW, :count], workspace[SIN_ROW], workspace[OFFSET_ROW]
    residuals, weights = workspace[RESIDUAL_ROW, :count], workspace[WEIGHT_ROW]
    for i in range(count):
        deviation = p * (cos[i] * cos[i] - sin[i] * sin[i]) + 2 * q * cos[i] * sin[i]
        offsets[i] = residuals[i] = offsets[i] - (deviation >> 2 * UNIT_BITS)
    dx = dy = dr = 0
    for _ in range(2 * _FIT_ITERATIONS):
        compute_tukey_weights(residuals, pitch // 4, _SEARCH_RADIUS * pitch, weights)
        dx, dy, dr = fit_plane(cos, sin, offsets, weights)
        for i in range(count):
            residuals[i] = offsets[i] - dr - ((dx * cos[i] + dy * sin[i]) >> UNIT_BITS)
    return dx, dy, dr, select_kth_abs(residuals, count // 2)
