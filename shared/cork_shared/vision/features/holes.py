"""Detects holes: regions of the face that match the background beside the head.

A pore is dark, but it has its own tint and shading. A hole has the background's color and is as
uniform. A pit that matches a dark background in both cannot be distinguished from a hole in a
single photo.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cork_shared.types import PIXEL, Circle, Frame
from cork_shared.vision.detection.geometry import compute_face_radius
from cork_shared.vision.detection.rim import compute_rim_pitch
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray, to_pixel_array
from cork_shared.vision.jit.integer_math import (
    FULL_TURN,
    IntArray,
    integer_sqrt,
    polar_to_pixel,
    round_to_pixel,
    select_kth_abs,
)

_BACKGROUND_SAMPLE_COUNT = 32
# Lengths are in lattice steps of about 1/128 of the radius. The background is sampled this far
# outside the rim.
_BACKGROUND_GAP = 5
# A hole must contain a seed of 7x7 steps, or of 3x3 if no cork has the background's color.
_SEED_RADIUS, _SMALL_SEED_RADIUS = 3, 1
# In 8-bit levels. Cork is redder than it is green or blue, and never this pale a gray.
_NON_CORK_TINT = 40
_NON_CORK_WHITE = 215
# Every seed of full size contains a probe at this stride.
_PROBE_STRIDE = 4
# No holes are reported if one probe in this many matches the background without being a seed.
_PROBES_PER_NEAR_MATCH = 6
# Nor are any reported if the background's median absolute deviation exceeds this many levels.
_MAX_BACKGROUND_DEVIATION = 8

# Rows of the background model, which has one column per channel: the level, the tolerances for a
# pixel and for the mean of a seed, and the noise.
_LEVEL, _PIXEL_TOLERANCE, _MEAN_TOLERANCE, _NOISE = range(4)
_EMPTY_MASK = np.zeros((0, 0), np.uint8)

# The center's x and y in pixels, the pitch in pixels, and the face's radius in lattice steps.
Lattice = tuple[int, int, int, int]


class Holes(NamedTuple):
    """The holes of one head.

    `mask` is 1 in holes. It has one element per `pitch` pixels, is centered on the head, and is
    empty if there are no holes.
    """

    mask: Frame
    pitch: int
    # In pixels, in descending order.
    areas: list[int]
    # The centroid of each, in pixels from the head's center.
    centers: list[tuple[int, int]]


def find_holes(frame: Frame, circle: Circle) -> Holes:
    """Return the holes in the face of the head at `circle`."""
    pixels, pitch = to_pixel_array(frame), compute_rim_pitch(circle)
    face_radius_steps = compute_face_radius(circle) // pitch
    background, seeds = _detect_seeds(pixels, *circle, pitch, face_radius_steps)
    if not len(seeds):
        return Holes(_EMPTY_MASK, pitch, [], [])
    mask, holes = np.zeros((2 * face_radius_steps + 1, 2 * face_radius_steps + 1), np.uint8), []
    for dx, dy in seeds.tolist():
        if not mask[face_radius_steps + dy, face_radius_steps + dx]:
            lattice = round_to_pixel(circle.x), round_to_pixel(circle.y), pitch, face_radius_steps
            queue = np.empty((mask.size, 2), np.int16)
            count = _flood_fill(pixels, lattice, background, dx, dy, queue, mask)
            x, y = (queue[:count].sum(axis=0, dtype=np.int64) * pitch // count).tolist()
            holes.append((count * pitch**2, (x, y)))
    holes.sort(reverse=True)
    return Holes(mask, pitch, [area for area, _ in holes], [center for _, center in holes])


@jit_kernel
def _detect_seeds(
    pixels: PixelArray, x: int, y: int, radius: int, pitch: int, face_radius_steps: int
) -> tuple[IntArray, IntArray]:
    """Return the background model, and each seed's (dx, dy) from the center in lattice steps."""
    lattice = round_to_pixel(x), round_to_pixel(y), pitch, face_radius_steps
    background = np.empty((4, pixels.shape[2]), np.int64)
    probes_per_row = 2 * face_radius_steps // _PROBE_STRIDE + 2
    seeds = np.empty((probes_per_row * probes_per_row, 2), np.int64)
    is_uniform = _fit_background_model(
        pixels, x, y, radius + _BACKGROUND_GAP * pitch * PIXEL, background
    )
    return background, seeds[
        : _probe_for_seeds(pixels, lattice, background, seeds) if is_uniform else 0
    ]


@jit_inline
def _fit_background_model(
    pixels: PixelArray, x: int, y: int, radius: int, background: IntArray
) -> bool:
    """Fill `background` from a ring around the head, and return whether the ring is uniform.

    Medians ignore a clamp or a second head.
    """
    height, width, channel_count = pixels.shape
    levels = np.empty(_BACKGROUND_SAMPLE_COUNT, np.int64)
    differences = np.empty(_BACKGROUND_SAMPLE_COUNT, np.int64)
    count, is_uniform = 0, True
    for channel in range(channel_count):
        count = 0
        for i in range(len(levels)):
            column, row = polar_to_pixel(x, y, radius, (2 * i + 1) * FULL_TURN // (2 * len(levels)))
            if 0 <= column < width - 1 and 0 <= row < height:
                levels[count] = pixels[row, column, channel]
                differences[count] = pixels[row, column + 1, channel] - levels[count]
                count += 1
        level = select_kth_abs(levels[:count], count // 2)
        for i in range(count):
            levels[i] -= level
        deviation = select_kth_abs(levels[:count], count // 2)
        # Both tolerances grow with the deviation, and by 1/16 of the level for uneven light.
        background[_LEVEL, channel] = level
        background[_PIXEL_TOLERANCE, channel] = 3 + 3 * deviation + level // 16
        background[_MEAN_TOLERANCE, channel] = 1 + deviation + level // 16
        background[_NOISE, channel] = select_kth_abs(differences[:count], count * 3 // 4) + 1
        is_uniform &= deviation <= _MAX_BACKGROUND_DEVIATION
    return is_uniform and count >= 4


@jit_inline
def _probe_for_seeds(
    pixels: PixelArray, lattice: Lattice, background: IntArray, seeds: IntArray
) -> int:
    """Fill `seeds` and return their count, or 0 if the face resembles the background."""
    x, y, pitch, face_radius_steps = lattice
    height, width, channel_count = pixels.shape
    seed_radius = _SMALL_SEED_RADIUS if _is_non_cork_color(background[_LEVEL]) else _SEED_RADIUS
    green_index, margin = channel_count // 2, seed_radius * pitch
    level, tolerance = background[_LEVEL, green_index], background[_PIXEL_TOLERANCE, green_index]
    seed_count = probe_count = near_match_count = 0
    for dy in range(-face_radius_steps + _SEED_RADIUS, face_radius_steps, _PROBE_STRIDE):
        if not margin <= y + dy * pitch < height - margin:
            continue
        row = pixels[y + dy * pitch]
        half_width = integer_sqrt(face_radius_steps * face_radius_steps - dy * dy)
        first = max(-half_width, -((x - margin) // pitch))
        last = min(half_width, (width - 1 - margin - x) // pitch)
        probe_count += (last - first) // _PROBE_STRIDE + 1
        for dx in range(first, last + 1, _PROBE_STRIDE):
            offset = abs(row[np.uint64(x + dx * pitch), green_index] - level)
            if offset > 2 * tolerance or not _matches_background(
                pixels, lattice, background, dx, dy, 2
            ):
                continue
            if offset <= tolerance and _is_seed(
                pixels, x + dx * pitch, y + dy * pitch, pitch, seed_radius, background
            ):
                seeds[seed_count, 0], seeds[seed_count, 1] = dx, dy
                seed_count += 1
            else:
                near_match_count += 1
    return seed_count if _PROBES_PER_NEAR_MATCH * near_match_count < probe_count else 0


@jit_inline
def _is_non_cork_color(levels: IntArray) -> bool:
    red, green, blue = levels[0], levels[len(levels) // 2], levels[len(levels) - 1]
    return bool(max(green, blue) > red + _NON_CORK_TINT or blue >= _NON_CORK_WHITE)


@jit_inline
def _matches_background(
    pixels: PixelArray,
    lattice: Lattice,
    background: IntArray,
    dx: int,
    dy: int,
    tolerance_factor: int,
) -> bool:
    x, y, pitch, face_radius_steps = lattice
    x, y = x + dx * pitch, y + dy * pitch
    height, width, channel_count = pixels.shape
    if dx * dx + dy * dy > face_radius_steps * face_radius_steps or not (
        0 <= x < width and 0 <= y < height
    ):
        return False
    is_match = True
    for channel in range(channel_count):
        offset = pixels[y, x, channel] - background[_LEVEL, channel]
        is_match &= abs(offset) <= tolerance_factor * background[_PIXEL_TOLERANCE, channel]
    return is_match


@jit_inline
def _is_seed(
    pixels: PixelArray, x: int, y: int, pitch: int, seed_radius: int, background: IntArray
) -> bool:
    """Return whether the square around a pixel has the background's mean color and uniformity."""
    count = (2 * seed_radius + 1) * (2 * seed_radius + 1)
    slack = _SEED_RADIUS - seed_radius  # The statistics of a small seed vary more.
    for channel in range(pixels.shape[2]):
        offset_sum = squared_sum = 0
        for dy in range(-seed_radius, seed_radius + 1):
            for dx in range(-seed_radius, seed_radius + 1):
                offset = (
                    pixels[y + dy * pitch, x + dx * pitch, channel] - background[_LEVEL, channel]
                )
                if abs(offset) > 2 * background[_PIXEL_TOLERANCE, channel]:
                    return False
                offset_sum, squared_sum = offset_sum + offset, squared_sum + offset * offset
        if abs(offset_sum) > count * (background[_MEAN_TOLERANCE, channel] + slack):
            return False
        noise = background[_NOISE, channel] + slack
        # The seed's standard deviation must not exceed 3/4 of the noise between adjacent pixels.
        if 16 * (squared_sum - offset_sum * offset_sum // count) > 9 * count * noise * noise:
            return False
    return True


@jit_kernel
def _flood_fill(
    pixels: PixelArray,
    lattice: Lattice,
    background: IntArray,
    dx: int,
    dy: int,
    queue: NDArray[np.int16],
    mask: Frame,
) -> int:
    """Mark in `mask` the background-colored region around the seed at (dx, dy); return its area."""
    face_radius_steps = lattice[3]
    mask[face_radius_steps + dy, face_radius_steps + dx], queue[0, 0], queue[0, 1] = 1, dx, dy
    queue_index, area = 0, 1
    while queue_index < area:
        for step_x, step_y in ((-1, 0), (1, 0), (0, -1), (0, 1)):
            dx, dy = queue[queue_index, 0] + step_x, queue[queue_index, 1] + step_y
            if (
                _matches_background(pixels, lattice, background, dx, dy, 1)
                and not mask[face_radius_steps + dy, face_radius_steps + dx]
            ):
                mask[face_radius_steps + dy, face_radius_steps + dx] = 1
                queue[area, 0] = dx
                queue[area, 1] = dy
                area += 1
        queue_index += 1
    return area
