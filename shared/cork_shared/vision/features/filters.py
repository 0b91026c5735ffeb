"""The geometry of the normalized patch, its masks, and the integer filters that work on it."""

from collections.abc import Callable
from math import isqrt
from typing import cast

import numpy as np
from numpy.typing import NDArray

from cork_shared.vision.jit.compiler import jit_inline, jit_kernel

# A head's image, with a side of `PATCH_SIZE` or `HALF_SIZE`. It may have a leading channel axis.
Patch = NDArray[np.int16]

# In patch pixels. On a 24 mm stopper, one patch pixel is 0.19 mm.
HEAD_DIAMETER = 128
# Zero padding on each side, so that no filter is truncated and no loop tests for the border.
MARGIN = 8
PATCH_SIZE = HEAD_DIAMETER + 2 * MARGIN
HALF_SIZE = PATCH_SIZE // 2
# Mask weights range from 0 to `FULL_WEIGHT`.
WEIGHT_BITS = 5
FULL_WEIGHT = 1 << WEIGHT_BITS
_LOW_MASK = 0xFFFF


def make_disk_mask(size: int, inner_permille: int, outer_permille: int) -> Patch:
    """Return (`size`, `size`) weights that fall from `FULL_WEIGHT` to 0 between two radii.

    The radii are in thousandths of the head's. A hard edge would not be rotation invariant.
    """
    offsets = (2 * np.arange(size, dtype=np.int64) + 1 - size) * (PATCH_SIZE // size)
    radii_squared = np.add.outer(offsets**2, offsets**2) * 1000**2 // HEAD_DIAMETER**2
    inner, outer = inner_permille**2, outer_permille**2
    weights = (outer - radii_squared) * FULL_WEIGHT // (outer - inner)
    return np.array(weights.clip(0, FULL_WEIGHT), np.int16)


# The face ends short of the rim, where the background blends in.
FACE_MASK = make_disk_mask(PATCH_SIZE, 945, 975)
FACE_WEIGHT = int(FACE_MASK.sum())
HALF_FACE_MASK = make_disk_mask(HALF_SIZE, 900, 950)
HALF_FACE_WEIGHT = int(HALF_FACE_MASK.sum())
# The first column of the head in each row. The head is symmetric, so this also gives the last.
ROW_STARTS = (make_disk_mask(PATCH_SIZE, 990, 1000) == 0).sum(axis=1, dtype=np.int64) // 2

# Twice the offset of each half-size column, or row, from the center.
HALF_OFFSETS = 2 * np.arange(HALF_SIZE, dtype=np.int32) + 1 - HALF_SIZE
_GAIN_BITS = 6
# With this gain, `downsample_patch` is exact.
FULL_GAIN = 1 << _GAIN_BITS

# Marks a value that fits 32 bits. Numba computes in 64, which halves the number of SIMD lanes.
to_int32 = cast(Callable[[int], int], np.int32)


@jit_inline
def clamp_int32(value: int, max_value: int) -> int:
    """Return `value` limited to the range from 0 to `max_value`, as int32."""
    return min(max(to_int32(value), to_int32(0)), to_int32(max_value))


@jit_inline
def mul_int32(a: int, b: int) -> int:
    """Return `a * b`, which must fit int32.

    With `*`, the compiler may still multiply in 64 bits.
    """
    return to_int32(np.multiply(to_int32(a), to_int32(b)))


@jit_inline
def flatten_patch(patch: Patch) -> Patch:
    """Return a 1-D view of `patch`, over which a single loop vectorizes best.

    `reshape` would bring in floating point, with which Numba checks a shape.
    """
    return np.frombuffer(patch, np.int16)


@jit_inline
def allocate_patch() -> tuple[Patch, Patch]:
    """Return an uninitialized patch and its 1-D view."""
    patch = np.empty((PATCH_SIZE, PATCH_SIZE), np.int16)
    return patch, flatten_patch(patch)


@jit_inline
def downsample_patch(patch: Patch, gain: int) -> Patch:
    """Return `patch` at half size, through a nearly isotropic 1-3-3-1 filter, times `gain`."""
    # Two neighbors are read as one int32, the left in its low half, which avoids SIMD shuffles.
    pairs = np.frombuffer(patch, np.int32)
    area = HALF_SIZE * HALF_SIZE
    left_sums, right_sums = np.empty(area, np.int32), np.empty(area, np.int32)
    for y in range(HALF_SIZE - 2):
        for x in range(HALF_SIZE):
            pair_index, index = (y * PATCH_SIZE + x + HALF_SIZE, y * HALF_SIZE + x + HALF_SIZE)
            a, b = pairs[pair_index], pairs[pair_index + HALF_SIZE]
            c, d = pairs[pair_index + 2 * HALF_SIZE], pairs[pair_index + 3 * HALF_SIZE]
            left_sums[index] = (
                (a & _LOW_MASK) + 3 * ((b & _LOW_MASK) + (c & _LOW_MASK)) + (d & _LOW_MASK)
            )
            right_sums[index] = (a >> 16) + 3 * ((b >> 16) + (c >> 16)) + (d >> 16)
    downsampled = np.zeros((HALF_SIZE, HALF_SIZE), np.int16)
    out = flatten_patch(downsampled)
    for index in range(HALF_SIZE + 1, area - HALF_SIZE - 1):
        total = (
            right_sums[index - 1]
            + 3 * (left_sums[index] + right_sums[index])
            + left_sums[index + 1]
        )
        out[index] = to_int32(mul_int32(total, gain) + FULL_GAIN // 2) >> _GAIN_BITS
    for y in range(HALF_SIZE):
        downsampled[y, 0] = downsampled[y, HALF_SIZE - 1] = 0
    return downsampled


@jit_inline
def smooth_patch(patch: Patch) -> Patch:
    """Return `patch` through a 1-2-1 binomial filter. Rows wrap, so the border is meaningless."""
    size = len(patch)
    above = flatten_patch(patch)
    center, below = above[size:], above[2 * size :]
    sums = np.empty(len(below), np.int32)
    for i in range(len(sums)):
        sums[i] = above[i] + 2 * center[i] + below[i]
    out = np.zeros((size, size), np.int16)
    interior = flatten_patch(out)[size + 1 :]
    for i in range(len(sums) - 2):
        interior[i] = to_int32(sums[i] + 2 * sums[i + 1] + sums[i + 2] + 8) >> 4
    return out


# The response of the 3-10-3 Scharr filter to a slope of one level per pixel.
SCHARR_GAIN = 32
# The tensor's entries are shifted right by this many bits before they are squared.
_TENSOR_SHIFT = 19


def compute_edge_energies(patch: Patch, weights: Patch) -> tuple[int, int]:
    """Return the gradient energies along the dominant orientation and across it.

    They are the eigenvalues of the structure tensor of the half-size `patch`, from the nearly
    isotropic Scharr gradient. `weights` must be 0 on the border.
    """
    xx, yy, xy = _compute_structure_tensor(patch, weights)
    axial, diagonal = (xx - yy) >> _TENSOR_SHIFT, 2 * xy >> _TENSOR_SHIFT
    eigenvalue_gap = isqrt(axial * axial + diagonal * diagonal) << _TENSOR_SHIFT
    minor_energy = max(xx + yy - eigenvalue_gap, 0) // 2
    return minor_energy + eigenvalue_gap, minor_energy


@jit_kernel
def _compute_structure_tensor(patch: Patch, weights: Patch) -> tuple[int, int, int]:
    above, flat_weights = flatten_patch(patch), flatten_patch(weights)[HALF_SIZE + 1 :]
    center, below = above[HALF_SIZE:], above[2 * HALF_SIZE :]
    xx = yy = xy = 0
    for x in range(HALF_SIZE * (HALF_SIZE - 2) - 2):
        falling, rising = below[x + 2] - above[x], above[x + 2] - below[x]
        dx = to_int32(3 * (falling + rising) + 10 * (center[x + 2] - center[x]))
        dy = to_int32(3 * (falling - rising) + 10 * (below[x + 1] - above[x + 1]))
        dx = to_int32(mul_int32(dx, flat_weights[x]) >> WEIGHT_BITS)
        dy = to_int32(mul_int32(dy, flat_weights[x]) >> WEIGHT_BITS)
        xx, yy, xy = xx + dx * dx, yy + dy * dy, xy + dx * dy
    return xx, yy, xy
