"""The 3D paper's features of a relief, in fixed point, and its false-color rendering."""

from math import isqrt

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from cork_host.scan3d.relief import Relief
from cork_shared.core.fixed_point import ONE, divide_rounded
from cork_shared.core.inputs import FeatureConfig
from cork_shared.feature_registry import (
    CELL_UM,
    DARK_GRAY,
    GUARD_CELL_COUNT,
    GUARD_SLICE_UM,
    INTENSITY_FEATURES,
    LEVEL_BOUNDS_UM,
    MIN_PIT_DEPTH_UM,
    ROBUST,
    SCAN,
    VERY_DARK_GRAY,
)
from cork_shared.types import PIXEL, Frame, Head


def measure_relief(relief: Relief, recipe: FeatureConfig) -> Head:
    """Return the head of `relief` with its depth features, scaled by `ONE`.

    The feature set "scan" adds the features of the intensity image.
    """
    values = extract_depth_features(relief)
    if recipe.feature_set == SCAN.name:
        values |= _extract_intensity_features(relief)
    return Head(relief.circle, values)


def _extract_intensity_features(relief: Relief) -> dict[str, int]:
    from cork_shared import vision  # The kernels take half a second to load.

    values = vision.measure_head(
        relief.gray, relief.circle, FeatureConfig(ROBUST.name, _compute_diameter_um(relief))
    ).values
    selected_values = {feature.name: values[feature.name] for feature in INTENSITY_FEATURES}
    return selected_values | {"has_intensity": ONE * relief.has_intensity}


def _compute_diameter_um(relief: Relief) -> int:
    """Return the measured diameter. Unlike a photo, a scan has a known scale."""
    return divide_rounded(2 * relief.circle.radius * CELL_UM, PIXEL)


def quantize_depth(depth_um: NDArray[np.int32]) -> NDArray[np.intp]:
    """Return the paper's depth level, from 0 to 6, of each element of `depth_um`."""
    return np.searchsorted(LEVEL_BOUNDS_UM, depth_um, side="right")


def extract_depth_features(relief: Relief) -> dict[str, int]:
    """Return the depth features of `relief` by name, scaled by `ONE`."""
    depth_um, gray = relief.depth_um[relief.face], relief.gray[relief.face]
    cell_count = len(depth_um)

    def to_percent(count: int | np.integer) -> int:
        return divide_rounded(100 * ONE * int(count), cell_count)

    level_counts = np.bincount(
        quantize_depth(depth_um), minlength=len(LEVEL_BOUNDS_UM) + 1
    ).tolist()
    weighted_sum = sum(level * count for level, count in enumerate(level_counts))
    is_deep, defect_depths = depth_um >= MIN_PIT_DEPTH_UM, get_defect_depths(relief)
    sum_of_squares = int(np.square(depth_um, dtype=np.int64).sum())
    return {
        "dark_deep_area": to_percent(np.count_nonzero(is_deep & (gray < DARK_GRAY))),
        "max_depth": _to_fixed_mm(max(int(depth_um.max()), 0)),
        "max_depth_broad": compute_broad_depth(defect_depths, GUARD_CELL_COUNT),
        "max_depth_narrow": compute_narrow_depth(defect_depths, GUARD_CELL_COUNT),
        "weighted_depth": divide_rounded(ONE * weighted_sum, cell_count),
        **{f"depth_level_{level}": to_percent(count) for level, count in enumerate(level_counts)},
        "rms_roughness": divide_rounded(isqrt(sum_of_squares * ONE * ONE // cell_count), 1000),
        "shadow_area": to_percent(np.count_nonzero(relief.shadow)),
        "hole_area": to_percent(np.count_nonzero(relief.hole)),
        "largest_hole": _to_fixed_mm(_compute_max_diameter_um(relief.hole)),
        "warp": _to_fixed_mm(relief.form.warp_um),
        "raised_height": _to_fixed_mm(relief.form.raised_um),
        "face_diameter": _to_fixed_mm(_compute_diameter_um(relief)),
    }


def get_defect_depths(relief: Relief) -> NDArray[np.int32]:
    """Return the depths in µm of the cells that are deep and very dark, in ascending order."""
    is_defect = relief.face & (relief.depth_um >= MIN_PIT_DEPTH_UM) & (relief.gray < VERY_DARK_GRAY)
    return np.sort(relief.depth_um[is_defect])


def compute_broad_depth(depth_um: NDArray[np.int32], min_cell_count: int) -> int:
    """Return the greatest depth that `min_cell_count` cells reach, in mm scaled by `ONE`.

    This is the paper's first guard. `depth_um` must be in ascending order.
    """
    return _to_fixed_mm(int(depth_um[-min_cell_count]) if len(depth_um) >= min_cell_count else 0)


def compute_narrow_depth(depth_um: NDArray[np.int32], max_cell_count: int) -> int:
    """Return the greatest depth that at most `max_cell_count` cells share, in mm scaled by `ONE`.

    This is the paper's second guard: a depth that very many cells share is a slanted side.
    """
    slices = depth_um // GUARD_SLICE_UM
    return _to_fixed_mm(int(depth_um[np.bincount(slices)[slices] <= max_cell_count].max(initial=0)))


def _compute_max_diameter_um(mask: NDArray[np.bool_]) -> int:
    """Return the equivalent diameter of the largest component of `mask`; 355/113 is pi."""
    area_cells = int(np.bincount(ndimage.label(mask)[0][mask]).max(initial=0))
    return isqrt(4 * area_cells * CELL_UM**2 * 113 // 355)


def _to_fixed_mm(length_um: int) -> int:
    return divide_rounded(length_um * ONE, 1000)


# Levels 1 to 6, from yellow through red to violet. They also darken, for color-blind readers.
LEVEL_RGB = np.array(
    [(255, 236, 90), (253, 180, 47), (240, 115, 50), (210, 50, 70), (160, 25, 130), (85, 10, 160)],
    np.uint8,
)
SHADOW_RGB = (40, 200, 240)
CROP_RADIUS_FACTOR = 1.06


def draw_relief(relief: Relief, size_px: int) -> Frame:
    """Return a (size_px, size_px, 3) image: intensity in gray, pits colored by depth level."""
    image = np.repeat(relief.gray[..., None], 3, axis=2)
    levels = quantize_depth(relief.depth_um) * relief.face
    image[levels > 0] = LEVEL_RGB[levels[levels > 0] - 1]
    image[relief.shadow] = SHADOW_RGB
    x, y, radius = (length / PIXEL for length in relief.circle)
    half_size = CROP_RADIUS_FACTOR * radius
    left, top, right, bottom = (
        round(coordinate)
        for coordinate in (x - half_size, y - half_size, x + half_size, y + half_size)
    )
    crop = Image.fromarray(image).crop((left, top, right + 1, bottom + 1))
    return np.array(crop.resize((size_px, size_px), Image.Resampling.BICUBIC))
