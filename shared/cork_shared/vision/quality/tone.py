"""Tone cues: statistics of a face that follow the camera and the light more than the cork.

None depends on the exposure, the background or the head's rotation. Models store their
distribution, so their definitions never change.
"""

from typing import NamedTuple

import numpy as np

from cork_shared.vision.features.filters import (
    FULL_GAIN,
    FULL_WEIGHT,
    HALF_FACE_MASK,
    HALF_OFFSETS,
    HALF_SIZE,
    HEAD_DIAMETER,
    Patch,
)
from cork_shared.vision.features.normalize import CORK_LEVEL, split_channels
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.integer_math import LOG_BITS, IntArray, fixed_log2

# The cues are base-2 logarithms of ratios, in 1/TONE_UNIT.
TONE_UNIT = 4096
# The level of defect-free cork in the downsampled patch, and the bounds of two darker zones.
_CORK = CORK_LEVEL * FULL_GAIN
_SHALLOW, _DEEP = _CORK * 9 // 10, _CORK * 6 // 10
# Steeper gradients are the edges of pores, and not grain.
_MAX_GRAIN_GRADIENT = _CORK // 12
# Each face pixel is in zone 1 if it is within 55% of the radius, else in zone 2.
_ZONES = (HALF_FACE_MASK == FULL_WEIGHT) * np.where(
    np.add.outer(HALF_OFFSETS**2, HALF_OFFSETS**2) < (HEAD_DIAMETER * 55 // 200) ** 2, 1, 2
).astype(np.uint8)


class ToneCues(NamedTuple):
    # The mean squared darkness. It follows the cork's quality, and the other cues are compared
    # between corks of equal darkness.
    darkness: int
    # Red and blue over green, in defect-free cork.
    redness: int
    blueness: int
    # How much redder shallow pores are than defect-free cork.
    pore_redness: int
    # The mean deviation above, and that just below, the level of defect-free cork.
    highlights: int
    shallows: int
    # The mean gradient, without the edges of pores.
    grain: int
    # The level of defect-free cork at the rim over that at the center.
    shading: int


def measure_tone_cues(channels: Patch, downsampled: Patch) -> ToneCues:
    """Return the cues for the `channels` and `downsampled` fields of a `NormalizedPatch`."""
    return ToneCues(*_compute_tone_cues(channels, downsampled).tolist())


@jit_kernel
def _compute_tone_cues(channels: Patch, downsampled: Patch) -> IntArray:
    red, green, blue = split_channels(channels)
    count = darkness = highlights = shallows = grain = 0
    cork_red = cork_green = cork_blue = pore_red = pore_green = 0
    cork_count = cork_sum = rim_count = rim_sum = 0
    for y in range(1, HALF_SIZE - 1):
        for x in range(1, HALF_SIZE - 1):
            if _ZONES[y, x]:
                level, is_rim = int(downsampled[y, x]), int(_ZONES[y, x]) - 1
                depth = max(_CORK - level, 0)
                dx = int(downsampled[y, x + 1]) - downsampled[y, x - 1]
                dy = int(downsampled[y + 1, x]) - downsampled[y - 1, x]
                count += 1
                darkness += depth * depth
                highlights += max(level - _CORK, 0)
                shallows += min(depth, _CORK - _SHALLOW)
                grain += min(abs(dx), _MAX_GRAIN_GRADIENT) + min(abs(dy), _MAX_GRAIN_GRADIENT)
                is_cork = int(level >= _SHALLOW)
                is_pore = int(level >= _DEEP) - is_cork
                cork_red += is_cork * red[2 * y, 2 * x]
                cork_green += is_cork * green[2 * y, 2 * x]
                cork_blue += is_cork * blue[2 * y, 2 * x]
                pore_red += is_pore * red[2 * y, 2 * x]
                pore_green += is_pore * green[2 * y, 2 * x]
                cork_count, cork_sum = cork_count + is_cork, cork_sum + is_cork * level
                rim_count += is_rim * is_cork
                rim_sum += is_rim * is_cork * level
    cues = np.empty(8, np.int64)
    cues[0] = _compute_log_ratio(darkness // _CORK, count * _CORK)
    cues[1] = _compute_log_ratio(cork_red, cork_green)
    cues[2] = _compute_log_ratio(cork_blue, cork_green)
    # A face with hardly any pores tends to the color of its cork.
    cues[3] = _compute_log_ratio(pore_red + cork_red // 64, pore_green + cork_green // 64) - cues[1]
    cues[4] = _compute_log_ratio(highlights, count * _CORK)
    cues[5] = _compute_log_ratio(shallows, count * _CORK)
    cues[6] = _compute_log_ratio(grain, count * _CORK)
    cues[7] = _compute_log_ratio(rim_sum, rim_count) - _compute_log_ratio(
        cork_sum - rim_sum, cork_count - rim_count
    )
    return cues


@jit_inline
def _compute_log_ratio(numerator: int, denominator: int) -> int:
    return (fixed_log2(numerator + 1) - fixed_log2(denominator + 1)) * TONE_UNIT >> LOG_BITS
