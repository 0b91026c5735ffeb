"""Resampling of a head's points to a 0.1 mm grid, gap filling and denoising. Depths are in mm."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cork_host.scan3d.detection import HeadPose
from cork_host.scan3d.point_cloud import FloatArray, Mask, PointCloud
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.feature_registry import CELL_UM, MIN_PIT_DEPTH_UM, NO_RETURN_DEPTH_UM

CELL_MM = CELL_UM / 1000
DEEP_MM = MIN_PIT_DEPTH_UM / 1000
# The grid extends past the rim, so that it includes some of the table.
GRID_RADIUS_FACTOR = 1.2
# A cell with this many times the median point count holds two layers of points.
CROWDED_CELL_FACTOR = 1.6
# No table lies this far from the face, so such a point is a placeholder.
MAX_DISTANCE_MM = 100.0


class HeightGrid(NamedTuple):
    """The mean of the points in each cell; `height` is in mm from the head's plane."""

    height: FloatArray
    intensity: FloatArray | None
    has_return: Mask


def resample_to_grid(cloud: PointCloud, pose: HeadPose) -> HeightGrid:
    """Return the points of `cloud` around the head at `pose`, averaged in cells on its plane."""
    rim, plane, mm_per_unit = pose
    slope = plane.gradient
    stretch = float(np.sqrt(1 + slope @ slope))
    half_size = GRID_RADIUS_FACTOR * rim.radius * stretch**0.5
    cloud = cloud.select(
        (np.abs(cloud.x - rim.x) < half_size) & (np.abs(cloud.y - rim.y) < half_size)
    )
    offsets = np.stack([cloud.x - rim.x, cloud.y - rim.y])
    center_z = plane.evaluate(np.array([rim.x]), np.array([rim.y]))
    height = (cloud.z - center_z - slope @ offsets) * (mm_per_unit / stretch)
    side = 2 * int(half_size * mm_per_unit / CELL_MM) + 1
    discard_index = side * side

    def assign_cells(position_mm: FloatArray) -> tuple[NDArray[np.intp], int]:
        # A tilted face looks foreshortened, so it is stretched along its slope.
        position_mm = position_mm + np.outer(slope / (1 + stretch), slope @ position_mm)
        index = np.where(
            np.abs(height) < MAX_DISTANCE_MM, _to_cell_indices(position_mm, side), discard_index
        )
        occluded = _find_occluded(index, height, discard_index)
        return np.where(occluded, discard_index, index), int(np.count_nonzero(occluded))

    # No point occludes another along the scanner's line of sight. That line is z, unless the cloud
    # was rotated after scanning; then it was most likely normal to the face.
    index, occluded = assign_cells(offsets * mm_per_unit)
    if occluded:
        normal_view_index, normal_view_occluded = assign_cells(
            offsets * mm_per_unit + np.outer(slope / stretch, height)
        )
        if normal_view_occluded < occluded / 2:
            index = normal_view_index

    def sum_by_cell(values: FloatArray | None) -> FloatArray:
        return (
            np.bincount(index, values, discard_index + 1)[:-1]
            .reshape(side, side)
            .astype(np.float64)
        )

    count = sum_by_cell(None)
    weight = 1 / np.maximum(count, 1)
    intensity = None if cloud.intensity is None else sum_by_cell(cloud.intensity) * weight
    return HeightGrid(sum_by_cell(height) * weight, intensity, count > 0)


def _to_cell_indices(position_mm: FloatArray, side: int) -> NDArray[np.intp]:
    """Return each point's row-major cell index, or `side` squared for a point off the grid."""
    position = position_mm / CELL_MM
    # Aligning the cells with the central points keeps a 0.1 mm scan at one point per cell.
    central_points = position[:, np.abs(position).max(axis=0) < side / 8]
    phase = np.angle(np.exp(2j * np.pi * central_points).sum(axis=1, keepdims=True)) / (2 * np.pi)
    column, row = np.rint(position - phase).astype(np.intp) + side // 2
    inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < side)
    return np.where(inside, row * side + column, side * side)


def _find_occluded(index: NDArray[np.intp], height: FloatArray, discard_index: int) -> Mask:
    """Return the mask of the points that lie under others in a crowded cell.

    Averaging them would widen every pit.
    """
    count = np.bincount(index, minlength=discard_index + 1)
    count[discard_index] = 0
    crowded = count[index] > CROWDED_CELL_FACTOR * np.median(
        count[count > 0] if count.any() else count
    )
    cells, distances = index[crowded], np.abs(height[crowded])
    min_distances = np.full(discard_index + 1, np.inf)
    np.minimum.at(min_distances, cells, distances)
    crowded[crowded] = distances > min_distances[cells] + DEEP_MM
    return crowded


DepthArray = NDArray[np.float32]

# A smaller shadow without a deep edge is a dropout, not a pit.
MIN_SHADOW_PIT_CELLS = 12
MAX_UNSCANNED_FRACTION = 0.1
# This quantile of the distances to the nearest return reflects the scan's point spacing.
TYPICAL_GAP_QUANTILE = 0.7
# Denoising moves a cell by at most this many standard deviations of the noise.
NOISE_SIGMAS = 2.3
# A cell this far beyond the second most extreme value of its 3x3 window is a spike.
SPIKE_MM = 0.3


def fill_gaps(
    depth: FloatArray, has_return: Mask, face: Mask
) -> tuple[FloatArray, NDArray[np.intp], Mask]:
    """Return the depth of every cell, the flat index of its nearest return, and the shadow mask.

    A gap between samples takes the depth of the nearest return. A wider gap is a shadow: a pit from
    which the laser did not return.
    """
    # Only the face fills gaps, or a shadow near the rim would be as deep as the table.
    gap, (rows, columns) = ndimage.distance_transform_edt(~(has_return & face), return_indices=True)
    own_indices = np.arange(depth.size).reshape(depth.shape)
    nearest = np.where(has_return, own_indices, rows * depth.shape[1] + columns)
    depth = depth.ravel()[nearest]
    if has_return[face].all():
        return depth, nearest, np.zeros_like(face)

    typical_gap = float(np.quantile(gap[face], TYPICAL_GAP_QUANTILE))
    is_missing = face & ~has_return
    is_wide = is_missing & (gap > 1 + 2 * typical_gap)
    is_skipped = ~has_return.any(axis=1, keepdims=True) | ~has_return.any(axis=0, keepdims=True)
    _check_coverage(is_wide & is_skipped, face)
    shadow = _dilate(is_wide & ~is_skipped, 1.5 + 1.5 * typical_gap) & is_missing
    if not typical_gap:
        shadow |= is_missing & ~is_skipped & _dilate(has_return & face & (depth >= DEEP_MM), 1.5)
    depth, shadow = _fill_shadows(depth, shadow)
    return depth, nearest, shadow


def _check_coverage(unscanned: Mask, face: Mask) -> None:
    """Reject a head with too many empty profiles, which were not scanned and are not pits."""
    fraction = np.count_nonzero(unscanned) / np.count_nonzero(face)
    if fraction > MAX_UNSCANNED_FRACTION:
        raise InputRejectedError(
            Message(
                "{percent}% of the head was not scanned; scan the whole head again",
                id="scan.incomplete",
                percent=round(100 * fraction),
            )
        )


def _dilate(mask: Mask, radius_cells: float) -> Mask:
    if radius_cells < 2:
        return np.asarray(ndimage.maximum_filter(mask, 3))
    return np.asarray(ndimage.distance_transform_edt(~mask) <= radius_cells) if mask.any() else mask


def _fill_shadows(depth: FloatArray, shadow: Mask) -> tuple[FloatArray, Mask]:
    """Return the depth and the shadow mask, with each shadow as deep as its deepest edge.

    A shadow without a deep edge gets `NO_RETURN_DEPTH_UM` if it is large, and is dropped otherwise.
    """
    labels, count = ndimage.label(shadow)
    shadow_labels = labels[shadow]
    edge_depths = np.zeros(count + 1)
    np.maximum.at(edge_depths, shadow_labels, depth[shadow])
    is_large = np.bincount(shadow_labels, minlength=count + 1) >= MIN_SHADOW_PIT_CELLS
    floor_depth = np.where(
        edge_depths >= DEEP_MM, edge_depths, np.where(is_large, NO_RETURN_DEPTH_UM / 1000, 0)
    )[labels]
    return np.where(floor_depth > 0, floor_depth, depth), floor_depth > 0


def denoise_depth(depth: FloatArray, noise: float) -> FloatArray:
    """Return `depth` with each cell moved towards its 3x3 median by at most `NOISE_SIGMAS * noise`.

    The limit keeps edges and tips sharp. An isolated spike is replaced by the median. `depth` and
    the standard deviation `noise` are in mm.
    """
    padded = np.pad(depth.astype(np.float32), 1, mode="edge")
    # A sorting network for the median of nine: sort each column of three, then across columns.
    low, middle, high = _sort_triples(padded[:-2], padded[1:-1], padded[2:])
    lows, middles, highs = (
        _sort_triples(values[:, :-2], values[:, 1:-1], values[:, 2:])
        for values in (low, middle, high)
    )
    median = _sort_triples(lows[2], middles[1], highs[0])[1]
    second_lowest, second_highest = (
        np.minimum(lows[1], middles[0]),
        np.maximum(highs[1], middles[2]),
    )
    is_spike = (depth > second_highest + SPIKE_MM) | (depth < second_lowest - SPIKE_MM)
    max_shift = NOISE_SIGMAS * noise
    return np.where(is_spike, median, np.clip(median, depth - max_shift, depth + max_shift))


def _sort_triples(
    a: DepthArray, b: DepthArray, c: DepthArray
) -> tuple[DepthArray, DepthArray, DepthArray]:
    """Return the elementwise minimum, median and maximum of three arrays."""
    low, high = np.minimum(a, b), np.maximum(a, b)
    return np.minimum(low, c), np.maximum(low, np.minimum(high, c)), np.maximum(high, c)
