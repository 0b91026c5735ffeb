"""Rotation-invariant statistics of a head's patch, which characterize the camera.

The same cork gives the same statistics through the same camera, so no images need be registered.
"""

from typing import NamedTuple

import numpy as np

from cork_shared.camera_normalization.correction import RADIUS_SQUARED
from cork_shared.camera_normalization.transform import UNIT
from cork_shared.vision.features.filters import (
    FACE_MASK,
    FACE_WEIGHT,
    HALF_FACE_MASK,
    HALF_SIZE,
    MARGIN,
    PATCH_SIZE,
    ROW_STARTS,
    Patch,
    clamp_int32,
    downsample_patch,
    mul_int32,
    smooth_patch,
)
from cork_shared.vision.features.normalize import (
    CORK_LEVEL,
    compute_relative_intensity,
    split_channels,
)
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import rgb_to_gray
from cork_shared.vision.jit.integer_math import IntArray

# The face's pixels are ranked by intensity, and split into bands at these quantiles, in
# thousandths.
BAND_EDGES = np.array(
    [0, 3, 7, 13, 21, 32, 47, 67, 95, 135, 190, 270, 380, 500, 620, 740, 850, 930, 980, 1000]
)
# Only pixels below this intensity count as detail, which excludes sensor noise.
_DETAIL_THRESHOLD = CORK_LEVEL * 15 // 16
_DETAIL_BITS = 10
BAND_COUNT = len(BAND_EDGES) - 1
_EDGE_WEIGHTS = BAND_EDGES * FACE_WEIGHT // 1000
# Three channels per band, three detail energies, the shading and the hue energy.
STATISTICS_LENGTH = 3 * BAND_COUNT + 5
_MEAN_RADIUS_SQUARED = int((RADIUS_SQUARED * FACE_MASK.astype(np.int64)).sum()) // FACE_WEIGHT


class CameraStatistics(NamedTuple):
    """The statistics of several heads, with one row per head in each field."""

    # Shape (heads, BAND_COUNT, 3): each band's mean color under flat light, in 1/256 of a level.
    bands: IntArray
    # Shape (heads, 3): the energies of the dark pattern's fine, medium and coarse detail.
    detail_energies: IntArray
    # The rise in intensity towards the rim.
    shading: IntArray
    # The energy of the hue variation that lightness does not explain.
    hue_energy: IntArray

    @staticmethod
    def from_vectors(vectors: IntArray) -> "CameraStatistics":
        """Split `vectors`, of shape (heads, STATISTICS_LENGTH), into the fields."""
        bands, detail_energies, shading, hue_energy = np.split(vectors, [-5, -2, -1], axis=1)
        return CameraStatistics(
            bands.reshape(-1, BAND_COUNT, 3), detail_energies, shading, hue_energy
        )


def compute_statistics_vector(channels: Patch) -> IntArray:
    """Return one head's `STATISTICS_LENGTH` statistics, in the order that a model stores."""
    vector = np.empty(STATISTICS_LENGTH, np.int64)
    _fill_statistics(channels, compute_relative_intensity(channels)[0], vector)
    return vector


@jit_kernel
def _fill_statistics(channels: Patch, intensity: Patch, vector: IntArray) -> None:
    histogram = np.zeros((2 * CORK_LEVEL, 5), np.int64)
    vector[-2] = _accumulate_histogram(channels, intensity, histogram)
    _fill_band_colors(histogram, vector)
    vector[-5], vector[-4], vector[-3] = _measure_detail_energies(intensity)
    vector[-1] = _measure_hue_energy(channels)


@jit_inline
def _accumulate_histogram(channels: Patch, intensity: Patch, sums: IntArray) -> int:
    """Fill `sums` per intensity with weight, intensity, red, green and blue; return `shading`."""
    red, green, blue = split_channels(channels)
    radial_moment = 0
    for y in range(MARGIN, PATCH_SIZE - MARGIN):
        for x in range(ROW_STARTS[y], PATCH_SIZE - ROW_STARTS[y]):
            index = np.uint64(y), np.uint64(x)
            weight, bin_index = int(FACE_MASK[index]), np.uint16(intensity[index])
            sums[bin_index, 0] += weight
            sums[bin_index, 2] += weight * red[index]
            sums[bin_index, 3] += weight * green[index]
            sums[bin_index, 4] += weight * blue[index]
            radial_moment += (
                weight * int(bin_index) * (RADIUS_SQUARED[index] - _MEAN_RADIUS_SQUARED)
            )
    for level in range(len(sums)):
        sums[level, 1] = level * sums[level, 0]
    return radial_moment * UNIT // (FACE_WEIGHT * CORK_LEVEL)


@jit_inline
def _fill_band_colors(histogram: IntArray, vector: IntArray) -> None:
    """Write the band colors to `vector`. A bin that holds a band edge is split proportionally."""
    sums = np.zeros((BAND_COUNT, 5), np.int64)
    cumulative_weight = band = intensity_sum = gray_sum = 0
    for level in range(len(histogram)):
        weight = remaining_weight = histogram[level, 0]
        intensity_sum += histogram[level, 1]
        gray_sum += rgb_to_gray(histogram[level, 2], histogram[level, 3], histogram[level, 4])
        while remaining_weight:
            band_weight = min(remaining_weight, _EDGE_WEIGHTS[band + 1] - cumulative_weight)
            for column in range(5):
                sums[band, column] += histogram[level, column] * band_weight // weight
            cumulative_weight = cumulative_weight + band_weight
            remaining_weight = remaining_weight - band_weight
            band += cumulative_weight == _EDGE_WEIGHTS[band + 1]
    for band in range(BAND_COUNT):
        flattened_gray = 16 * sums[band, 1] // sums[band, 0] * gray_sum // intensity_sum
        gray = rgb_to_gray(sums[band, 2], sums[band, 3], sums[band, 4])
        for channel in range(3):
            vector[3 * band + channel] = sums[band, 2 + channel] * flattened_gray // gray


@jit_inline
def _measure_detail_energies(intensity: Patch) -> tuple[int, int, int]:
    sharp = np.empty((PATCH_SIZE, PATCH_SIZE), np.int16)
    for y in range(PATCH_SIZE):
        for x in range(PATCH_SIZE):
            sharp[y, x] = mul_int32(
                clamp_int32(_DETAIL_THRESHOLD - intensity[y, x], CORK_LEVEL), FACE_MASK[y, x]
            )
    smoothed = smooth_patch(sharp)
    twice_smoothed = smooth_patch(smooth_patch(smooth_patch(smoothed)))
    fine = medium = coarse = 0
    for y in range(MARGIN, PATCH_SIZE - MARGIN):
        for x in range(MARGIN, PATCH_SIZE - MARGIN):
            a = sharp[y, x] - smoothed[y, x]
            b = smoothed[y, x] - twice_smoothed[y, x]
            c = twice_smoothed[y, x]
            fine, medium, coarse = fine + a * a, medium + b * b, coarse + c * c
    return fine >> _DETAIL_BITS, medium >> _DETAIL_BITS, coarse >> _DETAIL_BITS


@jit_inline
def _measure_hue_energy(channels: Patch) -> int:
    """Return the normalized residual of the linear regression of (red - green) on green."""
    red, green, _ = split_channels(channels)
    reds, greens = smooth_patch(downsample_patch(red, 1)), smooth_patch(downsample_patch(green, 1))
    n = g = e = gg = ge = ee = 0
    for y in range(HALF_SIZE):
        for x in range(HALF_SIZE):
            weight, level = int(HALF_FACE_MASK[y, x]), int(greens[y, x])
            excess = reds[y, x] - level
            n, g, e = n + weight, g + weight * level, e + weight * excess
            gg, ge = gg + weight * level * level, ge + weight * level * excess
            ee += weight * excess * excess
    gg, ge, ee = (gg - g * g // n) >> 16, (ge - g * e // n) >> 16, (ee - e * e // n) >> 8
    residual = max(ee - (ge * ge // max(gg, 1) << 8), 0)
    return min((residual << 20) // max((g * g // n) >> 14, 1), 1 << 30)
