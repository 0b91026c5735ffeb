"""Extracts the `robust` or the `published` features of a head."""

from collections.abc import Callable, Iterable, Set

import numpy as np

from cork_shared.core.errors import CorkError
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import HAS_COLOR, PUBLISHED_DEFECT_THRESHOLD, FeatureConfig
from cork_shared.types import PIXEL, Circle, Frame, Head
from cork_shared.vision.detection.detector import find_heads
from cork_shared.vision.features.color import measure_color
from cork_shared.vision.features.defect_detection import find_defects, measure_worm_hole
from cork_shared.vision.features.defects import (
    COUNT_SCALE,
    DEFECT_THRESHOLD,
    LENGTH_SCALE,
    PORE_THRESHOLD,
    compute_equivalent_diameter,
    enhance_hairlines,
    measure_blobs,
    measure_chip_depths,
    measure_fine_crack,
    suppress_grain,
)
from cork_shared.vision.features.filters import (
    FULL_GAIN,
    HALF_FACE_MASK,
    HALF_SIZE,
    HEAD_DIAMETER,
    Patch,
)
from cork_shared.vision.features.holes import find_holes
from cork_shared.vision.features.intensity import (
    measure_darkness,
    measure_porosity,
    measure_texture,
)
from cork_shared.vision.features.normalize import NormalizedPatch, normalize_head
from cork_shared.vision.features.published import Face, compute_published_features, crop_face
from cork_shared.vision.features.smooth_darkness import measure_smooth_darkness
from cork_shared.vision.jit.compiler import jit_kernel
from cork_shared.vision.jit.frames import to_pixel_array

# The row spans of the half-size face, without its empty rows.
_HALF_ROW_STARTS = (HALF_FACE_MASK == 0).sum(axis=1, dtype=np.int64) // 2
_HALF_FACE_TOP = int(np.argmax(_HALF_ROW_STARTS < HALF_SIZE // 2))
_HALF_FACE_SPANS = np.column_stack([_HALF_ROW_STARTS, HALF_SIZE - _HALF_ROW_STARTS])[
    _HALF_FACE_TOP:-_HALF_FACE_TOP
]


def compute_robust_features(
    patch: NormalizedPatch,
    circle: Circle,
    feature_config: FeatureConfig,
    requested_features: Set[str] | None = None,
) -> dict[str, int]:
    """Return the robust features of `patch` by name, in 1/65536 of their units.

    If `requested_features` is given, a group of features is omitted unless it contains one of them.
    """
    values = {HAS_COLOR: ONE * (len(patch.channels) == 3)}
    for names, extract in _EXTRACTORS.items():
        if requested_features is None or not requested_features.isdisjoint(names):
            values.update(zip(names, extract(patch, circle, feature_config), strict=True))
    return values


def _convert_to_mm(length: int, feature_config: FeatureConfig) -> int:
    """Convert `length` from 1/LENGTH_SCALE of a patch pixel to 1/65536 mm."""
    return length * feature_config.diameter_um * ONE // (1000 * HEAD_DIAMETER * LENGTH_SCALE)


def _measure_single_defects(
    patch: NormalizedPatch, circle: Circle, feature_config: FeatureConfig
) -> list[int]:
    defects = enhance_hairlines(patch.intensity, patch.smoothed)
    blobs = measure_blobs(defects, DEFECT_THRESHOLD)
    hole_diameter = compute_equivalent_diameter(
        _convert_to_patch_area(max(patch.hole_areas, default=0) * LENGTH_SCALE**2, circle)
    )
    sizes = blobs.width, blobs.length, int(measure_chip_depths(defects).max()), hole_diameter
    return [_convert_to_mm(size, feature_config) for size in sizes]


def _measure_fine_crack_mm(
    patch: NormalizedPatch, _: Circle, feature_config: FeatureConfig
) -> list[int]:
    return [_convert_to_mm(measure_fine_crack(patch.intensity, patch.smoothed), feature_config)]


def _measure_visible_pores(
    patch: NormalizedPatch, _: Circle, feature_config: FeatureConfig
) -> list[int]:
    blobs = measure_blobs(suppress_grain(patch.intensity, patch.smoothed), PORE_THRESHOLD)
    diameter = compute_equivalent_diameter(blobs.area * LENGTH_SCALE**2)
    sizes = blobs.smooth_width, blobs.length, diameter
    pore_count = blobs.soft_count * ONE // COUNT_SCALE
    return [*(_convert_to_mm(size, feature_config) for size in sizes), pore_count]


def _convert_to_patch_area(area_px: int, circle: Circle) -> int:
    return area_px * (HEAD_DIAMETER * PIXEL) ** 2 // (2 * circle.radius) ** 2


def _measure_standard_features(
    patch: NormalizedPatch, circle: Circle, _: FeatureConfig
) -> Iterable[int]:
    """Return the published features of the half-size patch, with defect-free cork at level 128."""
    hole_area = _convert_to_patch_area(sum(patch.hole_areas), circle) // 4
    face = Face(_convert_to_uint8(patch.downsampled), _HALF_FACE_SPANS)
    return compute_published_features(face, PUBLISHED_DEFECT_THRESHOLD, hole_area).values()


@jit_kernel
def _convert_to_uint8(downsampled: Patch) -> Frame:
    gray = np.empty((HALF_SIZE - 2 * _HALF_FACE_TOP, HALF_SIZE), np.uint8)
    for y in range(len(gray)):
        for x in range(HALF_SIZE):
            gray[y, x] = (downsampled[_HALF_FACE_TOP + y, x] + FULL_GAIN // 2) // (2 * FULL_GAIN)
    return gray


# Each extractor returns the features that its key names, in that order.
_EXTRACTORS: dict[
    tuple[str, ...], Callable[[NormalizedPatch, Circle, FeatureConfig], Iterable[int]]
] = {
    ("darkness", "deep_darkness", "irregular_darkness"): (
        lambda patch, *_: measure_darkness(patch.intensity)
    ),
    ("smooth_darkness", "smooth_irregular_darkness"): (
        lambda patch, *_: measure_smooth_darkness(patch.intensity)
    ),
    ("porosity", "centre_porosity", "rim_porosity", "ragged_holes"): (
        lambda patch, *_: measure_porosity(patch.intensity)
    ),
    ("pore_width", "longest_channel", "largest_patch", "pore_count"): _measure_visible_pores,
    ("largest_pore", "longest_crack", "largest_chip", "largest_hole"): _measure_single_defects,
    ("fine_crack",): _measure_fine_crack_mm,
    ("largest_worm_hole",): (
        lambda patch, circle, config: [measure_worm_hole(patch, circle, config.diameter_um)]
    ),
    ("stain", "relative_stain", "coloured_ink", "black_strokes", "redness", "blueness"): (
        lambda patch, *_: measure_color(patch.channels, patch.intensity, patch.smoothed)
    ),
    ("blankness", "concentricity"): lambda patch, *_: measure_texture(patch.downsampled),
    (
        "standard_defect_area",
        "standard_contrast",
        "standard_entropy",
        "standard_largest_defect",
        "hole_area",
    ): _measure_standard_features,
}


_PHOTO_FEATURE_SETS = ("published", "robust")


class UnknownFeatureSetError(CorkError, ValueError):
    """A name is not that of a feature set for photos."""


def measure(frame: Frame, features: str = "published") -> list[Head]:
    """Return the measured heads in `frame` from left to right, without checking image quality.

    `frame` is a grayscale or RGB `uint8` array, and `features` is "published" or "robust".
    """
    _require_feature_set(features)
    pixels, feature_config = to_pixel_array(frame), FeatureConfig(features)
    return [measure_head(pixels, circle, feature_config) for circle in find_heads(pixels)]


def measure_head(
    frame: Frame, circle: Circle, recipe: FeatureConfig, requested_features: Set[str] | None = None
) -> Head:
    """Return the head at `circle` (in 1/256 px), with the features that `recipe` selects.

    If `requested_features` is given, other features may be omitted, which is faster.
    """
    _require_feature_set(recipe.feature_set)
    pixels = to_pixel_array(frame)
    if recipe.feature_set == "robust":
        patch = normalize_head(pixels, circle)
        values = compute_robust_features(patch, circle, recipe, requested_features)
        return Head(circle, values, defects=find_defects(patch, circle, recipe.diameter_um, values))
    hole_area_px = sum(find_holes(pixels, circle).areas)
    return Head(
        circle,
        compute_published_features(
            crop_face(pixels, circle), recipe.defect_threshold, hole_area_px
        ),
    )


def _require_feature_set(feature_set: str) -> None:
    if feature_set not in _PHOTO_FEATURE_SETS:
        raise UnknownFeatureSetError(
            f"photos have no feature set {feature_set!r}; choose {' or '.join(_PHOTO_FEATURE_SETS)}"
        )
