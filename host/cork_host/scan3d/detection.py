"""Robust surface and circle fits, and detection of the flat, round head in a point cloud."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval2d, polyvander, polyvander2d
from scipy import ndimage

from cork_host.scan3d.point_cloud import FloatArray, Mask, PointCloud
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message

MAX_FIT_POINTS = 2500
SECTOR_COUNT = 72
# The ratio of a normal distribution's standard deviation to its median absolute deviation.
MAD_TO_SIGMA = 1.4826
# A lower degree is preferred while its residual sigma is within this factor of the best one.
MAX_SIGMA_RATIO = 1.04
# The inlier limit of each refit, in median residuals. The first refits use little more than the
# closer half of the points, which no pit can bias; the last ones use all points that fit.
INLIER_LIMIT_FACTORS = (1.3, 1.3, 1.3, 4.0, 4.0)
ENVELOPE_ITERATIONS = 12
RIM_ITERATIONS = 8
# The rim's inlier limit while fitting, in median residuals.
RIM_INLIER_LIMIT_FACTOR = 1.5
# A head may be out of round by this fraction of its radius.
MAX_RIM_DEVIATION = 0.025


class PolynomialSurface(NamedTuple):
    """A polynomial in x and y, both measured from `center` in units of `scale`."""

    center: tuple[float, float]
    scale: float
    coefficients: FloatArray
    # The robust standard deviation of the residuals.
    residual_sigma: float

    def evaluate(self, x: FloatArray, y: FloatArray) -> FloatArray:
        return np.asarray(polyval2d(*self._normalize(x, y), self.coefficients))

    def evaluate_grid(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return the heights on the grid of the axes `x` and `y`, with shape (len(y), len(x))."""
        x_powers, y_powers = (
            polyvander(axis, len(self.coefficients) - 1) for axis in self._normalize(x, y)
        )
        return np.asarray(y_powers @ self.coefficients.T @ x_powers.T)

    @property
    def gradient(self) -> FloatArray:
        """The derivatives along x and y at the center."""
        return self.coefficients[[1, 0], [0, 1]] / self.scale

    def _normalize(self, x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        return (x - self.center[0]) / self.scale, (y - self.center[1]) / self.scale


class ScanRim(NamedTuple):
    x: float
    y: float
    radius: float
    # The fraction of the circumference at which the outline follows this circle.
    inlier_fraction: float

    def compute_distance(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return the distance of each point from the center."""
        return np.sqrt((x - self.x) ** 2 + (y - self.y) ** 2)


class _Basis:
    """The monomials of x and y up to `degree`, evaluated at a set of points."""

    def __init__(self, x: FloatArray, y: FloatArray, degree: int) -> None:
        self._center = float(x.mean()), float(y.mean())
        self._scale = float(np.hypot(x.std(), y.std())) or 1.0
        normalized_x = (x - self._center[0]) / self._scale
        normalized_y = (y - self._center[1]) / self._scale
        self._powers = polyvander2d(normalized_x, normalized_y, (degree, degree))
        self._total_degrees = np.add.outer(np.arange(degree + 1), np.arange(degree + 1))

    def get_design_matrix(self, degree: int) -> FloatArray:
        return np.asarray(self._powers[:, self._total_degrees.ravel() <= degree], np.float64)

    def build_surface(
        self, degree: int, solution: FloatArray, residuals: FloatArray
    ) -> PolynomialSurface:
        coefficients = np.zeros(self._total_degrees.shape)
        coefficients[self._total_degrees <= degree] = solution
        return PolynomialSurface(
            self._center, self._scale, coefficients, MAD_TO_SIGMA * float(np.median(residuals))
        )


def fit_surface(
    x: FloatArray, y: FloatArray, z: FloatArray, max_degree: int, tolerance: float
) -> PolynomialSurface:
    """Return the surface of the lowest degree, up to `max_degree`, that fits most points.

    The degree is raised one step at a time, so that the surface does not sag into a pit. Points
    within `tolerance` of it, in the unit of `z`, always count as inliers.
    """
    if len(z) > MAX_FIT_POINTS:
        indices = np.random.default_rng(0).integers(len(z), size=MAX_FIT_POINTS)
        x, y, z = x[indices], y[indices], z[indices]
    basis = _Basis(x, y, max_degree)
    fits = []
    residuals = np.abs(z - np.median(z))
    for degree in range(1, max_degree + 1):
        design = basis.get_design_matrix(degree)
        for factor in INLIER_LIMIT_FACTORS:
            inliers = residuals <= max(factor * float(np.median(residuals)), tolerance)
            solution = _solve_least_squares(design[inliers], z[inliers])
            residuals = np.abs(z - design @ solution)
        fits.append(basis.build_surface(degree, solution, residuals))
    max_sigma = MAX_SIGMA_RATIO * min(fit.residual_sigma for fit in fits) + tolerance / 25
    return next(fit for fit in fits if fit.residual_sigma <= max_sigma)


def fit_upper_envelope(
    x: FloatArray,
    y: FloatArray,
    depth: FloatArray,
    initial_inliers: Mask,
    degree: int,
    tolerance: float,
) -> PolynomialSurface:
    """Return the surface of `degree` that lies on top of the points.

    Most of `initial_inliers` must lie on top. Points at most `tolerance` below the surface always
    count as inliers.
    """
    basis, inliers = _Basis(x, y, degree), initial_inliers
    design = basis.get_design_matrix(degree)
    for _ in range(ENVELOPE_ITERATIONS):
        solution = _solve_least_squares(design[inliers], depth[inliers])
        residuals = depth - design @ solution
        inliers = residuals <= max(float(np.median(residuals[initial_inliers])), tolerance)
    return basis.build_surface(degree, solution, np.abs(residuals[inliers]))


def fit_rim(x: FloatArray, y: FloatArray, tolerance: float) -> ScanRim:
    """Return the circle through the outermost point of each sector, ignoring chips and channels.

    Points within `tolerance` of the circle, in the unit of `x` and `y`, always count as inliers.
    """
    mean_x, mean_y = float(x.mean()), float(y.mean())
    x, y = x - mean_x, y - mean_y
    sector = ((np.arctan2(y, x) / (2 * np.pi) + 0.5) * SECTOR_COUNT).astype(np.intp) % SECTOR_COUNT
    squared_radii = x * x + y * y
    sector_maxima = np.zeros(SECTOR_COUNT)
    np.maximum.at(sector_maxima, sector, squared_radii)
    outermost = np.flatnonzero(squared_radii == sector_maxima[sector])
    outermost = outermost[np.unique(sector[outermost], return_index=True)[1]]
    x, y, squared_radii = x[outermost], y[outermost], squared_radii[outermost]

    design = np.column_stack([2 * x, 2 * y, np.ones_like(x)])
    inliers = np.ones(len(x), bool)
    for _ in range(RIM_ITERATIONS):
        center_x, center_y, _ = _solve_least_squares(design[inliers], squared_radii[inliers])
        distance = np.hypot(x - center_x, y - center_y)
        radius = float(np.median(distance[inliers]))
        residuals = np.abs(distance - radius)
        inliers = residuals <= max(RIM_INLIER_LIMIT_FACTOR * float(np.median(residuals)), tolerance)
    inlier_fraction = float(np.mean(residuals <= tolerance + MAX_RIM_DEVIATION * radius))
    return ScanRim(mean_x + float(center_x), mean_y + float(center_y), radius, inlier_fraction)


def _solve_least_squares(design: FloatArray, values: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.lstsq(design.T @ design, values @ design, rcond=None)[0])


MM_PER_UNIT = (1.0, 1000.0, 0.001)
# The floor of a pit in mm looks like a head in cm or inches, so such a head must be prominent.
MM_PER_RARE_UNIT = (10.0, 25.4)
MIN_HEAD_DIAMETER_MM = 15
MAX_HEAD_DIAMETER_MM = 45
# Cells along the side of the overview. The finer one finds a head on a wide table.
OVERVIEW_SIZES = (110, 440)
MIN_RADIUS_CELLS = 6
MIN_PATCH_CELLS = 30
MAX_PATCH_COUNT = 8
MAX_SLOPE = 0.9
# As a fraction of the radius; a 24 mm face that sags by 2 mm just passes.
MAX_UNEVENNESS = 0.065
# The fraction of the scan that makes a head prominent.
MIN_PROMINENT_FRACTION = 0.1
# An overview has no gaps between profiles if this fraction of its occupied cells is interior.
MIN_INTERIOR_FRACTION = 0.7
# A patch is a head if it fills this fraction of its circle, which allows for large pits, if this
# fraction of its outline follows the circle, and if at most this fraction of it lies outside.
MIN_FILL_FRACTION = 0.35
MIN_RIM_INLIER_FRACTION = 0.55
MAX_OUTSIDE_FRACTION = 0.03


class HeadPose(NamedTuple):
    """The rim and the plane of a head, in the file's unit."""

    rim: ScanRim
    plane: PolynomialSurface
    mm_per_unit: float


class Overview(NamedTuple):
    """One point for each cell of a coarse grid; NaN where there is none."""

    x: FloatArray
    y: FloatArray
    z: FloatArray
    cell_size: float


def detect_head(cloud: PointCloud, nominal_mm: float) -> HeadPose:
    """Return the pose of the only head in `cloud`, whose nominal diameter is `nominal_mm`.

    The file's unit and the sign of z are unknown, so every tolerance is relative. Raises
    `InputRejectedError` if there is no head, or more than one.
    """
    for cell_count in OVERVIEW_SIZES:
        overview = _build_overview(cloud, cell_count)
        heads = _find_candidates(overview, nominal_mm) if overview else []
        if len(heads) > 1:
            raise InputRejectedError(
                Message(
                    "the scan shows {count} heads; give each its own file",
                    id="scan.multiple_heads",
                    count=len(heads),
                )
            )
        if heads:
            return heads[0]
    raise make_no_head_error()


def make_no_head_error() -> InputRejectedError:
    return InputRejectedError(
        Message(
            "no head found: the scan shows no flat, round face {least} to {most} mm across; "
            "scan one whole head from above",
            id="scan.no_head",
            least=MIN_HEAD_DIAMETER_MM,
            most=MAX_HEAD_DIAMETER_MM,
        )
    )


def _build_overview(cloud: PointCloud, cell_count: int) -> Overview | None:
    if len(cloud.z) < np.pi * MIN_RADIUS_CELLS**2:
        return None
    sample = np.random.default_rng(0).integers(len(cloud.z), size=4000)
    low, high = np.quantile([cloud.x[sample], cloud.y[sample]], (0.005, 0.995), axis=1)
    area = float(np.prod(high - low))
    if area <= 0:
        return None
    # The quantiles keep outliers from setting the scale; the margin restores what they cut off.
    low, span = low - 0.08 * (high - low), 1.16 * (high - low)
    cell_size = max(
        area**0.5 / cell_count, 1.1 * (area / len(cloud.z)) ** 0.5, span.max() / (8 * cell_count)
    )
    # Where profiles lie far apart, cells grow until they bridge the gaps.
    for _ in range(8):
        columns, rows = (span / cell_size).astype(int) + 3
        column = np.clip((cloud.x - low[0]) / cell_size + 1, 0, columns - 1).astype(np.intp)
        row = np.clip((cloud.y - low[1]) / cell_size + 1, 0, rows - 1).astype(np.intp)
        point_indices = np.full((rows, columns), -1)
        point_indices[row, column] = np.arange(len(row))
        point_indices = point_indices[1:-1, 1:-1]
        is_occupied = point_indices >= 0
        if ndimage.binary_erosion(is_occupied).sum() > MIN_INTERIOR_FRACTION * is_occupied.sum():
            x, y, z = (
                np.where(is_occupied, axis[point_indices], np.nan)
                for axis in (cloud.x, cloud.y, cloud.z)
            )
            return Overview(x, y, z, float(cell_size))
        cell_size *= 1.3
    return None


def _find_candidates(overview: Overview, nominal_mm: float) -> list[HeadPose]:
    candidates: list[HeadPose] = []
    is_assigned = np.zeros(overview.z.shape, bool)
    for patch in _find_smooth_patches(overview):
        if is_assigned[patch].mean() > 0.5:
            continue
        plane, coplanar = _grow_plane(overview, patch)
        is_assigned |= coplanar
        rim = _fit_filled_circle(overview, coplanar)
        if rim is None or plane.residual_sigma > MAX_UNEVENNESS * rim.radius:
            continue
        scan_fraction = np.count_nonzero(coplanar) / np.count_nonzero(~np.isnan(overview.z))
        mm_per_unit = _infer_mm_per_unit(2 * rim.radius, nominal_mm, scan_fraction)
        if mm_per_unit:
            candidates.append(HeadPose(rim, plane, mm_per_unit))
    return [
        head
        for head in candidates
        if not any(_encloses(head.rim, other.rim) for other in candidates)
    ]


def _encloses(outer: ScanRim, inner: ScanRim) -> bool:
    """Return whether `outer` surrounds `inner`, as a round plate under the head does."""
    distance = np.hypot(outer.x - inner.x, outer.y - inner.y)
    return bool(inner.radius < outer.radius and distance < outer.radius)


def _find_smooth_patches(overview: Overview) -> Iterator[Mask]:
    """Yield the masks of the connected areas without a step in depth, largest first."""
    z, step = overview.z, MAX_SLOPE * overview.cell_size
    smooth = np.zeros(z.shape, bool)
    smooth[:-1, :-1] = (np.abs(np.diff(z, axis=0))[:, :-1] < step) & (
        np.abs(np.diff(z, axis=1))[:-1] < step
    )
    labels = ndimage.label(smooth)[0]
    sizes = np.bincount(labels.ravel())[1:]
    for index in np.argsort(-sizes, kind="stable")[:MAX_PATCH_COUNT]:
        if sizes[index] >= MIN_PATCH_CELLS:
            yield labels == index + 1


def _grow_plane(overview: Overview, patch: Mask) -> tuple[PolynomialSurface, Mask]:
    """Return the plane of `patch` and the mask of the nearby cells that lie in it.

    This joins the parts into which channels cut a face.
    """
    x, y, z, cell_size = overview
    coplanar = patch
    for _ in range(2):
        width_cells = np.count_nonzero(coplanar) ** 0.5
        plane = fit_surface(
            x[coplanar], y[coplanar], z[coplanar], 1, 0.005 * width_cells * cell_size
        )
        near = np.abs(z - plane.evaluate(x, y)) <= max(
            4 * plane.residual_sigma, 0.025 * width_cells * cell_size
        )
        bridged = ndimage.maximum_filter(near, 1 + 2 * int(np.ceil(0.08 * width_cells)))
        labels = ndimage.label(bridged)[0]
        coplanar = near & (labels == np.bincount(labels[coplanar & near], minlength=1).argmax())
        if not coplanar.any():
            return plane, patch
    return plane, coplanar


def _fit_filled_circle(overview: Overview, mask: Mask) -> ScanRim | None:
    """Return the circle that `mask` fills, or None. Isolated cells are ignored as outliers."""
    mask = mask & ndimage.binary_dilation(ndimage.binary_erosion(mask), iterations=2)
    if np.count_nonzero(mask) < MIN_PATCH_CELLS:
        return None
    x, y = overview.x[mask], overview.y[mask]
    rim = fit_rim(x, y, 0.6 * overview.cell_size)
    radius_cells = rim.radius / overview.cell_size
    outside_fraction = np.mean(
        rim.compute_distance(x, y) > 1.05 * rim.radius + 0.5 * overview.cell_size
    )
    is_filled = len(x) > MIN_FILL_FRACTION * np.pi * radius_cells**2
    is_round = (
        rim.inlier_fraction >= MIN_RIM_INLIER_FRACTION and outside_fraction < MAX_OUTSIDE_FRACTION
    )
    return rim if is_round and is_filled and radius_cells >= MIN_RADIUS_CELLS else None


def _infer_mm_per_unit(diameter: float, nominal_mm: float, scan_fraction: float) -> float | None:
    """Return the unit in which `diameter` is a cork's size, or None. No file states its unit."""
    units = MM_PER_UNIT + (MM_PER_RARE_UNIT if scan_fraction > MIN_PROMINENT_FRACTION else ())
    plausible_units = [
        unit for unit in units if MIN_HEAD_DIAMETER_MM <= diameter * unit <= MAX_HEAD_DIAMETER_MM
    ]
    return min(plausible_units, key=lambda unit: abs(diameter * unit - nominal_mm), default=None)
