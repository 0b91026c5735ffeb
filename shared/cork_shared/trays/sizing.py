"""Measures the diameter and the ovality of a tray's corks, and flags those of another size.

The distance between neighboring heads is the pitch, apart from each cork's play in its hole. Tilt
and lens distortion change the scale slowly across a photo, so a quadratic surface is fitted to
those distances. The heads all lie in one plane, unlike the holes, so their height does not matter.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt
from typing import NamedTuple

import numpy as np

from cork_shared.camera_normalization.numerics import compute_median, solve_least_squares
from cork_shared.core.fixed_point import ONE
from cork_shared.core.message import Message
from cork_shared.core.model import Model
from cork_shared.feature_registry import ROBUST
from cork_shared.scene import PieceResult
from cork_shared.types import Head, HeadRoi
from cork_shared.vision.detection.ellipse import fit_outline
from cork_shared.vision.detection.geometry import find_nearest
from cork_shared.vision.detection.rectify import get_rim_ellipse
from cork_shared.vision.jit.frames import to_pixel_array
from cork_shared.vision.jit.integer_math import IntArray

# In thousandths of the nominal diameter. The trade's sizes are 1 mm apart, which is 42 of these on
# a stopper. Without a pitch, a cork is compared with its neighbors, which is less precise.
_TOLERANCE, _RELATIVE_TOLERANCE = 36, 60
# A head has up to six neighbors at the pitch, in staggered rows.
_NEIGHBOR_COUNT, _MIN_DISTANCE_COUNT = 6, 6
# In percent of the shortest common distance: a neighbor at the pitch is nearer than this.
_MAX_DISTANCE_PERCENT = 120
# In percent of what the nominal diameter predicts. Diagonal neighbors are 141% apart.
_MAX_PITCH_PERCENT = 133
# Corks stand in no grid if the median distance differs from the surface by more than this.
_MAX_RESIDUAL_PERCENT = 3
# A surface's coordinates run from minus to plus this across the corks, or this many diameters.
_UNIT, _MIN_SPAN_DIAMETERS = 1 << 10, 10
# The weights that pull a surface's slopes and curvatures to zero, where a sample has `_UNIT`. They
# keep it from swinging far from its samples.
_RIDGE = np.diag([0, 3, 3, 6, 6, 6]) * _UNIT // 8
_PITCH_TAG = "pitch"
_MM_FEATURES = frozenset(feature.name for feature in ROBUST.features if feature.unit == "mm")


class HeadSize(NamedTuple):
    diameter_um: int
    # None without a pitch, in which case `diameter_um` is relative to the neighbors'.
    ovality_um: int | None


def store_pitch(model: Model, pitch_um: int) -> None:
    """Make `pitch_um` the default for the trays that `model` grades."""
    model.extensions[_PITCH_TAG] = pitch_um.to_bytes(3, "little")


def read_pitch(model: Model) -> int | None:
    """Return the pitch in µm that `store_pitch` gave `model`, or None."""
    return int.from_bytes(model.extensions.get(_PITCH_TAG, b"")[:3], "little") or None


def measure_tray_sizes(
    pieces: Sequence[PieceResult], nominal_um: int, pitch_um: int | None
) -> list[PieceResult]:
    """Return `pieces`, the corks that both photos of a tray show, with their sizes.

    Sizes stay None unless the corks stand in a grid of `pitch_um`. A measured cork that is not
    `nominal_um` across gets a reason to abstain, and its lengths in its own scale.
    """
    sides = [
        _measure_side(rois, nominal_um, pitch_um)
        for rois in zip(*(piece.rois for piece in pieces), strict=True)
    ]
    return [
        _apply_sizes(piece, sizes, nominal_um) for piece, *sizes in zip(pieces, *sides, strict=True)
    ]


def _apply_sizes(piece: PieceResult, sizes: Sequence[HeadSize], nominal_um: int) -> PieceResult:
    diameter_um = sum(size.diameter_um for size in sizes) // len(sizes)
    ovalities_um = [size.ovality_um for size in sizes if size.ovality_um is not None]
    tolerance = _RELATIVE_TOLERANCE
    if len(ovalities_um) == len(sizes):
        piece = replace(piece, diameter_um=diameter_um, ovality_um=max(ovalities_um))
        tolerance = _TOLERANCE
    if 1000 * abs(diameter_um - nominal_um) <= tolerance * nominal_um:
        return piece
    reason = Message(
        "the cork is about {measured} mm across, and the product is {nominal} mm; take it out",
        id="piece.wrong_size",
        measured=f"{diameter_um / 1000:.1f}",
        nominal=f"{nominal_um / 1000:g}",
    )
    heads = (_rescale_head(head, diameter_um, nominal_um) for head in piece.heads)
    return replace(piece, heads=tuple(replace(head, abstain_reason=reason) for head in heads))


def _rescale_head(head: Head, diameter_um: int, nominal_um: int) -> Head:
    """Return `head`, which was measured as if `nominal_um` across, with its true lengths."""
    lengths = {
        name: head.values[name] * diameter_um // nominal_um
        for name in _MM_FEATURES & head.values.keys()
    }
    defects = head.defects and tuple(
        defect._replace(size_um=defect.size_um * diameter_um // nominal_um)
        for defect in head.defects
    )
    return replace(head, values=head.values | lengths, defects=defects)


def _measure_side(rois: Sequence[HeadRoi], nominal_um: int, pitch_um: int | None) -> list[HeadSize]:
    rims = [get_rim_ellipse(roi.circle) for roi in rois]
    if pitch_um:
        pixels = to_pixel_array(rois[0].frame)
        rims = [fit_outline(pixels, rim) for rim in rims]
    table = np.array(rims)
    centers, diameters, extent = table[:, :2], 2 * table[:, 2], np.ptp(table[:, :2], axis=0)
    # A few corks that stand close get the coordinates that they would have in a full tray.
    span = max(int(extent.max()), _MIN_SPAN_DIAMETERS * compute_median(diameters))
    points = (2 * centers - 2 * centers.min(axis=0) - extent) * _UNIT // span
    expected_pitch = compute_median(diameters) * (pitch_um or 0) // nominal_um
    if not pitch_um or (pitches := _fit_pitch(centers, points, expected_pitch)) is None:
        sizes_um = diameters * nominal_um // _fit_surface(points, diameters, points)
        return [HeadSize(size_um, None) for size_um in sizes_um.tolist()]
    # Perspective makes neighbors oval alike, so a cork's own shape is what it adds to theirs.
    p, q = (values - _fit_surface(points, values, points) for values in table[:, 3:].T)
    ovalities = 4 * np.array([isqrt(square) for square in (p * p + q * q).tolist()])
    lengths_um = np.array([diameters, ovalities]) * pitch_um // pitches
    return [HeadSize(*lengths) for lengths in lengths_um.T.tolist()]


def _fit_pitch(centers: IntArray, points: IntArray, expected_pitch: int) -> IntArray | None:
    """Return the pitch in 1/256 px at each of `centers`, or None if they stand in no grid."""
    if len(centers) < 2:
        return None
    neighbors = find_nearest(centers, _NEIGHBOR_COUNT + 1)[:, 1:]
    squares = ((centers[neighbors] - centers[:, None]) ** 2).sum(axis=2)
    base_pitch = isqrt(int(np.sort(squares[:, 0])[len(centers) // 4]))
    is_adjacent = squares < (base_pitch * _MAX_DISTANCE_PERCENT // 100) ** 2
    first, columns = np.nonzero(is_adjacent & (neighbors > np.arange(len(centers))[:, None]))
    if len(first) < _MIN_DISTANCE_COUNT or 100 * base_pitch > _MAX_PITCH_PERCENT * expected_pitch:
        return None
    distances = np.array([isqrt(square) for square in squares[first, columns].tolist()])
    midpoints = (points[first] + points[neighbors[first, columns]]) // 2
    fitted = _fit_surface(midpoints, distances, np.vstack([midpoints, points]))
    residual = compute_median(abs(distances - fitted[: len(first)]))
    return fitted[len(first) :] if 100 * residual <= _MAX_RESIDUAL_PERCENT * base_pitch else None


def _fit_surface(points: IntArray, values: IntArray, queries: IntArray) -> IntArray:
    """Return at `queries` the quadratic surface that fits `values` at `points`, less outliers."""
    median, rows = compute_median(values), _expand_quadratic(points)
    residuals = offsets = values - median
    for _ in range(2):
        is_inlier = abs(residuals) <= 5 * compute_median(abs(residuals))
        targets = np.append(offsets[is_inlier] * _UNIT, np.zeros(len(_RIDGE), np.int64))
        coefficients = solve_least_squares(np.vstack([rows[is_inlier], _RIDGE]), targets, ONE)
        residuals = offsets - rows @ coefficients // (_UNIT * ONE)
    return np.asarray(median + _expand_quadratic(queries) @ coefficients // (_UNIT * ONE))


def _expand_quadratic(points: IntArray) -> IntArray:
    x, y = points.T
    one = np.full(len(points), _UNIT)
    return np.column_stack([one, x, y, x * x // _UNIT, x * y // _UNIT, y * y // _UNIT])
