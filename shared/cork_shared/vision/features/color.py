"""Color features: the mean color of a face, its stains and its ink marks."""

import numpy as np

from cork_shared.core.fixed_point import ONE
from cork_shared.vision.features.filters import (
    FACE_MASK,
    FACE_WEIGHT,
    FULL_WEIGHT,
    HALF_FACE_MASK,
    HALF_FACE_WEIGHT,
    HALF_SIZE,
    MARGIN,
    PATCH_SIZE,
    Patch,
    clamp_int32,
    downsample_patch,
    mul_int32,
    smooth_patch,
    to_int32,
)
from cork_shared.vision.features.normalize import CORK_LEVEL, LEVEL_SCALE, split_channels
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel

# Channel ratios are fixed point with this many fraction bits.
_RATIO_BITS = 12
_RATIO_ONE = 1 << _RATIO_BITS
# The floor of the mean green level, in 1/LEVEL_SCALE, which keeps divisors positive.
_MIN_GREEN_LEVEL = 24
# A pixel starts to count as stained when it lacks 4% of its red, and counts fully at 9%.
_STAIN_START, _STAIN_RANGE = _RATIO_ONE * 4 // 100, _RATIO_ONE * 5 // 100
# The same ramp in percent of the face's chroma (red beyond green), which is independent of the
# camera's saturation.
_RELATIVE_START_PERCENT, _RELATIVE_RANGE_PERCENT = 20, 22
# Washed cork is nearly gray, and its noise must not count as stains.
_MIN_CHROMA = _RATIO_ONE // 10
# Red near white may have clipped, so its weight falls to zero at this level.
_CLIPPED_LEVEL, _CLIP_WEIGHT_BITS = 250 * LEVEL_SCALE, 8
# A pixel starts to count as a stroke 9% below the local mean, and counts fully at 15%.
_STROKE_START, _STROKE_RANGE = CORK_LEVEL * 9 // 100, CORK_LEVEL * 6 // 100


@jit_kernel
def measure_color(
    channels: Patch, intensity: Patch, smoothed: Patch
) -> tuple[int, int, int, int, int, int]:
    """Return the color features, in 1/65536 of a percent.

    They are `stain`, `relative_stain`, `coloured_ink`, `black_strokes`, `redness` and `blueness`.
    The first three are 0 for a grayscale frame.
    """
    is_gray = len(channels) == 1
    red = green = blue = downsample_patch(channels[0], 1)
    if not is_gray:
        green, blue = downsample_patch(channels[1], 1), downsample_patch(channels[2], 1)
    red_sum = green_sum = blue_sum = weight_sum = 0
    for y in range(HALF_SIZE):
        for x in range(HALF_SIZE):
            weight = mul_int32(HALF_FACE_MASK[y, x], _compute_clip_weight(red[y, x]) + 1)
            weight_sum += weight
            red_sum += weight * red[y, x]
            green_sum += weight * green[y, x]
            blue_sum += weight * blue[y, x]
    green_level = max(green_sum // weight_sum, _MIN_GREEN_LEVEL)
    # This bounds the ratios of a face without green.
    green_sum = max(green_sum, (red_sum + blue_sum) // 16) + 1
    redness = (red_sum << _RATIO_BITS) // green_sum
    blueness = (blue_sum << _RATIO_BITS) // green_sum
    stain, relative_stain, ink = (
        (0, 0, 0)
        if is_gray
        else _measure_color_deviations(red, green, blue, redness, blueness, green_level)
    )
    return (
        100 * ONE * stain // (HALF_FACE_WEIGHT * _STAIN_RANGE),
        relative_stain,
        100 * ONE * ink // (HALF_FACE_WEIGHT * green_level),
        _measure_black_strokes(channels, intensity, smoothed, redness, green_level),
        100 * ONE * redness // _RATIO_ONE,
        100 * ONE * blueness // _RATIO_ONE,
    )


@jit_kernel
def segment_stains(channels: Patch, smoothed: Patch) -> Patch:
    """Return a patch that is 0 where `relative_stain` counts half or more, and 1 elsewhere.

    Pits are gray too, so they are left out, also of the face's mean color.
    """
    red, green = smooth_patch(smooth_patch(channels[0])), smooth_patch(smooth_patch(channels[1]))
    mask = np.ones((PATCH_SIZE, PATCH_SIZE), np.int16)
    red_sum = green_sum = 1
    for y in range(PATCH_SIZE):
        for x in range(PATCH_SIZE):
            is_cork = (FACE_MASK[y, x] == FULL_WEIGHT) & (2 * smoothed[y, x] > CORK_LEVEL)
            is_valid = is_cork & (red[y, x] < _CLIPPED_LEVEL)
            mask[y, x] = not is_valid
            red_sum, green_sum = red_sum + red[y, x] * is_valid, green_sum + green[y, x] * is_valid
    redness = (red_sum << _RATIO_BITS) // green_sum
    chroma = max(_RATIO_ONE - _RATIO_ONE * _RATIO_ONE // max(redness, 1), _MIN_CHROMA)
    deficit = chroma * (_RELATIVE_START_PERCENT + _RELATIVE_RANGE_PERCENT // 2) // 100
    max_ratio = redness * (_RATIO_ONE - deficit) >> _RATIO_BITS
    for y in range(PATCH_SIZE):
        for x in range(PATCH_SIZE):
            mask[y, x] |= red[y, x] * _RATIO_ONE >= green[y, x] * max_ratio
    return mask


@jit_inline
def _measure_color_deviations(
    red: Patch, green: Patch, blue: Patch, redness: int, blueness: int, green_level: int
) -> tuple[int, int, int]:
    """Return the weighted sum of stain, `relative_stain`, and the weighted sum of ink."""
    chroma = max(_RATIO_ONE - _RATIO_ONE * _RATIO_ONE // max(redness, 1), _MIN_CHROMA)
    start, span = chroma * _RELATIVE_START_PERCENT // 100, chroma * _RELATIVE_RANGE_PERCENT // 100
    min_ratio = min(start, _STAIN_START)
    stain = relative_stain = ink = 0
    deficits, denominators = (np.empty(HALF_SIZE, np.int32), np.empty(HALF_SIZE, np.int32))
    for y in range(HALF_SIZE):
        row_sum = to_int32(0)
        for x in range(HALF_SIZE):
            expected_red = mul_int32(green[y, x], redness) >> _RATIO_BITS
            deficit = (
                mul_int32(expected_red - red[y, x], _compute_clip_weight(red[y, x]))
                >> _CLIP_WEIGHT_BITS
            )
            # The added level suppresses noise in black pits.
            deficits[x], denominators[x] = deficit * _RATIO_ONE, expected_red + green_level // 24
            blue_excess = to_int32(blue[y, x] - (mul_int32(green[y, x], blueness) >> _RATIO_BITS))
            distance = abs(to_int32(deficit)) + 2 * abs(blue_excess)
            # Ink counts from a color distance of half the green level, and fully at 3/4.
            row_sum = to_int32(
                row_sum
                + mul_int32(
                    HALF_FACE_MASK[y, x], clamp_int32(4 * distance - 2 * green_level, green_level)
                )
            )
        ink += row_sum
        # This loop is separate, since a division would prevent the one above from vectorizing.
        for x in range(HALF_SIZE):
            if deficits[x] > denominators[x] * min_ratio:
                ratio = deficits[x] // denominators[x]
                stain += HALF_FACE_MASK[y, x] * clamp_int32(ratio - _STAIN_START, _STAIN_RANGE)
                relative_stain += HALF_FACE_MASK[y, x] * clamp_int32(ratio - start, span)
    return stain, 100 * ONE * relative_stain // (HALF_FACE_WEIGHT * span), ink


@jit_inline
def _measure_black_strokes(
    channels: Patch, intensity: Patch, smoothed: Patch, redness: int, green_level: int
) -> int:
    """Return `black_strokes`. Cork's own fine lines are redder than the face; a pen's are not."""
    red, green, _ = split_channels(channels)
    red_limit, total = green_level // 32 + 1, 0
    for y in range(MARGIN, PATCH_SIZE - MARGIN):
        row_sum = to_int32(0)
        for x in range(MARGIN, PATCH_SIZE - MARGIN):
            line_contrast = clamp_int32(
                clamp_int32(smoothed[y, x], CORK_LEVEL) - intensity[y, x] - _STROKE_START,
                _STROKE_RANGE,
            )
            red_excess = red[y, x] - (mul_int32(green[y, x], redness) >> _RATIO_BITS)
            ink_weight = mul_int32(line_contrast, clamp_int32(red_limit - red_excess, red_limit))
            row_sum = to_int32(row_sum + mul_int32(ink_weight, FACE_MASK[y, x]))
        total += row_sum
    return int(100 * ONE * total // (FACE_WEIGHT * _STROKE_RANGE * red_limit))


@jit_inline
def _compute_clip_weight(red: int) -> int:
    return clamp_int32(_CLIPPED_LEVEL - red, 1 << _CLIP_WEIGHT_BITS)
