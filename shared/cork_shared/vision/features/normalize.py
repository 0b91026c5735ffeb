"""Normalizes a head: resamples it, inpaints its holes and divides out the illumination."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cork_shared.types import PIXEL, Circle, Frame
from cork_shared.vision.features.filters import (
    FACE_MASK,
    FULL_GAIN,
    HALF_FACE_MASK,
    HALF_FACE_WEIGHT,
    HALF_OFFSETS,
    HALF_SIZE,
    HEAD_DIAMETER,
    MARGIN,
    PATCH_SIZE,
    ROW_STARTS,
    Patch,
    allocate_patch,
    clamp_int32,
    downsample_patch,
    flatten_patch,
    mul_int32,
    smooth_patch,
    to_int32,
)
from cork_shared.vision.features.holes import Holes, find_holes
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray, rgb_to_gray
from cork_shared.vision.jit.integer_math import IntArray, round_to_pixel

# Resampled levels are in 1/16 of an 8-bit level, so they have 12 bits.
LEVEL_SCALE = 16
_LEVEL_BITS = 12
_LEVEL_MASK = (1 << _LEVEL_BITS) - 1
# The sum of the filter weights of one patch pixel along one axis.
_TOTAL_WEIGHT = 256
# Three rows are packed into one int64, so that one multiplication weights them all.
_LANE_COUNT, _LANE_BITS = 3, 21
# A byte that is weighted along both axes has 24 bits, and a lane holds 21.
_LANE_SHIFT = 24 - _LANE_BITS

Uint16Array = NDArray[np.uint16]


@jit_inline
def split_channels(channels: Patch) -> tuple[Patch, Patch, Patch]:
    """Return the red, green and blue planes. A single gray plane stands for all three."""
    return channels[0], channels[len(channels) // 2], channels[len(channels) - 1]


@jit_inline
def _build_tent_filter(center: int, radius: int, axis_length: int) -> tuple[IntArray, Uint16Array]:
    """Return each patch pixel's first source pixel and its weights, along one axis.

    The weights have shape (taps, HEAD_DIAMETER). Taps are processed in pairs, so the last may be
    zero.
    """
    # Positions are in 1/HEAD_DIAMETER of a subpixel, which makes them all integers.
    pixel = PIXEL * HEAD_DIAMETER
    support = max(2 * radius, pixel)
    tap_count = min(2 * support // pixel + 1, axis_length)
    first_pixels = np.empty(HEAD_DIAMETER, np.int64)
    weights = np.empty((tap_count + tap_count % 2, HEAD_DIAMETER), np.uint16)
    for index in range(HEAD_DIAMETER):
        position = center * HEAD_DIAMETER + (2 * index + 1 - HEAD_DIAMETER) * radius
        position = min(max(position, 0), (axis_length - 1) * pixel)
        first = min(max((position - support) // pixel + 1, 0), axis_length - tap_count)
        first_pixels[index], weights[-1, index] = first, 0
        total = 0
        for tap in range(tap_count):
            total += max(support - abs((first + tap) * pixel - position), 0)
        # Rounding the running sum keeps the total exact.
        running_sum = assigned_weight = 0
        for tap in range(tap_count):
            running_sum += max(support - abs((first + tap) * pixel - position), 0)
            cumulative_weight = (running_sum * _TOTAL_WEIGHT + total // 2) // total
            weights[tap, index] = cumulative_weight - assigned_weight
            assigned_weight = cumulative_weight
    return first_pixels, weights


def resample_head(pixels: PixelArray, x: int, y: int, radius: int) -> Patch:
    """Return the head at (`x`, `y`, `radius`), in 1/256 px, as a patch for each channel.

    Levels are in 1/LEVEL_SCALE, and are 0 well outside the head. Beyond the frame, its edge is
    replicated. A separable tent filter as wide as a patch pixel runs first down the columns, which
    vectorizes, and then along the rows. So a head looks the same from any camera that resolves it.
    """
    return _resample_rows(pixels.reshape(len(pixels), -1), pixels.shape[2], x, y, radius)


@jit_kernel
def _resample_rows(rows: Frame, channel_count: int, x: int, y: int, radius: int) -> Patch:
    height, width = len(rows), rows.shape[1] // channel_count
    tops, y_weights = _build_tent_filter(y, radius, height)
    lefts, x_weights = _build_tent_filter(x, radius, width)
    for index in range(HEAD_DIAMETER):
        lefts[index] *= channel_count
    lines = np.empty((_LANE_COUNT, width * channel_count), np.uint16)
    packed = np.empty((width + 1) * channel_count, np.int64)
    filtered = np.empty((3, HEAD_DIAMETER), np.int64)
    out = np.zeros((channel_count, PATCH_SIZE, PATCH_SIZE), np.int16)
    for band in range(0, HEAD_DIAMETER, _LANE_COUNT):
        top = min(band, HEAD_DIAMETER - _LANE_COUNT)  # The last band overlaps the one before.
        first = min(ROW_STARTS[MARGIN + top], ROW_STARTS[MARGIN + top + _LANE_COUNT - 1]) - MARGIN
        left = lefts[first]
        right = min(
            lefts[HEAD_DIAMETER - 1 - first] + len(x_weights) * channel_count, width * channel_count
        )
        for lane in range(_LANE_COUNT):
            _filter_vertically(
                rows, tops[top + lane], left, y_weights, top + lane, lines[lane, : right - left]
            )
        _pack_lanes(lines, packed[left:right])
        _filter_horizontally(packed, channel_count, lefts, x_weights, first, filtered)
        for channel in range(channel_count):
            head_span = filtered[channel, first : HEAD_DIAMETER - first]
            _unpack_lanes(head_span, out[channel], MARGIN + top, MARGIN + first)
    return out


@jit_inline
def _filter_vertically(
    rows: Frame, top: int, left: int, weights: Uint16Array, patch_row: int, line: Uint16Array
) -> None:
    """Fill `line` with one patch row, still at the frame's horizontal resolution."""
    for i in range(len(line)):
        line[i] = 0
    for tap in range(0, len(weights), 2):
        upper, lower = rows[top + tap, left:], rows[min(top + tap + 1, len(rows) - 1), left:]
        upper_weight, lower_weight = weights[tap, patch_row], weights[tap + 1, patch_row]
        for i in range(len(line)):
            line[i] += upper_weight * upper[i] + lower_weight * lower[i]


@jit_inline
def _filter_horizontally(
    packed: IntArray,
    channel_count: int,
    lefts: IntArray,
    weights: Uint16Array,
    first: int,
    filtered: IntArray,
) -> None:
    """Filter three channels, or one three times. Skips `first` patch pixels at each end."""
    # An unsigned index avoids Numba's check for a negative one.
    green_offset, blue_offset = np.uint64(channel_count // 2), np.uint64(channel_count - 1)
    stride = np.uint64(channel_count)
    for i in range(first, HEAD_DIAMETER - first):
        index = np.uint64(i)
        left = np.uint64(lefts[index])
        red = green = blue = tap = weight_sum = 0
        while weight_sum < _TOTAL_WEIGHT:
            left_weight = np.int64(weights[np.uint64(tap), index])
            right_weight, right = np.int64(weights[np.uint64(tap + 1), index]), left + stride
            red += left_weight * packed[left] + right_weight * packed[right]
            green += (
                left_weight * packed[left + green_offset]
                + right_weight * packed[right + green_offset]
            )
            blue += (
                left_weight * packed[left + blue_offset]
                + right_weight * packed[right + blue_offset]
            )
            left = right + stride
            tap = tap + 2
            weight_sum = weight_sum + int(left_weight + right_weight)
        filtered[0, index], filtered[1, index], filtered[2, index] = red, green, blue


@jit_inline
def _pack_lanes(lines: Uint16Array, packed: IntArray) -> None:
    for i in range(len(packed)):
        packed[i] = (
            np.int64(lines[0, i]) >> _LANE_SHIFT
            | np.int64(lines[1, i]) >> _LANE_SHIFT << _LANE_BITS
            | np.int64(lines[2, i]) >> _LANE_SHIFT << 2 * _LANE_BITS
        )


@jit_inline
def _unpack_lanes(filtered: IntArray, patch: Patch, top: int, left: int) -> None:
    upper, middle, lower = patch[top, left:], patch[top + 1, left:], patch[top + 2, left:]
    for i in range(len(filtered)):
        upper[i] = filtered[i] >> (_LANE_BITS - _LEVEL_BITS) & _LEVEL_MASK
        middle[i] = filtered[i] >> (2 * _LANE_BITS - _LEVEL_BITS) & _LEVEL_MASK
        lower[i] = filtered[i] >> (3 * _LANE_BITS - _LEVEL_BITS) & _LEVEL_MASK


# The mask value in a hole. It is large enough to be nonzero two pixels away after smoothing twice.
_HOLE_MARKER = 1024


def inpaint_holes(channels: Patch, holes: Holes, circle: Circle) -> None:
    """Repaint `holes` in `channels` in place, so that features do not depend on the background."""
    x, y = (coordinate - round_to_pixel(coordinate) * PIXEL for coordinate in circle[:2])
    _inpaint_mask(channels, holes.mask, holes.pitch, x, y, circle.radius)


@jit_kernel
def _inpaint_mask(channels: Patch, mask: Frame, pitch: int, x: int, y: int, radius: int) -> None:
    """Darken the holes. They and their edges, where colors mix, take the face's hue."""
    hole_patch = _resample_hole_mask(mask, pitch, x, y, radius)
    dilated = smooth_patch(smooth_patch(hole_patch))
    red, green, blue = split_channels(channels)
    red_sum = green_sum = blue_sum = weight_sum = 0
    for row in range(PATCH_SIZE):
        for column in range(PATCH_SIZE):
            weight = FACE_MASK[row, column] * (dilated[row, column] == 0)
            weight_sum, red_sum = weight_sum + weight, red_sum + red[row, column] * weight
            green_sum = green_sum + green[row, column] * weight
            blue_sum = blue_sum + blue[row, column] * weight
    gray_sum = rgb_to_gray(red_sum, green_sum, blue_sum)
    mean_gray = gray_sum // weight_sum
    for row in range(PATCH_SIZE):
        for column in range(PATCH_SIZE):
            if dilated[row, column]:
                index = row, column
                # A hole is capped at a quarter of the mean level, which is as dark as a pit.
                max_gray = mean_gray // 4 if hole_patch[index] else mean_gray
                gray = min(rgb_to_gray(red[index], green[index], blue[index]), max_gray)
                red[index], green[index] = gray * red_sum // gray_sum, gray * green_sum // gray_sum
                blue[index] = gray * blue_sum // gray_sum


@jit_inline
def _resample_hole_mask(mask: Frame, pitch: int, x: int, y: int, radius: int) -> Patch:
    """Return `mask` as a patch, by nearest-neighbor sampling."""
    step, mask_radius = pitch * PIXEL * HEAD_DIAMETER, len(mask) // 2
    nearest = np.empty((2, PATCH_SIZE), np.int64)
    for index in range(PATCH_SIZE):
        offset = (2 * index + 1 - PATCH_SIZE) * radius + step // 2
        nearest[0, index] = min(
            max(mask_radius + (x * HEAD_DIAMETER + offset) // step, 0), 2 * mask_radius
        )
        nearest[1, index] = min(
            max(mask_radius + (y * HEAD_DIAMETER + offset) // step, 0), 2 * mask_radius
        )
    hole_patch = np.empty((PATCH_SIZE, PATCH_SIZE), np.int16)
    for row in range(PATCH_SIZE):
        mask_row = mask[nearest[1, row]]
        for column in range(PATCH_SIZE):
            hole_patch[row, column] = _HOLE_MARKER * mask_row[np.uint64(nearest[0, column])]
    return hole_patch


# The relative intensity of defect-free cork. Black is 0.
CORK_LEVEL_BITS = 8
CORK_LEVEL = 1 << CORK_LEVEL_BITS
_MAX_INTENSITY = 2 * CORK_LEVEL - 1
# The number of reweighted least-squares fits of the illumination plane.
_PLANE_FIT_COUNT = 4
_PLANE_BITS = 8
_GAIN_BITS = 13

# The illumination at the center, and its x and y slopes per patch pixel, in 1/2**_PLANE_BITS.
Plane = tuple[int, int, int]
# Maps the resampled channels to those that another camera would have given.
ChannelCorrection = Callable[[Patch], Patch]


class NormalizedPatch(NamedTuple):
    """A head at standard size, with its holes inpainted and its illumination divided out."""

    # Shape (1 or 3, PATCH_SIZE, PATCH_SIZE), in 1/LEVEL_SCALE of a level.
    channels: Patch
    # The gray level divided by the illumination plane, in 1/CORK_LEVEL. Outside the face it is
    # `CORK_LEVEL`.
    intensity: Patch
    # `intensity` smoothed, and at half size times `FULL_GAIN`.
    smoothed: Patch
    downsampled: Patch
    # The areas of the holes in frame pixels, in descending order.
    hole_areas: list[int]
    # The centroid of each, in frame pixels from the head's center.
    hole_centers: list[tuple[int, int]]


def normalize_head(
    pixels: PixelArray,
    circle: Circle,
    correct: ChannelCorrection | None = None,
    holes: Holes | None = None,
) -> NormalizedPatch:
    """Return the normalized patch of the head at `circle`.

    `correct` is applied right after resampling. `holes` are detected unless they are given.
    """
    channels = resample_head(pixels, *circle)
    if correct:
        channels = correct(channels)
    holes = holes or find_holes(pixels, circle)
    if holes.areas:
        inpaint_holes(channels, holes, circle)
    return NormalizedPatch(
        channels, *compute_relative_intensity(channels), holes.areas, holes.centers
    )


@jit_kernel
def compute_relative_intensity(channels: Patch) -> tuple[Patch, Patch, Patch]:
    """Return the `intensity`, `smoothed` and `downsampled` fields of a `NormalizedPatch`."""
    gray = channels[0] if len(channels) == 1 else _convert_to_gray(channels)
    downsampled = downsample_patch(gray, 1)
    total = 0
    for y in range(HALF_SIZE):
        for x in range(HALF_SIZE):
            total += downsampled[y, x] * HALF_FACE_MASK[y, x]
    plane = (total << _PLANE_BITS) // HALF_FACE_WEIGHT, 0, 0
    for _ in range(_PLANE_FIT_COUNT):
        plane = _refit_plane(downsampled, plane)
    intensity = _divide_by_plane(gray, plane)
    return intensity, smooth_patch(intensity), downsample_patch(intensity, FULL_GAIN)


@jit_inline
def _convert_to_gray(channels: Patch) -> Patch:
    levels = flatten_patch(channels)
    patch, gray = allocate_patch()
    for index in range(PATCH_SIZE * PATCH_SIZE):
        gray[index] = rgb_to_gray(
            levels[index],
            levels[index + PATCH_SIZE * PATCH_SIZE],
            levels[index + 2 * PATCH_SIZE * PATCH_SIZE],
        )
    return patch


@jit_inline
def _divide_by_plane(gray: Patch, plane: Plane) -> Patch:
    """Return `gray` over `plane`.

    SIMD has no integer division, so 1 / (1 + u) is (1 - u)(1 + u²).
    """
    level = max(plane[0], LEVEL_SCALE << _PLANE_BITS)
    gain = (CORK_LEVEL << _GAIN_BITS << _PLANE_BITS) // level
    one = 1 << _GAIN_BITS
    column_slopes = np.empty(PATCH_SIZE, np.int32)
    for x in range(PATCH_SIZE):
        column_slopes[x] = (2 * x + 1 - PATCH_SIZE) * plane[1] * one // (2 * level)
    intensity = np.empty((PATCH_SIZE, PATCH_SIZE), np.int16)
    for y in range(PATCH_SIZE):
        levels, face, row = gray[y], FACE_MASK[y], intensity[y]
        row_slope = (2 * y + 1 - PATCH_SIZE) * plane[2] * one // (2 * level)
        for x in range(PATCH_SIZE):
            u = to_int32(column_slopes[x] + row_slope)
            reciprocal = to_int32((one - u) * (one + (to_int32(u * u) >> _GAIN_BITS))) >> _GAIN_BITS
            flattened = to_int32(levels[x] * reciprocal) >> _GAIN_BITS
            ratio = clamp_int32(to_int32(flattened * gain) >> _GAIN_BITS, _MAX_INTENSITY)
            row[x] = ratio if face[x] else CORK_LEVEL
    return intensity


@jit_inline
def _refit_plane(downsampled: Patch, plane: Plane) -> Plane:
    """Return the plane after one iteration of reweighted least squares.

    A pixel's weight falls from full at 90% of `plane` to zero at 70%, which excludes defects.
    """
    level, slope_x, slope_y = plane
    n = sx = sy = sv = sxx = sxy = syy = sxv = syv = 0
    for row in range(MARGIN // 2, HALF_SIZE - MARGIN // 2):
        y = 2 * row + 1 - HALF_SIZE
        row_n = row_sx = row_sxx = row_sv = row_sxv = to_int32(0)
        for column in range(MARGIN // 2, HALF_SIZE - MARGIN // 2):
            x, value = HALF_OFFSETS[column], downsampled[row, column]
            illumination = to_int32(level + y * slope_y + mul_int32(x, slope_x)) >> _PLANE_BITS
            inlier_weight = clamp_int32(
                mul_int32(10, value) - mul_int32(7, illumination), 2 * illumination
            )
            # The shift keeps the sums of a row within int32.
            weight = mul_int32(inlier_weight, HALF_FACE_MASK[row, column]) >> 10
            moment = mul_int32(weight, x)
            row_n, row_sv = to_int32(row_n + weight), to_int32(row_sv + mul_int32(weight, value))
            row_sx, row_sxx = to_int32(row_sx + moment), to_int32(row_sxx + mul_int32(moment, x))
            row_sxv = to_int32(row_sxv + mul_int32(moment, value))
        n, sx, sv, sxx, sxv = n + row_n, sx + row_sx, sv + row_sv, sxx + row_sxx, sxv + row_sxv
        sy, syy, sxy, syv = sy + row_n * y, syy + row_n * y * y, sxy + row_sx * y, syv + row_sv * y
    one = 1 << _PLANE_BITS
    mean_x, mean_y, mean = sx * one // n, sy * one // n, sv * one // n
    xx, yy = (sxx * one - sx * mean_x) // n, (syy * one - sy * mean_y) // n
    xy = (sxy * one - sx * mean_y) // n
    xv, yv = (sxv * one - sx * mean) // n, (syv * one - sy * mean) // n
    determinant = xx * yy - xy * xy
    # No lamp is so uneven that the illumination halves towards the rim.
    max_slope = mean // HEAD_DIAMETER
    slope_x = min(max((xv * yy - yv * xy) * one // determinant, -max_slope), max_slope)
    slope_y = min(max((yv * xx - xv * xy) * one // determinant, -max_slope), max_slope)
    return mean - (slope_x * mean_x + slope_y * mean_y) // one, slope_x, slope_y
