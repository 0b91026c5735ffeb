"""Fits the heads of a tray under perspective, where a silhouette includes the cork's side.

The side shows as a crescent between the head and the foot, which is the cork's far end. Neighbors
are seen from nearly the same angle, so their medians resolve what a single rim leaves ambiguous.
Lengths are in 1/256 px.
"""

from collections.abc import Sequence
from functools import partial
from math import isqrt

import numpy as np

from cork_shared.types import PIXEL, Circle, Frame
from cork_shared.vision.detection.ellipse import (
    RAY_ANGLES,
    RAY_COUNT,
    Ellipse,
    EllipseFit,
    Profiles,
    compute_fine_pitch,
    compute_outward_vector,
    enumerate_shifts,
    evaluate_radius,
    fit_half_rim,
    fit_narrow_band,
    fit_rim_ellipse,
    sample_ray,
    search_rim,
)
from cork_shared.vision.detection.geometry import find_nearest
from cork_shared.vision.detection.rectify import inscribe_circle, is_elliptical
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray
from cork_shared.vision.jit.integer_math import IntArray

_NEIGHBOR_COUNT, _MAX_NEIGHBOR_DISTANCE_RADII = 8, 8
# Edge biases, in 1/256. From the first, the side lies opposite to the bias. From the second, the
# strong half is the foot's. From the third, the other half of the rim is hardly visible.
_MIN_BIAS, _FOOT_BIAS, _LOW_CONTRAST_BIAS = 4, 40, 52
# Two fits agree if their centers are within radius / 200.
_AGREEMENT_DIVISOR = 200

# In samples.
_MIN_SIDE_WIDTH, _MAX_SIDE_WIDTH = 3, 22
_SIDE_SHIFTS, _SIDE_WIDTHS = enumerate_shifts(_MAX_SIDE_WIDTH, RAY_ANGLES)
# Among wide sides, every second shift is enough.
_IS_TRIED = (_SIDE_SHIFTS.sum(axis=1) % 2 == 0) | (_SIDE_WIDTHS.max(axis=1) < 2 * _MIN_SIDE_WIDTH)
_SIDE_SHIFTS, _SIDE_WIDTHS = _SIDE_SHIFTS[_IS_TRIED], _SIDE_WIDTHS[_IS_TRIED]
_SIDE_DEPTHS = np.where(_SIDE_WIDTHS < _MIN_SIDE_WIDTH, 0, _SIDE_WIDTHS).astype(np.uint8)
_SIDE_LENGTHS = np.array([isqrt(PIXEL**2 * (x * x + y * y)) for x, y in _SIDE_SHIFTS.tolist()])
# Each ray's gradient from head to side (over 3 channels) is clipped at the first value, and their
# sum must exceed the second.
_MAX_SIDE_GRADIENT, _MIN_SIDE_SCORE = 48, 600
# The score for each sample by which a side brings the radius nearer to that of the neighbors.
_RADIUS_PRIOR_WEIGHT = 110


def fit_tray_heads(pixels: PixelArray, coarse: Sequence[Circle]) -> tuple[list[Circle], bool]:
    """Return the exact head for each `coarse` circle, and whether the rims have low contrast."""
    if not coarse:
        return [], False
    neighbors = find_nearest(np.array(coarse), _NEIGHBOR_COUNT + 1)
    ellipses, has_low_contrast = _fit_ellipses(
        pixels, [(*head, 0, 0) for head in coarse], neighbors
    )
    shapes = _compute_local_medians(np.array(ellipses)[:, 3:], neighbors)
    elliptical_count = sum(
        is_elliptical(head.radius, *shape) for head, shape in zip(coarse, shapes, strict=True)
    )
    # A search for circles locates a marked ellipse badly, so it is repeated with the known shape.
    if 4 * elliptical_count > len(coarse):
        starts = [
            (*search_rim(pixels, Circle(*ellipse[:3]), p, q)[0], p, q)
            for ellipse, (p, q) in zip(ellipses, shapes, strict=True)
        ]
        ellipses, has_low_contrast = _fit_ellipses(pixels, starts, neighbors)
    return list(map(inscribe_circle, ellipses)), has_low_contrast


def _fit_ellipses(
    pixels: PixelArray, starts: Sequence[Ellipse], neighbors: IntArray
) -> tuple[list[Ellipse], bool]:
    coarse = [Circle(*start[:3]) for start in starts]
    fits = [fit_rim_ellipse(pixels, start) for start in starts]
    # A side only adds to the radius, so the lower quartile estimates that of the head.
    neighbor_radii = np.sort(np.array([fit.ellipse[2] for fit in fits])[neighbors])
    radii = neighbor_radii[:, neighbors.shape[1] // 4].tolist()
    close_neighbors = _drop_distant_neighbors(np.array(coarse), neighbors)
    biases = np.array(_compute_local_medians(np.array([fit[1:] for fit in fits]), close_neighbors))
    outward = np.array([compute_outward_vector(pixels, head) for head in coarse]) // PIXEL
    bias_sizes, is_reversed = abs(biases).max(axis=1), _is_bias_reversed(outward, biases)
    # Each direction points away from the cork's side, or is (0, 0).
    directions = (
        (outward if is_reversed else biases) * (bias_sizes >= _MIN_BIAS)[:, None]
    ).tolist()
    ellipses = list(map(partial(_remove_side, pixels), fits, radii, directions))
    shapes = _compute_local_medians(np.array(ellipses)[:, 3:], neighbors)
    heads = []
    for fit, ellipse, (p, q), direction in zip(fits, ellipses, shapes, directions, strict=True):
        if any(direction) and not _follows_foot(fit, direction):
            half_fit = fit_half_rim(pixels, (*fit.ellipse[:3], p, q), *direction)
            ellipse = _select_fit(ellipse, half_fit)
        is_unchanged = ellipse is fit.ellipse
        heads.append(ellipse if is_unchanged else fit_narrow_band(pixels, (*ellipse[:3], p, q)))
    return heads, is_reversed and 3 * int((bias_sizes > _LOW_CONTRAST_BIAS).sum()) > len(coarse)


def _drop_distant_neighbors(circles: IntArray, neighbors: IntArray) -> IntArray:
    """Return `neighbors` with a circle's own index in place of distant ones, for sparse trays."""
    distances = abs(circles[neighbors, :2] - circles[:, None, :2]).max(axis=2)
    is_distant = distances > _MAX_NEIGHBOR_DISTANCE_RADII * circles[:, 2:]
    return np.where(is_distant, neighbors[:, :1], neighbors)


def _compute_local_medians(values: IntArray, neighbors: IntArray) -> list[list[int]]:
    return list(np.sort(values[neighbors], axis=1)[:, neighbors.shape[1] // 2].tolist())


def _is_bias_reversed(outward: IntArray, biases: IntArray) -> bool:
    """A rim is strongest opposite to its side, unless the board has nearly the cork's color."""
    # A tilted camera's nadir is off the frame's center, so the heads' centroid must agree too.
    from_centroid = outward - outward.sum(axis=0) // len(outward)
    return all((vectors * biases).sum() < 0 for vectors in (outward, from_centroid))


def _select_fit(full_fit: Ellipse, half_fit: Ellipse | None) -> Ellipse:
    """The half of the rim away from the side is unbiased, but locates the head less precisely."""
    if half_fit is None:
        return full_fit
    distance = isqrt((full_fit[0] - half_fit[0]) ** 2 + (full_fit[1] - half_fit[1]) ** 2)
    return half_fit if _AGREEMENT_DIVISOR * distance > full_fit[2] else full_fit


def _follows_foot(fit: EllipseFit, direction: list[int]) -> bool:
    """Return whether `fit` follows the foot or the hole, as it has hardly an edge opposite them."""
    projection = fit.bias_x * direction[0] + fit.bias_y * direction[1]
    return projection < -_FOOT_BIAS * isqrt(direction[0] ** 2 + direction[1] ** 2)


def _remove_side(
    pixels: PixelArray, fit: EllipseFit, expected_radius: int, direction: list[int]
) -> Ellipse:
    """Return the ellipse of `fit` without the crescent that lies opposite to `direction`."""
    x, y, radius, p, q = fit.ellipse
    profiles = np.empty((RAY_COUNT, _MAX_SIDE_WIDTH + 1), np.int16)
    vector = direction[0], direction[1], isqrt(direction[0] ** 2 + direction[1] ** 2)
    pitch, radius_excess = compute_fine_pitch(radius), radius - expected_radius
    dx, dy = _find_side(pixels, fit.ellipse, pitch, radius_excess, vector, profiles)
    if not (dx or dy):
        return fit.ellipse
    if _follows_foot(fit, direction):
        return x - dx, y - dy, radius, 0, 0
    # A side adds a half-wave rectified cosine to the radius. Its first three Fourier coefficients
    # are 1/pi (7/22), 1/2 and 2/(3 pi) (7/33).
    width = isqrt(dx * dx + dy * dy)
    p, q = p - 7 * (dx * dx - dy * dy) // (33 * width), q - 14 * dx * dy // (33 * width)
    return x - dx // 2, y - dy // 2, radius - 7 * width // 22, p, q


@jit_kernel
def _find_side(
    pixels: PixelArray,
    silhouette: Ellipse,
    pitch: int,
    radius_excess: int,
    direction: tuple[int, int, int],
    profiles: Profiles,
) -> tuple[int, int]:
    """Return the vector from the head's center to the foot's; (0, 0) if no side is visible.

    The side is in shade, so the luminance falls outwards at the head's rim, while the gradients of
    the cork's texture have both signs and cancel. `direction` is the x, y and length of a vector to
    which the side must be opposite within 45 degrees.
    """
    x, y, _, _, _ = silhouette
    for ray in range(RAY_COUNT):
        first = evaluate_radius(silhouette, RAY_ANGLES[ray])
        sample_ray(pixels, x, y, RAY_ANGLES[ray], first, -pitch, profiles[ray])
    for depth in range(profiles.shape[1]):
        # The mean over all rays is blur or a chamfer.
        total = 0
        for ray in range(RAY_COUNT):
            gradient = min(max(-profiles[ray, depth], -_MAX_SIDE_GRADIENT), _MAX_SIDE_GRADIENT)
            profiles[ray, depth] = gradient * (depth > 0)
            total += profiles[ray, depth]
        for ray in range(RAY_COUNT):
            profiles[ray, depth] -= total // RAY_COUNT
    best_side = -1
    max_score, prior_weight = _MIN_SIDE_SCORE, (_RADIUS_PRIOR_WEIGHT << 16) // pitch
    for side in range(len(_SIDE_SHIFTS)):
        projection = _SIDE_SHIFTS[side, 0] * direction[0] + _SIDE_SHIFTS[side, 1] * direction[1]
        if -10 * projection * PIXEL < 7 * _SIDE_LENGTHS[side] * direction[2]:
            continue
        correction = 7 * _SIDE_LENGTHS[side] * pitch // (22 * PIXEL)
        improvement = abs(radius_excess) - abs(radius_excess - correction)
        score = max(improvement * prior_weight >> 16, -_MIN_SIDE_SCORE // 2)
        for ray in range(RAY_COUNT):
            score += profiles[ray, _SIDE_DEPTHS[side, ray]]
        if score > max_score:
            best_side, max_score = side, score
    if best_side < 0 or not _is_edge_continuous(profiles, _SIDE_DEPTHS[best_side]):
        return 0, 0
    return _SIDE_SHIFTS[best_side, 0] * pitch, _SIDE_SHIFTS[best_side, 1] * pitch


@jit_inline
def _is_edge_continuous(profiles: Profiles, depths: Frame) -> bool:
    """Return whether the luminance falls on 70% of the rays, and not only at a few pores."""
    ray_count = edge_count = 0
    for ray in range(RAY_COUNT):
        depth = min(depths[ray], _MAX_SIDE_WIDTH - 1)
        gradient = profiles[ray, depth - 1] + profiles[ray, depth] + profiles[ray, depth + 1]
        ray_count += depth > 0
        edge_count += (depth > 0) * (gradient > _MAX_SIDE_GRADIENT * 2 // 3)
    return 10 * edge_count > 7 * ray_count
