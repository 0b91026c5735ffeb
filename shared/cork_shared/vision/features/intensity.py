"""Whole-face features of the relative intensity: darkness, porosity and texture."""

from math import isqrt

import numpy as np

from cork_shared.core.fixed_point import ONE
from cork_shared.vision.features.defects import PORE_THRESHOLD
from cork_shared.vision.features.filters import (
    FACE_MASK,
    FACE_WEIGHT,
    FULL_WEIGHT,
    HALF_FACE_MASK,
    HALF_FACE_WEIGHT,
    HALF_OFFSETS,
    HALF_SIZE,
    PATCH_SIZE,
    SCHARR_GAIN,
    WEIGHT_BITS,
    Patch,
    allocate_patch,
    clamp_int32,
    compute_edge_energies,
    downsample_patch,
    flatten_patch,
    make_disk_mask,
    mul_int32,
    smooth_patch,
    to_int32,
)
from cork_shared.vision.features.normalize import CORK_LEVEL
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.integer_math import IntArray

# The squared darkness of a black pixel.
_BLACK_SQUARED = 1 << 14
# Each half-size pixel stands for four.
_BLACK_EDGE_ENERGY = (SCHARR_GAIN * _BLACK_SQUARED) ** 2 // 4
# With this many bits dropped, the sum over a block of this many pixels fits int32.
_DEEP_BITS, _BLOCK_LENGTH = 5, 128
# Sharp parallel lines give aligned edges of up to about half their darkness.
_DARKNESS_PER_EDGE = 2
_FACE_AREA = FACE_WEIGHT // FULL_WEIGHT
_UNIFORM_WEIGHTS = np.pad(np.full((HALF_SIZE - 2, HALF_SIZE - 2), FULL_WEIGHT, np.int16), 1)


def measure_darkness(intensity: Patch) -> tuple[int, int, int]:
    """Return `darkness`, `deep_darkness` and `irregular_darkness`, in 1/65536 of a percent.

    They involve no threshold.
    """
    square_sum, fourth_power_sum, squares = _sum_darkness_powers(intensity)
    major_energy, minor_energy = compute_edge_energies(squares, _UNIFORM_WEIGHTS)
    darkness = _compute_root_percent(
        square_sum * _BLACK_SQUARED // _FACE_AREA, _BLACK_SQUARED * _BLACK_SQUARED
    )
    channel_darkness = _DARKNESS_PER_EDGE * _compute_root_percent(
        (major_energy - minor_energy) // _FACE_AREA, _BLACK_EDGE_ENERGY
    )
    return (
        darkness,
        _compute_root_percent(fourth_power_sum // _FACE_AREA, _BLACK_SQUARED * _BLACK_SQUARED),
        max(darkness - channel_darkness, 0),
    )


def _compute_root_percent(numerator: int, denominator: int) -> int:
    """Return 100 * sqrt(`numerator` / `denominator`) in 1/65536.

    The shifts keep 12 fraction bits.
    """
    return 100 * ONE * isqrt(numerator << 24) // isqrt(denominator << 24)


@jit_kernel
def _sum_darkness_powers(intensity: Patch) -> tuple[int, int, Patch]:
    """Return the sums of squared and fourth-power darkness, and the squares at half size."""
    levels, face = flatten_patch(intensity), flatten_patch(FACE_MASK)
    patch, squares = allocate_patch()
    square_sum, fourth_power_sum = to_int32(0), 0
    for block in range(PATCH_SIZE * PATCH_SIZE // _BLOCK_LENGTH):
        block_sum = to_int32(0)
        for index in range(block * _BLOCK_LENGTH, (block + 1) * _BLOCK_LENGTH):
            darkness = clamp_int32(CORK_LEVEL - levels[index], CORK_LEVEL)
            square = mul_int32(darkness, darkness) >> 2
            squares[index] = weighted = mul_int32(square, face[index]) >> WEIGHT_BITS
            square_sum = to_int32(square_sum + weighted)
            block_sum = to_int32(block_sum + (mul_int32(weighted, square) >> _DEEP_BITS))
        fourth_power_sum += block_sum
    return square_sum, fourth_power_sum << _DEEP_BITS, smooth_patch(downsample_patch(patch, 1))


# A pixel goes from cork to pore over a ramp of a quarter of `CORK_LEVEL`, so that slight blur or
# another tone curve has little effect.
_PORE_RAMP = CORK_LEVEL // 4
_PORE_START, _DEEP_PORE_START = PORE_THRESHOLD + _PORE_RAMP // 2, CORK_LEVEL * 48 // 100
# The masks of the whole face, its center, and the ring near its rim.
_ZONE_MASKS = np.array(
    [
        FACE_MASK,
        make_disk_mask(PATCH_SIZE, 500, 600),
        FACE_MASK - make_disk_mask(PATCH_SIZE, 730, 810),
    ]
).reshape(3, -1)
_ZONE_WEIGHTS = (_PORE_RAMP * _ZONE_MASKS.sum(axis=1, dtype=np.int64)).tolist()
# The rim truncates channels, and their ends there must not count as holes.
_INNER_MASK = make_disk_mask(HALF_SIZE, 800, 950)
# This gain keeps precision through the three smoothing passes.
_DEEP_GAIN = 256
# Even a straight channel has this fraction of its edges across it, since its width varies.
_CHANNEL_CROSS_EDGE_PERCENT = 15


def measure_porosity(intensity: Patch) -> tuple[int, int, int, int]:
    """Return `porosity`, `centre_porosity`, `rim_porosity` and `ragged_holes`.

    All are in 1/65536 of a percent.
    """
    totals, deep_pores = _sum_pore_weights(intensity, _ZONE_MASKS)
    face, center, rim = (
        100 * ONE * total // weight for total, weight in zip(totals, _ZONE_WEIGHTS, strict=True)
    )
    return face, center, rim, _measure_raggedness(deep_pores)


@jit_kernel
def _sum_pore_weights(intensity: Patch, zones: Patch) -> tuple[tuple[int, int, int], Patch]:
    """Return the pore weight in each of `zones`, and a smoothed half-size patch of deep pores."""
    levels = flatten_patch(intensity)
    patch, deep_pores = allocate_patch()
    face = center = rim = to_int32(0)
    for index in range(PATCH_SIZE * PATCH_SIZE):
        pore = clamp_int32(_PORE_START - levels[index], _PORE_RAMP)
        face = to_int32(face + mul_int32(pore, zones[0, index]))
        center = to_int32(center + mul_int32(pore, zones[1, index]))
        rim = to_int32(rim + mul_int32(pore, zones[2, index]))
        deep_pores[index] = clamp_int32(_DEEP_PORE_START - levels[index], _PORE_RAMP)
    downsampled = downsample_patch(patch, _DEEP_GAIN)
    return (face, center, rim), smooth_patch(smooth_patch(smooth_patch(downsampled)))


def _measure_raggedness(deep_pores: Patch) -> int:
    """Return the edge strength across the dominant orientation.

    A round hole has as much as along it.
    """
    major_energy, minor_energy = compute_edge_energies(deep_pores, _INNER_MASK)
    cross_strength = 100 * isqrt(minor_energy) - _CHANNEL_CROSS_EDGE_PERCENT * isqrt(major_energy)
    return max(cross_strength, 0) * ONE // (_PORE_RAMP * _DEEP_GAIN * SCHARR_GAIN * HALF_SIZE // 8)


# Grain of about 0.4% of `CORK_LEVEL`. Smoothed sensor noise is well below it.
_MIN_GRAIN_CONTRAST = 32
_SQUARED_OFFSETS = HALF_OFFSETS**2
_RING_INDICES = np.searchsorted(
    _SQUARED_OFFSETS[HALF_SIZE // 2 :], np.add.outer(_SQUARED_OFFSETS, _SQUARED_OFFSETS)
).astype(np.uint8)
_RING_WEIGHTS = np.array(
    [HALF_FACE_MASK[ring == _RING_INDICES].sum() for ring in range(HALF_SIZE)], np.int64
)


@jit_kernel
def measure_texture(downsampled: Patch) -> tuple[int, int]:
    """Return `blankness` and `concentricity`, in 1/65536 of a percent.

    Unlike a molded or struck object, cork has grain everywhere and no center.
    """
    # Grain is faint, so all but one of the bits that downsampling added are kept.
    scaled = np.empty((HALF_SIZE, HALF_SIZE), np.int16)
    for y in range(HALF_SIZE):
        for x in range(HALF_SIZE):
            scaled[y, x] = (downsampled[y, x] + 1) >> 1
    fine = smooth_patch(scaled)
    coarse = smooth_patch(smooth_patch(fine))
    blank_sum = total = squared_sum = 0
    for y in range(HALF_SIZE):
        row_blank_sum = row_sum = to_int32(0)
        for x in range(HALF_SIZE):
            weight, level = HALF_FACE_MASK[y, x], fine[y, x]
            blankness = clamp_int32(
                _MIN_GRAIN_CONTRAST - abs(to_int32(level - coarse[y, x])), _MIN_GRAIN_CONTRAST
            )
            row_blank_sum = to_int32(row_blank_sum + mul_int32(weight, blankness))
            row_sum = to_int32(row_sum + mul_int32(weight, level))
            squared_sum += mul_int32(weight, level) * level
        blank_sum, total = blank_sum + row_blank_sum, total + row_sum
    # Concentricity is the fraction of the face's variance that the ring means explain.
    mean_energy = total * total // HALF_FACE_WEIGHT
    ring_energy, ring_totals = -mean_energy, _sum_by_ring(fine)
    for ring in range(HALF_SIZE):
        ring_energy += ring_totals[ring] * ring_totals[ring] // _RING_WEIGHTS[ring]
    return (
        100 * ONE * blank_sum // (HALF_FACE_WEIGHT * _MIN_GRAIN_CONTRAST),
        100 * ONE * (max(ring_energy, 0) >> 8) // ((squared_sum - mean_energy) >> 8),
    )


@jit_inline
def _sum_by_ring(patch: Patch) -> IntArray:
    """Return the weighted sum of `patch` in each ring. The four quadrants share their weights."""
    totals = np.zeros(HALF_SIZE, np.int64)
    for y in range(HALF_SIZE // 2):
        upper, lower = patch[y], patch[HALF_SIZE - 1 - y]
        for x in range(HALF_SIZE // 2):
            mirrored = HALF_SIZE - 1 - x
            quadrant_sum = upper[x] + upper[mirrored] + lower[x] + lower[mirrored]
            totals[_RING_INDICES[y, x]] += HALF_FACE_MASK[y, x] * quadrant_sum
    return totals
