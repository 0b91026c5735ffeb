"""Detects text or a logo that is printed or branded on a head.

Cork's own dark marks are parallel channels, and pits whose depth varies. A print has edges in all
directions, and the same level of ink behind each. So the cue is the number of edge pixels that lie
across the head's main direction and share one dark level.
"""

from dataclasses import replace

import numpy as np

from cork_shared.core.message import Message
from cork_shared.types import Head
from cork_shared.vision.features.filters import (
    MARGIN,
    PATCH_SIZE,
    Patch,
    flatten_patch,
    make_disk_mask,
    mul_int32,
)
from cork_shared.vision.features.normalize import CORK_LEVEL
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.integer_math import COSINES, FULL_TURN, SINES

PRINTED_HEAD = Message(
    "a head is printed or branded, and the print would count as pores; "
    "grade the piece by eye, or grade corks before they are marked",
    id="piece.printed",
)

# Chips and the rim's own shading lie outside this mask.
_INNER_MASK = make_disk_mask(PATCH_SIZE, 880, 890).ravel()
# The difference across two pixels of the smoothed intensity that makes an edge.
_MIN_GRADIENT = CORK_LEVEL // 5
# A stroke keeps its level, within the second number, for this far along its edge. A pore does not.
_STROKE_LENGTH, _LEVEL_TOLERANCE = 5, 10
# The directions in half a turn, and how many on each side of the main one count as along it.
_DIRECTION_COUNT, _MAIN_HALF_WIDTH = 16, 2
_BOUNDARY_COSINES, _BOUNDARY_SINES = (
    table[np.arange(1, 2 * _DIRECTION_COUNT, 2) * FULL_TURN // (4 * _DIRECTION_COUNT)]
    for table in (COSINES, SINES)
)
# Ink spans two bins of this many levels. The first bins are left out, since a camera may clip pits
# to black.
_BIN_WIDTH, _FIRST_BIN, _BIN_COUNT = 6, 1, 30
# A score counts the edge pixels of one level beyond this fraction of all the crosswise ones.
_CHANCE_DIVISOR = 4
# The score that shows a print on one head, and that which shows one if both heads reach it.
_MIN_SCORE, _MIN_SCORE_OF_BOTH = 42, 17


def flag_print(heads: tuple[Head, ...]) -> tuple[Head, ...]:
    """Return a piece's `heads`, with a reason to abstain if their `print_score`s show a print.

    The print's shapes are no defects, so none is reported.
    """
    scores = [head.print_score for head in heads]
    if max(scores) < _MIN_SCORE and min(scores) < _MIN_SCORE_OF_BOTH:
        return heads
    return tuple(
        replace(head, abstain_reason=head.abstain_reason or PRINTED_HEAD, defects=None)
        for head in heads
    )


@jit_kernel
def compute_print_score(intensity: Patch, smoothed: Patch) -> int:
    """Return the count of crosswise edge pixels of one level, less what chance would give."""
    counts = np.zeros((_DIRECTION_COUNT, _BIN_COUNT + 1), np.int64)
    totals = np.zeros(_DIRECTION_COUNT, np.int64)
    levels, smooth, inner = flatten_patch(intensity), flatten_patch(smoothed), _INNER_MASK
    energies = np.zeros(PATCH_SIZE * PATCH_SIZE, np.int32)
    for index in range(PATCH_SIZE, PATCH_SIZE * (PATCH_SIZE - 1)):
        dx, dy = _compute_gradient(smooth, index)
        energies[index] = mul_int32(dx, dx) + mul_int32(dy, dy)
    for index in range(MARGIN * PATCH_SIZE, PATCH_SIZE * (PATCH_SIZE - MARGIN)):
        energy = energies[index]
        if energy <= _MIN_GRADIENT * _MIN_GRADIENT or not inner[index]:
            continue
        dx, dy = _compute_gradient(smooth, index)
        # The step to the neighbor that is nearest to the gradient's direction.
        step_x = (1 if dx > 0 else -1) * (4 * dx * dx >= energy)
        step_y = (1 if dy > 0 else -1) * (4 * dy * dy >= energy)
        normal, tangent = step_y * PATCH_SIZE + step_x, step_x * PATCH_SIZE - step_y
        if energies[index - normal] < energy >= energies[index + normal]:
            direction = _quantize_direction(dx, dy)
            totals[direction] += 1
            level = _find_stroke_level(levels, index, normal, tangent)
            if level >= 0:
                counts[direction, min(level // _BIN_WIDTH, _BIN_COUNT)] += 1
    main_direction = main_count = 0
    for direction in range(_DIRECTION_COUNT):
        count = 0
        for offset in range(-_MAIN_HALF_WIDTH, _MAIN_HALF_WIDTH + 1):
            count += totals[(direction + offset) % _DIRECTION_COUNT]
        if count > main_count:
            main_direction, main_count = direction, count
    total = max_count = previous_count = 0
    for level_bin in range(_BIN_COUNT + 1):
        count = 0
        for offset in range(_MAIN_HALF_WIDTH + 1, _DIRECTION_COUNT - _MAIN_HALF_WIDTH):
            count += counts[(main_direction + offset) % _DIRECTION_COUNT, level_bin]
        if _FIRST_BIN < level_bin < _BIN_COUNT:
            max_count = max(max_count, previous_count + count)
        total, previous_count = total + count, count
    return max_count - total // _CHANCE_DIVISOR


@jit_inline
def _find_stroke_level(levels: Patch, index: int, normal: int, tangent: int) -> int:
    """Return the level behind the edge at flat `index`, or -1 if it does not last along it."""
    level = min(levels[index - normal], levels[index - 2 * normal])
    for other in (index - _STROKE_LENGTH * tangent, index + _STROKE_LENGTH * tangent):
        if abs(min(levels[other - normal], levels[other - 2 * normal]) - level) < _LEVEL_TOLERANCE:
            return int(level)
    return -1


@jit_inline
def _compute_gradient(levels: Patch, index: int) -> tuple[int, int]:
    dx = levels[index + 1] - levels[index - 1]
    return dx, levels[index + PATCH_SIZE] - levels[index - PATCH_SIZE]


@jit_inline
def _quantize_direction(dx: int, dy: int) -> int:
    """Return the index of the direction nearest to (`dx`, `dy`) or its opposite."""
    sign, direction = (1 if dy >= 0 else -1), 0
    for i in range(_DIRECTION_COUNT):
        direction += sign * (dy * _BOUNDARY_COSINES[i] - dx * _BOUNDARY_SINES[i]) > 0
    return direction % _DIRECTION_COUNT
