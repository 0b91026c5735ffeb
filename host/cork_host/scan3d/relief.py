"""The relief of a head: its depth below its own defect-free surface, on a 0.1 mm grid."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cork_host.scan3d.detection import (
    MAD_TO_SIGMA,
    HeadPose,
    ScanRim,
    detect_head,
    fit_rim,
    fit_surface,
    fit_upper_envelope,
    make_no_head_error,
)
from cork_host.scan3d.point_cloud import (
    FloatArray,
    Mask,
    PointCloud,
    attach_file_to_errors,
    read_point_cloud,
)
from cork_host.scan3d.resampling import (
    DEEP_MM,
    GRID_RADIUS_FACTOR,
    HeightGrid,
    denoise_depth,
    fill_gaps,
    resample_to_grid,
)
from cork_shared.core.inputs import FeatureConfig
from cork_shared.feature_registry import CORK_GRAY, DARK_GRAY, MAX_DEPTH_UM
from cork_shared.types import PIXEL, Circle, Frame

# Stray returns and loose crumbs cover less than this fraction of the face.
MAX_OUTLIER_FRACTION = 0.02
_SAMPLE_STEP = 7


class FormDeviation(NamedTuple):
    """What leveling removes from a face.

    A hollow that fills most of the face is indistinguishable from warp, or its floor is taken for
    the face. Its depth is then missing from the relief, but shows in these two measures.
    """

    # The peak-to-valley deviation of the fitted surface from a plane.
    warp_um: int
    # The height of the cork above that surface.
    raised_um: int


def measure_form(depth: FloatArray, surface: FloatArray, valid_mask: Mask) -> FormDeviation:
    """Return the form deviation over the cells of `valid_mask`.

    `depth` is measured from `surface`. Both are grids in mm that increase into the cork.
    """
    rows, columns = (cells[::_SAMPLE_STEP] for cells in np.nonzero(valid_mask))
    design = np.column_stack([rows, columns, np.ones(len(rows))])
    heights = surface[rows, columns]
    deviations = heights - design @ np.linalg.lstsq(design, heights, rcond=None)[0]
    raised_mm = -float(np.quantile(depth[valid_mask], MAX_OUTLIER_FRACTION))
    return FormDeviation(round(1000 * float(np.ptp(deviations))), round(1000 * max(raised_mm, 0)))


# Means over blocks of cells show a misfit that is smaller than the noise.
BLOCK_CELLS = 5
MAX_SMOOTH_STEP_MM = 0.2
MIN_TOLERANCE_MM = 0.008
MIN_SAG_MM = 0.03
ENVELOPE_DEGREES = (1, 2, 3)
RING_INNER_RADIUS_FACTOR = 0.8
# Fractions of the face's area.
MAX_MISFIT_FRACTION = 0.04
MAX_RAISED_FRACTION = 0.02
MIN_INLIER_FRACTION = 0.5


def estimate_sag(
    depth: FloatArray, warp: FloatArray, valid_mask: Mask, rim: ScanRim
) -> FloatArray | None:
    """Return how far `warp` has sagged into a hollow at each cell, in mm, or None if it has not.

    `depth` is measured from `warp`. A surface that is flexible enough for any warp sags into a
    wide, shallow hollow, but leaves residuals there. The cork around the hollow still lies on a
    surface of a lower degree, which is then the true one.
    """
    axis = np.arange(len(depth), dtype=np.float64)
    count = _sum_blocks(valid_mask)
    is_occupied = count > 0
    x, y, block_depth, block_warp = (
        _sum_blocks(valid_mask * values)[is_occupied] / count[is_occupied]
        for values in (axis, axis[:, None], depth, warp)
    )
    noise = MAD_TO_SIGMA * float(np.median(np.abs(np.diff(block_depth, 2)))) / 6**0.5
    tolerance = MIN_TOLERANCE_MM + 2 * noise
    misfit = (
        _find_smooth_blocks(block_depth, is_occupied)
        & (np.abs(block_depth) > tolerance)
        & (block_depth < DEEP_MM)
    )
    if misfit.mean() <= MAX_MISFIT_FRACTION:
        return None

    ring = rim.compute_distance(x, y) > RING_INNER_RADIUS_FACTOR * rim.radius
    for degree in ENVELOPE_DEGREES if ring.any() else ():
        envelope = fit_upper_envelope(x, y, block_depth + block_warp, ring, degree, 0.7 * tolerance)
        block_sag = block_warp - envelope.evaluate(x, y)
        if _is_face_surface(block_depth + block_sag, ring, tolerance):
            return (
                warp - envelope.evaluate_grid(axis, axis) if block_sag.max() > MIN_SAG_MM else None
            )
    return None


def _sum_blocks(values: FloatArray | Mask) -> FloatArray:
    starts = np.arange(0, len(values), BLOCK_CELLS)
    return np.add.reduceat(np.add.reduceat(values, starts, 0, np.float64), starts, 1)


def _find_smooth_blocks(depth: FloatArray, is_occupied: Mask) -> Mask:
    """Return which of the occupied blocks lie away from steep pits."""
    blocks = np.zeros(is_occupied.shape)
    blocks[is_occupied] = depth
    return np.asarray(ndimage.morphological_gradient(blocks, 3)[is_occupied] < MAX_SMOOTH_STEP_MM)


def _is_face_surface(depth: FloatArray, ring: Mask, tolerance: float) -> bool:
    """Return whether the surface from which `depth` is measured fits both the face and its `ring`.

    The ring alone is not enough: a flat face also lies below a cone through its beveled edge.
    """
    is_raised, inliers = depth < -tolerance, np.abs(depth) <= tolerance
    return bool(
        is_raised.mean() <= MAX_RAISED_FRACTION
        and min(inliers.mean(), inliers[ring].mean()) >= MIN_INLIER_FRACTION
    )


FACE_RADIUS_FACTOR = 0.96
# High enough for a bowl, a saddle or a wave, and too low to follow a pit.
MAX_WARP_DEGREE = 5
INITIAL_WARP_DEGREE = 3
FIT_TOLERANCE_MM = 0.01
SKIRT_WINDOW_CELLS = 41
# A cell belongs to a pit's surroundings if its window holds this fraction of skirt cells.
MAX_SKIRT_FRACTION = 0.06
# A cell this far from the face's surface lies beyond the rim.
RIM_DROP_MM = 0.3
# Cells beyond this multiple of the radius show the table.
TABLE_RADIUS_FACTOR = 1.08
# The refined rim may differ from the detected one by this fraction of half the grid.
MAX_RIM_SHIFT = 0.08
# Nothing on a head rises this far above its surface.
MAX_RAISED_MM = 1.0
SHADOW_GRAY = 25


class Relief(NamedTuple):
    """A head on a square grid of 0.1 mm cells. `circle` is in cells, scaled by `PIXEL`."""

    depth_um: NDArray[np.int32]
    # The laser's intensity, scaled so that defect-free cork is `CORK_GRAY`.
    gray: Frame
    has_intensity: bool
    face: Mask
    # The cells without a return, and the cells in which the table shows through.
    shadow: Mask
    hole: Mask
    circle: Circle
    form: FormDeviation


def make_relief(cloud: PointCloud, pose: HeadPose) -> Relief:
    """Return the leveled, gap-filled and denoised relief of the head at `pose` in `cloud`."""
    grid = resample_to_grid(cloud, pose)
    height, rim, noise = _remove_warp(grid)
    axis = np.arange(len(height), dtype=np.float64)
    distance = rim.compute_distance(axis, axis[:, None])
    face = distance <= FACE_RADIUS_FACTOR * rim.radius
    valid_mask, table_mask = (
        grid.has_return & face,
        grid.has_return & (distance > TABLE_RADIUS_FACTOR * rim.radius),
    )
    if not valid_mask.any():
        raise make_no_head_error()
    gray = _normalize_intensity(grid, valid_mask & (np.abs(height) < DEEP_MM))
    depth_sign = _infer_depth_sign(
        height[valid_mask], None if gray is None else gray[valid_mask], height[table_mask]
    )

    depth = depth_sign * height
    if (
        sag_mm := estimate_sag(depth, depth_sign * (grid.height - height), valid_mask, rim)
    ) is not None:
        depth += sag_mm
    form = measure_form(depth, depth_sign * grid.height - depth, valid_mask)
    table_depth = float(np.median(depth[table_mask])) if table_mask.any() else 0.0
    depth, nearest, shadow = fill_gaps(depth, grid.has_return & (depth > -MAX_RAISED_MM), face)
    depth = denoise_depth(depth, noise)
    hole = (depth > table_depth - RIM_DROP_MM) & (table_depth > MAX_RAISED_MM) & ~shadow

    has_intensity = gray is not None
    if gray is None:
        gray = np.interp(depth, (DEEP_MM / 2, DEEP_MM), (CORK_GRAY, SHADOW_GRAY))
    else:
        gray = np.where(shadow | hole, SHADOW_GRAY, gray.ravel()[nearest])
    return Relief(
        np.rint(np.minimum(1000 * depth, MAX_DEPTH_UM)).astype(np.int32),
        np.rint(np.where(distance <= rim.radius, gray, 0)).astype(np.uint8),
        has_intensity,
        face,
        shadow & face,
        hole & face,
        Circle(*(round(PIXEL * length) for length in (rim.x, rim.y, rim.radius))),
        form,
    )


def _remove_warp(grid: HeightGrid) -> tuple[FloatArray, ScanRim, float]:
    """Return the height without warp in mm, the rim in cells, and the noise sigma in mm."""
    axis = np.arange(len(grid.has_return), dtype=np.float64)
    center = float(axis.mean())
    initial_rim = ScanRim(center, center, center / GRID_RADIUS_FACTOR, 1)
    relative_radius = initial_rim.compute_distance(axis, axis[:, None]) / initial_rim.radius

    def get_coordinates(mask: Mask) -> tuple[FloatArray, FloatArray]:
        if not mask.any():
            raise make_no_head_error()
        rows, columns = np.nonzero(mask)
        return axis[columns], axis[rows]

    face = grid.has_return & (relative_radius < FACE_RADIUS_FACTOR)
    initial_surface = fit_surface(
        *get_coordinates(face), grid.height[face], INITIAL_WARP_DEGREE, FIT_TOLERANCE_MM
    )
    pit_free = _exclude_pits(
        np.abs(grid.height - initial_surface.evaluate_grid(axis, axis)),
        face,
        initial_surface.residual_sigma,
    )
    surface = fit_surface(
        *get_coordinates(pit_free), grid.height[pit_free], MAX_WARP_DEGREE, FIT_TOLERANCE_MM
    )
    height = grid.height - surface.evaluate_grid(axis, axis)

    edge = (
        grid.has_return
        & (np.abs(height) < RIM_DROP_MM)
        & (relative_radius > 0.7)
        & (relative_radius < 1.1)
    )
    rim = fit_rim(*get_coordinates(edge), 1.0)
    if (
        max(abs(rim.x - center), abs(rim.y - center), abs(rim.radius - initial_rim.radius))
        > MAX_RIM_SHIFT * center
    ):
        raise make_no_head_error()
    return height, rim, surface.residual_sigma


def _exclude_pits(residuals: FloatArray, face: Mask, residual_sigma: float) -> Mask:
    """Return the mask of the cells far from pits, whose shallow skirts would be fitted as warp."""
    pit_threshold = max(DEEP_MM, 3 * residual_sigma)
    inliers = face & (residuals <= pit_threshold)
    skirts = face & ~inliers & (residuals < 2 * pit_threshold)
    pit_free = inliers & (
        ndimage.uniform_filter(skirts.astype(np.float32), SKIRT_WINDOW_CELLS) < MAX_SKIRT_FRACTION
    )
    return pit_free if np.count_nonzero(pit_free) > 0.5 * np.count_nonzero(face) else inliers


def _normalize_intensity(grid: HeightGrid, defect_free: Mask) -> FloatArray | None:
    """Return the intensity from 0 to 255, or None if it is missing or constant."""
    if grid.intensity is None or not defect_free.any():
        return None
    intensities = grid.intensity[grid.has_return]
    # Some scanners count from a negative number.
    black_level = min(float(intensities.min()), 0.0)
    # The upper quartile, unlike the median, is still clean cork on a badly stained face.
    cork_level = float(np.quantile(grid.intensity[defect_free], 0.75)) - black_level
    if cork_level <= 0 or np.ptp(intensities) < 1e-6 * cork_level:
        return None
    return np.clip((grid.intensity - black_level) * (CORK_GRAY / cork_level), 0, 255)


def _infer_depth_sign(
    face_heights: FloatArray, gray: FloatArray | None, table_heights: FloatArray
) -> int:
    """Return 1 if height increases into the cork, as range does, and -1 otherwise.

    Dark pits are the best evidence, since a holder may rise above the head. The table behind the
    head is the second best. Without either, the skew decides: cork has pits rather than bumps.
    """
    pits = np.abs(face_heights) > DEEP_MM
    evidence = [table_heights[np.abs(table_heights) > RIM_DROP_MM]]
    if gray is not None:
        evidence.insert(0, face_heights[pits & (gray < DARK_GRAY)])
    for heights in evidence:
        vote = int(np.sign(heights).sum())
        if abs(vote) > max(0.6 * len(heights), 0.005 * len(face_heights)):
            return 1 if vote > 0 else -1
    return 1 if np.sum(np.clip(face_heights, -2 * DEEP_MM, 2 * DEEP_MM) ** 3) >= 0 else -1


def read_relief(path: Path | str, recipe: FeatureConfig) -> Relief:
    """Return the relief of the head in the scan at `path`, or raise `InputRejectedError`."""
    with attach_file_to_errors(path):
        cloud = read_point_cloud(Path(path))
        return make_relief(cloud, detect_head(cloud, recipe.diameter_um / 1000))
