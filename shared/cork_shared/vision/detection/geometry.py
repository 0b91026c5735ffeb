"""Geometry of circles: the measured face, distances and nearest neighbors."""

from math import isqrt

import numpy as np

from cork_shared.core.fixed_point import divide_rounded
from cork_shared.types import PIXEL, Circle
from cork_shared.vision.jit.integer_math import IntArray

FACE_PERCENT_OF_RADIUS = 96
# In 1/25600 px: a little over the 0.005 px by which printing to two decimals can move a value.
_TIE_MARGIN = 150
# In 1/256 px: the smallest shift that always clears the margin.
_TIE_SHIFT = 2


def compute_face_radius(circle: Circle) -> int:
    """Return the radius of the face of `circle`, in whole pixels."""
    return divide_rounded(circle.radius * FACE_PERCENT_OF_RADIUS, 100 * PIXEL)


def avoid_rounding_ties(circle: Circle) -> Circle:
    """Return `circle` moved by at most 0.01 px, so that every rounding mode gives the same face.

    This also holds after the circle has been printed to two decimals.
    """
    x, y, radius = circle
    return Circle(
        _avoid_tie(x, 100), _avoid_tie(y, 100), _avoid_tie(radius, FACE_PERCENT_OF_RADIUS)
    )


def _avoid_tie(subpixels: int, percent: int) -> int:
    offset_from_tie = subpixels * percent % (100 * PIXEL) - 50 * PIXEL
    if abs(offset_from_tie) >= _TIE_MARGIN:
        return subpixels
    return subpixels + (_TIE_SHIFT if offset_from_tie >= 0 else -_TIE_SHIFT)


def compute_center_distance(first: Circle, second: Circle) -> int:
    """Return the distance between two centers, in 1/256 px."""
    return isqrt((first.x - second.x) ** 2 + (first.y - second.y) ** 2)


def compute_squared_distances(queries: IntArray, points: IntArray) -> IntArray:
    """Return the (len(queries), len(points)) matrix, for input rows that start with x and y."""
    dx, dy = (queries[:, axis, None] - points[:, axis] for axis in range(2))
    squared_distances: IntArray = dx * dx + dy * dy
    return squared_distances


def find_nearest(points: IntArray, count: int, queries: IntArray | None = None) -> IntArray:
    """Return the indices of the `count` `points` nearest to each query, the nearest first.

    Rows start with x and y. `queries` defaults to `points`, so each is its own first neighbor.
    """
    squared_distances = compute_squared_distances(points if queries is None else queries, points)
    # The index in the low digits breaks ties in the same way on every machine.
    keys = squared_distances * len(points) + np.arange(len(points))
    count = min(count, len(points))
    indices: IntArray = np.sort(np.partition(keys, count - 1)[:, :count]) % len(points)
    return indices
