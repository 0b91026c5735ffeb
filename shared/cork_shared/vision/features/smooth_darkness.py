"""Darkness features that depend little on a camera's sharpness or on uneven light."""

import numpy as np

from cork_shared.vision.features.filters import (
    FACE_MASK,
    FULL_WEIGHT,
    PATCH_SIZE,
    Patch,
    allocate_patch,
    clamp_int32,
    flatten_patch,
    mul_int32,
    smooth_patch,
    to_int32,
)
from cork_shared.vision.features.intensity import measure_darkness
from cork_shared.vision.features.normalize import CORK_LEVEL
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.integer_math import IntArray

# The local level of defect-free cork is estimated on a grid of square blocks of this side.
_BLOCK_SIZE = 8
_GRID_SIZE = PATCH_SIZE // _BLOCK_SIZE
# The binomial weights between blocks have a standard deviation of two blocks, or 3 mm on a stopper.
_BINOMIAL = (12870, 11440, 8008, 4368, 1820, 560, 120, 16, 1)
_GRID_WEIGHTS = np.array(
    [
        [
            _BINOMIAL[abs(i - j)] >> 4 if abs(i - j) < len(_BINOMIAL) else 0
            for j in range(_GRID_SIZE)
        ]
        for i in range(_GRID_SIZE)
    ]
)
# A pixel counts as defect-free with a weight that rises from 70% to 90% of `CORK_LEVEL`.
_CORK_START, _CORK_RAMP = CORK_LEVEL * 7 // 10, CORK_LEVEL // 5
# Inside a large defect, the level tends to `CORK_LEVEL` with 2% of the full weight.
_PRIOR_WEIGHT = (
    _CORK_RAMP * FULL_WEIGHT * _BLOCK_SIZE**2 * int(_GRID_WEIGHTS[_GRID_SIZE // 2].sum()) ** 2 // 50
)
_GAIN_BITS = 12
_MAX_INTENSITY = 2 * CORK_LEVEL - 1
# Linear light is nearly the square of the intensity. The squares fill 15 bits.
_SQUARE_BITS = 3
_INTENSITY_BY_LIGHT = np.searchsorted(
    np.arange(_MAX_INTENSITY + 1) * np.arange(1, _MAX_INTENSITY + 2),
    np.arange((_MAX_INTENSITY**2 >> _SQUARE_BITS) + 1) << _SQUARE_BITS,
).astype(np.int16)


def measure_smooth_darkness(intensity: Patch) -> tuple[int, int]:
    """Return `smooth_darkness` and `smooth_irregular_darkness`, in 1/65536 of a percent.

    `intensity` is divided by the local level of defect-free cork, and blurred in linear light by a
    sigma of 0.7 patch pixels. A lens's blur adds to that one in variance, so it changes little.
    """
    darkness, _, irregular_darkness = measure_darkness(_flatten_and_blur(intensity))
    return darkness, irregular_darkness


@jit_kernel
def _flatten_and_blur(intensity: Patch) -> Patch:
    gain_rows = _compute_gain_rows(intensity)
    light, _ = allocate_patch()
    for y in range(PATCH_SIZE):
        block, weight = _locate_block(y)
        upper, lower, levels, row = gain_rows[block], gain_rows[block + 1], intensity[y], light[y]
        for x in range(PATCH_SIZE):
            gain = mul_int32(upper[x], 2 * _BLOCK_SIZE - weight) + mul_int32(lower[x], weight)
            scaled = to_int32(mul_int32(levels[x], gain) + (1 << _GAIN_BITS + 3)) >> _GAIN_BITS + 4
            level = clamp_int32(scaled, _MAX_INTENSITY) if FACE_MASK[y, x] else to_int32(CORK_LEVEL)
            row[x] = mul_int32(level, level) >> _SQUARE_BITS
    blurred = smooth_patch(light)
    pixels = flatten_patch(blurred)
    for index in range(PATCH_SIZE * PATCH_SIZE):
        pixels[index] = _INTENSITY_BY_LIGHT[np.uint16(pixels[index])]
    return blurred


@jit_inline
def _locate_block(pixel: int) -> tuple[int, int]:
    """Return the block whose center precedes `pixel`, and the next one's weight in sixteenths."""
    position = min(max(2 * pixel + 1 - _BLOCK_SIZE, 0), 2 * _BLOCK_SIZE * (_GRID_SIZE - 1) - 1)
    return position // (2 * _BLOCK_SIZE), position % (2 * _BLOCK_SIZE)


@jit_inline
def _compute_gain_rows(intensity: Patch) -> Patch:
    """Return the gain that flattens `intensity`, for each row of blocks and column of pixels."""
    weights, sums = (
        np.zeros((_GRID_SIZE, _GRID_SIZE), np.int64),
        np.zeros((_GRID_SIZE, _GRID_SIZE), np.int64),
    )
    for block in range(_GRID_SIZE):
        column_weights, column_sums = np.zeros(PATCH_SIZE, np.int32), np.zeros(PATCH_SIZE, np.int32)
        for y in range(block * _BLOCK_SIZE, (block + 1) * _BLOCK_SIZE):
            levels, face = intensity[y], FACE_MASK[y]
            for x in range(PATCH_SIZE):
                weight = mul_int32(clamp_int32(levels[x] - _CORK_START, _CORK_RAMP), face[x])
                column_weights[x] += weight
                column_sums[x] += mul_int32(weight, levels[x])
        for x in range(PATCH_SIZE):
            weights[block, x // _BLOCK_SIZE] += column_weights[x]
            sums[block, x // _BLOCK_SIZE] += column_sums[x]
    weights = _smooth_and_transpose(_smooth_and_transpose(weights))
    sums = _smooth_and_transpose(_smooth_and_transpose(sums))
    gain_rows, gains = np.empty((_GRID_SIZE, PATCH_SIZE), np.int16), np.empty(_GRID_SIZE, np.int64)
    for block in range(_GRID_SIZE):
        for column in range(_GRID_SIZE):
            level_sum = (sums[block, column] + CORK_LEVEL * _PRIOR_WEIGHT) >> _GAIN_BITS
            gains[column] = (weights[block, column] + _PRIOR_WEIGHT) * CORK_LEVEL // level_sum
        for x in range(PATCH_SIZE):
            column, weight = _locate_block(x)
            gain = gains[column] * (2 * _BLOCK_SIZE - weight) + gains[column + 1] * weight
            gain_rows[block, x] = (gain + _BLOCK_SIZE) // (2 * _BLOCK_SIZE)
    return gain_rows


@jit_inline
def _smooth_and_transpose(grid: IntArray) -> IntArray:
    out = np.empty((_GRID_SIZE, _GRID_SIZE), np.int64)
    for row in range(_GRID_SIZE):
        for column in range(_GRID_SIZE):
            total = 0
            for index in range(_GRID_SIZE):
                total += grid[row, index] * _GRID_WEIGHTS[column, index]
            out[column, row] = total
    return out
