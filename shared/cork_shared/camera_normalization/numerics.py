"""Interpolation and least squares that give identical results on every processor.

A tray's camera transform is fitted wherever the tray is graded, and rig and laptop must agree on
it.
"""

from collections.abc import Sequence

import numpy as np

from cork_shared.vision.jit.integer_math import IntArray

# The solution of a singular system is clipped to this, so that later products fit int64.
_MAX_SOLUTION = 1 << 40


def locate_segments(values: IntArray, knots: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return for each value its segment in `knots`: the index, the offset and the length."""
    segment = np.searchsorted(knots, values).clip(1, len(knots) - 1) - 1
    return segment, values - knots[segment], knots[segment + 1] - knots[segment]


def interpolate_linear(values: IntArray, knots: IntArray, heights: IntArray) -> IntArray:
    """Return the piecewise linear function of (`knots`, `heights`) at `values`, rounded down."""
    segment, offset, length = locate_segments(values, knots)
    return np.asarray(
        (heights[segment] * (length - offset) + heights[segment + 1] * offset) // length
    )


def solve_least_squares(rows: IntArray, targets: IntArray, scale: int = 1) -> IntArray:
    """Return `scale` times the x that minimizes |`rows` @ x - `targets`|, rounded.

    The normal equations are summed in integers. The elimination uses only single IEEE operations in
    a fixed order, which round alike everywhere; LAPACK's do not.
    """
    system = (rows.T @ np.column_stack([rows, targets])).astype(np.float64)
    for pivot in range(len(system)):
        row = system[pivot] / max(system[pivot, pivot], 1.0)
        system -= np.multiply.outer(system[:, pivot], row)
        system[pivot] = row
    return np.round(system[:, -1] * scale).clip(-_MAX_SOLUTION, _MAX_SOLUTION).astype(np.int64)


def compute_median(values: Sequence[int] | IntArray) -> int:
    """Return the upper median of `values`."""
    return int(sorted(values)[len(values) // 2])
