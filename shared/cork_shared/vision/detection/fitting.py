"""Robust circle and ellipse fits in integers, by consensus and reweighted least squares.

Chips, channels and clamps can make nearly half of the rim points outliers. Let a point lie at
(u, v) radii from the center of an initial circle, with the radial offset (d² - r²) / 2r. For points
on any circle, that offset is exactly a u + b v + c, where (a, b) is the shift of the center, so
the fit is a linear regression. A slight ellipse adds a second harmonic to the offset.

Lengths are in 1/256 px.
"""

import numpy as np

from cork_shared.types import PIXEL
from cork_shared.vision.jit.compiler import jit_inline
from cork_shared.vision.jit.integer_math import IntArray, integer_sqrt, select_kth_abs

# The fractional bits of u, v, cosines and sines.
UNIT_BITS = 10
# The rows of a table of rim points. X and Y are relative to the initial center.
X, Y, GRADIENT = range(3)
# The rows of the workspace of `fit_harmonics`: three inputs, four temporaries and two outputs.
COS_ROW, SIN_ROW, OFFSET_ROW = range(3)
RESIDUAL_ROW, WEIGHT_ROW, WORKSPACE_ROWS = 7, 8, 9

# In median residuals: where a point's weight reaches zero.
_TUKEY_CUTOFF = 4
# An inlier lies within radius / 32 of the circle, which admits the roughness of a real rim.
_INLIER_DIVISOR = 32
_CIRCLE_ITERATIONS, _ELLIPSE_ITERATIONS = 3, 10
_RECIPROCAL_BITS = 40
_TRIAL_COUNT = 48
# The edge that each of a trial's three rays contributes: 0 is the outer, and 1 the inner.
_TRIAL_EDGES = (
    (0, 0, 0),
    (1, 0, 0),
    (0, 0, 0),
    (1, 1, 0),
    (0, 0, 0),
    (1, 0, 1),
    (0, 0, 0),
    (1, 1, 1),
)
# A ray prefers its outer edge, unless the inner is this many times stronger.
_INNER_DOMINANCE = 3
# The other edge of the ray has one vote.
_PREFERRED_VOTE = 2
_U, _V, _OFFSET, _VOTE = range(4)

# The a, b and c of z = a u + b v + c.
Plane = tuple[int, int, int]


@jit_inline
def compute_tukey_weights(
    residuals: IntArray, min_cutoff: int, max_cutoff: int, weights: IntArray
) -> None:
    """Fill `weights` with Tukey's biweight, from 0 to 64, scaled by the median residual."""
    median = select_kth_abs(residuals, len(residuals) // 2)
    cutoff = min(_TUKEY_CUTOFF * median + min_cutoff, max_cutoff)
    scale = (PIXEL << 16) // cutoff
    for i in range(len(residuals)):
        fraction = (min(abs(residuals[i]), cutoff) * scale) >> 16
        complement = PIXEL * PIXEL - fraction * fraction
        weights[i] = (complement * complement) >> 26


@jit_inline
def fit_plane(u: IntArray, v: IntArray, z: IntArray, weights: IntArray) -> Plane:
    """Return the weighted least-squares a, b and c of z = a u + b v + c, for u and v in 1/1024."""
    total = su = sv = sz = suu = suv = svv = suz = svz = 0
    for i in range(len(u)):
        wu, wv = weights[i] * u[i], weights[i] * v[i]
        total, su, sv, sz = total + weights[i], su + wu, sv + wv, sz + weights[i] * z[i]
        suu, suv, svv = suu + wu * u[i], suv + wu * v[i], svv + wv * v[i]
        suz, svz = suz + wu * z[i], svz + wv * z[i]
    uu, uv = (suu - su * su // total) // total, (suv - su * sv // total) // total
    vv = (svv - sv * sv // total) // total
    uz, vz = (suz - su * sz // total) // total, (svz - sv * sz // total) // total
    determinant = (uu * vv - uv * uv) >> UNIT_BITS
    a, b = (uz * vv - vz * uv) // determinant, (vz * uu - uz * uv) // determinant
    return a, b, (sz - ((a * su + b * sv) >> UNIT_BITS)) // total


@jit_inline
def compute_inlier_tolerance(radius: int) -> int:
    """Return the largest residual of an inlier on a circle of `radius`."""
    return max(radius // _INLIER_DIVISOR, PIXEL)


@jit_inline
def fit_circle(edges: IntArray, count: int, radius: int) -> tuple[int, int, int, int, int]:
    """Return the shifts of x, y and `radius`, the inlier count and the median residual.

    `edges` has the shape (2, 3, rays): the outer and inner edge of each ray, of which the first
    `count` are valid. The selected edge of each ray is written to `edges[0]`.
    """
    points, workspace = np.empty((2, 4, count), np.int64), np.empty((2, count), np.int64)
    tolerance = compute_inlier_tolerance(radius)
    _linearize_points(edges, radius, points)
    plane = _find_consensus(points, tolerance // 3)
    u, v, offsets = points[0, _U], points[0, _V], points[0, _OFFSET]
    residuals, weights = workspace[0], workspace[1]
    for i in range(len(u)):
        if _should_use_inner(points, i, plane, tolerance // 3):
            u[i], v[i], offsets[i] = points[1, _U, i], points[1, _V, i], points[1, _OFFSET, i]
            edges[0, X, i], edges[0, Y, i] = edges[1, X, i], edges[1, Y, i]
    inlier_count = 0
    for _ in range(_CIRCLE_ITERATIONS):
        inlier_count = 0
        for i in range(len(u)):
            residuals[i] = _compute_residual(points, 0, i, plane)
            inlier_count += abs(residuals[i]) <= tolerance
        compute_tukey_weights(residuals, tolerance // 16, 2 * tolerance, weights)
        plane = fit_plane(u, v, offsets, weights)
    a, b, c = plane
    fitted_radius = integer_sqrt(max(radius * (radius + 2 * c) + a * a + b * b, 0))
    return (
        a,
        b,
        fitted_radius - radius,
        inlier_count,
        select_kth_abs(residuals, len(residuals) // 2),
    )


@jit_inline
def _linearize_points(edges: IntArray, radius: int, points: IntArray) -> None:
    reciprocal = (1 << _RECIPROCAL_BITS) // radius
    for edge in range(2):
        for i in range(points.shape[2]):
            x, y = edges[edge, X, i], edges[edge, Y, i]
            power = x * x + y * y - radius * radius
            points[edge, _U, i] = (x * reciprocal) >> (_RECIPROCAL_BITS - UNIT_BITS)
            points[edge, _V, i] = (y * reciprocal) >> (_RECIPROCAL_BITS - UNIT_BITS)
            points[edge, _OFFSET, i] = (power * reciprocal) >> (_RECIPROCAL_BITS + 1)
            prefers_inner = edges[1, GRADIENT, i] > _INNER_DOMINANCE * edges[0, GRADIENT, i]
            points[edge, _VOTE, i] = _PREFERRED_VOTE if prefers_inner == edge else 1


@jit_inline
def _find_consensus(points: IntArray, tolerance: int) -> Plane:
    """Return the three-point circle with the most votes: RANSAC with a fixed sample order."""
    count = points.shape[2]
    best_plane, max_votes = (0, 0, 0), 0
    for trial in range(_TRIAL_COUNT):
        ray = trial * count // _TRIAL_COUNT
        p, q, r = _TRIAL_EDGES[trial % len(_TRIAL_EDGES)]
        plane = _solve_plane(
            points[p, :, ray],
            points[q, :, (ray + count // 3) % count],
            points[r, :, (ray + 2 * count // 3) % count],
        )
        votes = 0
        for i in range(count):
            outer = points[0, _VOTE, i] * (abs(_compute_residual(points, 0, i, plane)) <= tolerance)
            inner = points[1, _VOTE, i] * (abs(_compute_residual(points, 1, i, plane)) <= tolerance)
            votes += max(outer, inner)
        if votes > max_votes:
            best_plane, max_votes = plane, votes
        if 8 * votes > 7 * _PREFERRED_VOTE * count:
            break  # With 7/8 of all votes, no other circle can do much better.
    return best_plane


@jit_inline
def _should_use_inner(points: IntArray, i: int, plane: Plane, tolerance: int) -> bool:
    """Ray `i` keeps its preferred edge, unless only the other one lies on the circle."""
    outer = abs(_compute_residual(points, 0, i, plane))
    inner = abs(_compute_residual(points, 1, i, plane))
    if points[0, _VOTE, i] == _PREFERRED_VOTE:
        return inner <= tolerance < outer // 2
    return not outer <= tolerance < inner // 2


@jit_inline
def _solve_plane(p: IntArray, q: IntArray, r: IntArray) -> Plane:
    u1, v1, z1 = q[_U] - p[_U], q[_V] - p[_V], q[_OFFSET] - p[_OFFSET]
    u2, v2, z2 = r[_U] - p[_U], r[_V] - p[_V], r[_OFFSET] - p[_OFFSET]
    a = ((z1 * v2 - z2 * v1) << UNIT_BITS) // (u1 * v2 - u2 * v1)
    b = ((z2 * u1 - z1 * u2) << UNIT_BITS) // (u1 * v2 - u2 * v1)
    return a, b, p[_OFFSET] - ((a * p[_U] + b * p[_V]) >> UNIT_BITS)


@jit_inline
def _compute_residual(points: IntArray, edge: int, i: int, plane: Plane) -> int:
    a, b, c = plane
    predicted = c + ((a * points[edge, _U, i] + b * points[edge, _V, i]) >> UNIT_BITS)
    return int(points[edge, _OFFSET, i] - predicted)


@jit_inline
def fit_ellipse(edges: IntArray, count: int, radius: int) -> tuple[int, int, int, int, int]:
    """Return the shifts of x, y and mean `radius`, the radial deviation and the median residual.

    The fit uses the first `count` points of `edges[0]`, as `fit_circle` leaves them.
    """
    workspace = np.empty((WORKSPACE_ROWS, count), np.int64)
    for i in range(count):
        x, y = edges[0, X, i], edges[0, Y, i]
        distance = integer_sqrt(x * x + y * y)
        workspace[COS_ROW, i] = (x << UNIT_BITS) // distance
        workspace[SIN_ROW, i] = (y << UNIT_BITS) // distance
        workspace[OFFSET_ROW, i] = distance - radius
    dx, dy, dr, p, q, residual = fit_harmonics(workspace, count, radius, _ELLIPSE_ITERATIONS)
    return dx, dy, dr, integer_sqrt(p * p + q * q), residual


@jit_inline
def fit_harmonics(
    workspace: IntArray, count: int, radius: int, iterations: int
) -> tuple[int, int, int, int, int, int]:
    """Fit offset = dr + dx cos t + dy sin t + p cos 2t + q sin 2t by backfitting.

    `workspace` has the shape (WORKSPACE_ROWS, count or more). Returns dx, dy, dr, p, q and the
    median residual, and leaves each point's residual in `RESIDUAL_ROW`.
    """
    cos, sin, offsets = workspace[COS_ROW, :count], workspace[SIN_ROW], workspace[OFFSET_ROW]
    cos2, sin2 = workspace[3, :count], workspace[4]
    first_harmonic, second_harmonic = workspace[5], workspace[6]
    residuals, weights = workspace[RESIDUAL_ROW, :count], workspace[WEIGHT_ROW]
    for i in range(len(cos)):
        cos2[i] = (cos[i] * cos[i] - sin[i] * sin[i]) >> UNIT_BITS
        sin2[i] = (2 * cos[i] * sin[i]) >> UNIT_BITS
        first_harmonic[i] = residuals[i] = offsets[i]
    min_cutoff, max_cutoff = max(radius // 512, PIXEL // 4), max(radius // 4, PIXEL)
    dx = dy = p = q = dr = 0
    for _ in range(iterations):
        compute_tukey_weights(residuals, min_cutoff, max_cutoff, weights)
        dx, dy, _ = fit_plane(cos, sin, first_harmonic, weights)
        for i in range(len(cos)):
            second_harmonic[i] = offsets[i] - ((dx * cos[i] + dy * sin[i]) >> UNIT_BITS)
        p, q, dr = fit_plane(cos2, sin2, second_harmonic, weights)
        for i in range(len(cos)):
            deviation = (p * cos2[i] + q * sin2[i]) >> UNIT_BITS
            first_harmonic[i] = offsets[i] - deviation
            residuals[i] = second_harmonic[i] - deviation - dr
    return dx, dy, dr, p, q, select_kth_abs(residuals, len(residuals) // 2)
