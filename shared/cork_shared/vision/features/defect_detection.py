"""Locates the defects of a head and classifies them by type.

The features that were already measured tell which searches can be skipped, so that a sound head
costs at most one more labelling of its dark blobs. Lengths are in 1/LENGTH_SCALE of a patch pixel,
and positions are from the head's center.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from math import isqrt

import numpy as np

from cork_shared.core.fixed_point import ONE
from cork_shared.defect_types import RADIUS_UNITS, Defect, DefectType
from cork_shared.types import PIXEL, Circle
from cork_shared.vision.features.color import segment_stains
from cork_shared.vision.features.defects import (
    CHIP_RAY_COUNT,
    DEFECT_THRESHOLD,
    LENGTH_SCALE,
    MIN_CHIP_RAY_COUNT,
    Blob,
    enhance_hairlines,
    list_blobs,
    list_fine_cracks,
    measure_chip_depths,
)
from cork_shared.vision.features.filters import HEAD_DIAMETER
from cork_shared.vision.features.normalize import NormalizedPatch
from cork_shared.vision.jit.integer_math import COSINES, FULL_TURN, SINE_BITS, SINES

_HEAD_RADIUS = HEAD_DIAMETER * LENGTH_SCALE // 2

# A worm hole is wide and deep: this much of it is nearly black.
_MIN_WORM_HOLE_UM, _MIN_WORM_DEEP_PERCENT = 1600, 35
# It is round: it fills this much of the circle on its longest chord. At the rim it must fill the
# second figure, since the rim cuts channels short.
_MIN_WORM_FILL_PERCENT, _MIN_RIM_WORM_FILL_PERCENT = 47, 58
_RIM_RADIUS = _HEAD_RADIUS * 93 // 100
# The Cork Quality Council's limit for grade A.
_MIN_LARGE_PORE_UM = 2000
# A crack is this many times as long as it is wide.
_MIN_CRACK_ASPECT = 6
# Cork's own channels are parallel. A line is a crack if it runs this far across them, or if it
# spans this much of the head. A line that is finer than channels needs only the last figure.
_MIN_CROSS_CRACK_UM, _MIN_SPLIT_PERCENT, _MIN_FINE_SPLIT_PERCENT = 9000, 90, 83
# A channel's mouth is narrower along the rim than a chip.
_MIN_CHIP_DEPTH_UM, _MIN_CHIP_WIDTH_UM = 1500, 3000
# The diameter of a disk of the stain's area.
_MIN_STAIN_UM = 3000
# In patch pixels. Smaller blobs are specks.
_MIN_BLOB_AREA = 16


def find_defects(
    patch: NormalizedPatch, circle: Circle, diameter_um: int, values: Mapping[str, int]
) -> tuple[Defect, ...]:
    """Return the defects of `patch`, the head at `circle`, which is `diameter_um` across.

    `values` are those of the head's robust features that have been measured, in 1/65536.
    """

    def may_reach(feature: str, size_um: int) -> bool:
        return feature not in values or 1000 * values[feature] >= size_um * ONE

    defects = list(_iter_through_holes(patch, circle, diameter_um))
    if may_reach("largest_chip", _MIN_CHIP_DEPTH_UM):
        _extend_disjoint(defects, _iter_chips(patch, diameter_um))
    blobs = list_blobs(patch.intensity, DEFECT_THRESHOLD, _MIN_BLOB_AREA)
    _extend_disjoint(defects, _iter_dark_defects(blobs, diameter_um))
    if may_reach("fine_crack", _MIN_CROSS_CRACK_UM):
        _extend_disjoint(defects, _iter_fine_cracks(patch, blobs, diameter_um))
    min_stain_percent = 100 * ONE * _MIN_STAIN_UM**2 // diameter_um**2
    if len(patch.channels) == 3 and values.get("relative_stain", 100 * ONE) >= min_stain_percent:
        defects += _iter_stains(patch, diameter_um)
    return tuple(defects)


def measure_worm_hole(patch: NormalizedPatch, circle: Circle, diameter_um: int) -> int:
    """Return `largest_worm_hole` in 1/65536 mm: the size of the largest one that is reported."""
    defects = find_defects(patch, circle, diameter_um, {"fine_crack": 0, "relative_stain": 0})
    sizes_um = (defect.size_um for defect in defects if defect.type == "worm_hole")
    return max(sizes_um, default=0) * ONE // 1000


def _extend_disjoint(defects: list[Defect], candidates: Iterator[Defect]) -> None:
    """Append each of `candidates` whose center is not inside one of `defects` as they were."""
    defects += [
        candidate
        for candidate in candidates
        if not any(_contains_point(defect, candidate.x, candidate.y) for defect in defects)
    ]


def _contains_point(defect: Defect, x: int, y: int) -> bool:
    x, y, squared_length = x - defect.x, y - defect.y, defect.dx**2 + defect.dy**2 + 1
    projection = min(max(x * defect.dx + y * defect.dy, -squared_length), squared_length)
    x -= defect.dx * projection // squared_length
    y -= defect.dy * projection // squared_length
    return x * x + y * y <= defect.radius**2


def _convert_to_um(length: int, diameter_um: int) -> int:
    return length * diameter_um // (2 * _HEAD_RADIUS)


def _create_defect(defect_type: DefectType, size_um: int, *geometry: int) -> Defect:
    return Defect(defect_type, size_um, *(n * RADIUS_UNITS // _HEAD_RADIUS for n in geometry))


def _enclose_blob(defect_type: DefectType, size_um: int, blob: Blob) -> Defect:
    """Return a defect whose outline is the capsule around `blob`."""
    half_axis = max(blob.length - blob.breadth, 0) // 2
    dx, dy = _convert_from_polar(half_axis, blob.angle)
    return _create_defect(defect_type, size_um, blob.x, blob.y, blob.breadth // 2, dx, dy)


def _convert_from_polar(radius: int, angle: int) -> tuple[int, int]:
    angle %= FULL_TURN
    return radius * int(COSINES[angle]) >> SINE_BITS, radius * int(SINES[angle]) >> SINE_BITS


def _iter_through_holes(
    patch: NormalizedPatch, circle: Circle, diameter_um: int
) -> Iterator[Defect]:
    for area_px, center_px in zip(patch.hole_areas, patch.hole_centers, strict=True):
        radius = isqrt(area_px * PIXEL**2 * 113 // 355) * _HEAD_RADIUS // circle.radius
        x, y = (offset * PIXEL * _HEAD_RADIUS // circle.radius for offset in center_px)
        yield _create_defect("through_hole", _convert_to_um(2 * radius, diameter_um), x, y, radius)


def _iter_chips(patch: NormalizedPatch, diameter_um: int) -> Iterator[Defect]:
    depths = measure_chip_depths(enhance_hairlines(patch.intensity, patch.smoothed))
    # Starting at the shallowest ray keeps a chip from being split where the angle wraps.
    ray = int(depths.argmin())
    for is_chip, group in groupby(np.roll(depths, -ray).tolist(), bool):
        run = list(group)
        first_ray, ray, ray_count = ray, ray + len(run), len(run) + MIN_CHIP_RAY_COUNT - 1
        depth, width = max(run), ray_count * _HEAD_RADIUS * 44 // (7 * CHIP_RAY_COUNT)
        depth_um, width_um = (_convert_to_um(n, diameter_um) for n in (depth, width))
        if is_chip and depth_um >= _MIN_CHIP_DEPTH_UM and width_um >= _MIN_CHIP_WIDTH_UM:
            angle = (2 * first_ray + ray_count - 1) * FULL_TURN // (2 * CHIP_RAY_COUNT)
            center = _convert_from_polar(_HEAD_RADIUS - depth // 2, angle)
            axis = _convert_from_polar(max(width - depth, 0) // 2, angle + FULL_TURN // 4)
            yield _create_defect("chip", depth_um, *center, depth // 2, *axis)


def _iter_dark_defects(blobs: Sequence[Blob], diameter_um: int) -> Iterator[Defect]:
    for blob in blobs:
        size_um = _convert_to_um(blob.equivalent_diameter, diameter_um)
        if size_um < _MIN_WORM_HOLE_UM:
            continue
        if _is_worm_hole(blob):
            yield _enclose_blob("worm_hole", size_um, blob)
        elif blob.length >= _MIN_CRACK_ASPECT * blob.width and (
            _is_split(blob.length, _MIN_SPLIT_PERCENT)
            or _crosses_channels(blob, blobs, diameter_um)
        ):
            yield _enclose_blob("crack", _convert_to_um(blob.length, diameter_um), blob)
        elif (width_um := _convert_to_um(blob.width, diameter_um)) > _MIN_LARGE_PORE_UM:
            yield _create_defect("large_pore", width_um, blob.core_x, blob.core_y, blob.width // 2)


def _is_worm_hole(blob: Blob) -> bool:
    is_at_rim = isqrt(blob.x**2 + blob.y**2) + blob.breadth // 2 > _RIM_RADIUS
    min_fill_percent = _MIN_RIM_WORM_FILL_PERCENT if is_at_rim else _MIN_WORM_FILL_PERCENT
    is_round = 100 * blob.equivalent_diameter**2 >= min_fill_percent * blob.length**2
    return is_round and 100 * blob.deep_area >= _MIN_WORM_DEEP_PERCENT * blob.area


def _is_split(length: int, min_percent: int) -> bool:
    return 100 * length >= min_percent * 2 * _HEAD_RADIUS


def _crosses_channels(line: Blob, blobs: Sequence[Blob], diameter_um: int) -> bool:
    """Return whether `line` runs far enough across the direction of the other `blobs`."""
    if _convert_to_um(line.length, diameter_um) < _MIN_CROSS_CRACK_UM:
        return False
    # The sum over doubled angles gives the channels' direction, relative to the line's.
    along = across = 0
    for blob in blobs:
        if blob is not line:
            x, y = _convert_from_polar(blob.length - blob.breadth, 2 * (blob.angle - line.angle))
            along, across = along + x, across + y
    strength = isqrt(along * along + across * across)
    # The sine of an angle is sqrt((1 - cos(2 * angle)) / 2).
    cross_length = isqrt(line.length**2 * (strength - along) // (2 * strength + 1))
    has_channels = 4 * strength >= _HEAD_RADIUS
    return has_channels and _convert_to_um(cross_length, diameter_um) >= _MIN_CROSS_CRACK_UM


def _iter_fine_cracks(
    patch: NormalizedPatch, blobs: Sequence[Blob], diameter_um: int
) -> Iterator[Defect]:
    for length, line in list_fine_cracks(patch.intensity, patch.smoothed):
        if _is_split(length, _MIN_FINE_SPLIT_PERCENT) or _crosses_channels(
            line._replace(length=length), blobs, diameter_um
        ):
            yield _enclose_blob("crack", _convert_to_um(length, diameter_um), line)


def _iter_stains(patch: NormalizedPatch, diameter_um: int) -> Iterator[Defect]:
    for blob in list_blobs(segment_stains(patch.channels, patch.smoothed), 1, _MIN_BLOB_AREA):
        if (size_um := _convert_to_um(blob.equivalent_diameter, diameter_um)) >= _MIN_STAIN_UM:
            yield _enclose_blob("green_stain", size_um, blob)
