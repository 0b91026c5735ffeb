"""Registers the two photos of a tray: finds the correspondences between their landmarks.

A photo's landmarks are its heads and then its empty holes. No lattice or lens model is assumed. Two
neighboring heads and their hypothetical partners give an initial similarity transform. It is
propagated outwards from landmark to landmark and corrected at each, so it follows any tilt and
distortion.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from math import isqrt
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np

from cork_shared.types import Circle
from cork_shared.vision.detection.geometry import compute_squared_distances, find_nearest
from cork_shared.vision.detection.tray import Detections
from cork_shared.vision.jit.compiler import jit_kernel
from cork_shared.vision.jit.integer_math import IntArray, integer_sqrt

# The fixed-point value of a slope of 1.
_SLOPE_ONE = 1024
# Slopes within about 9 degrees belong to one direction, and directions differ by at least 14.
_SLOPE_WINDOW, _SLOPE_BIN = _SLOPE_ONE // 6, _SLOPE_ONE // 4
# This many empty holes among the corks make a pattern that another tray is unlikely to share.
_MIN_GAP_COUNT = 3


def format_tray_position(row: int, column: int) -> str:
    """Return the tray position of a zero-based `row` and `column`: "A1" for (0, 0)."""
    letters = ""
    while row >= 0:
        letters, row = ascii_uppercase[row % 26] + letters, row // 26 - 1
    return f"{letters}{column + 1}"


def assign_grid_positions(landmarks: Sequence[Circle]) -> list[tuple[int, int]]:
    """Return a distinct zero-based (row, column) for each of `landmarks`."""
    points = np.array(landmarks, np.int64)
    x, y = _deskew_points(points)
    tolerance = int(np.sort(points[:, 2])[len(points) // 2]) * 3 // 4
    rows, columns = _assign_lines(x, y, tolerance), _assign_lines(y, x, tolerance)
    grid = list(zip(rows, columns, strict=True))
    if len(set(grid)) < len(grid):  # Loose corks form no columns, so they are counted in each row.
        counts: defaultdict[int, int] = defaultdict(int)
        for index in np.argsort(x, kind="stable").tolist():
            grid[index] = rows[index], counts[rows[index]]
            counts[rows[index]] += 1
    return grid


def has_gaps(positions: Sequence[tuple[int, int]]) -> bool:
    """Return whether (row, column) `positions` skip scattered holes, in rows and in columns."""
    transposed = [(column, row) for row, column in positions]
    return min(_count_gaps(positions), _count_gaps(transposed)) >= _MIN_GAP_COUNT


def _count_gaps(positions: Sequence[tuple[int, int]]) -> int:
    steps = [b[1] - a[1] for a, b in pairwise(sorted(positions)) if a[0] == b[0]]
    # Staggered rows use every second column.
    regular_step = 1 if 1 in steps else 2
    return sum(step > regular_step for step in steps)


def _deskew_points(points: IntArray) -> tuple[IntArray, IntArray]:
    """Return x and y rotated by the modal slope between neighbors, so that rows are horizontal."""
    dx, dy = (points[find_nearest(points, 3)[:, 1:], :2] - points[:, None, :2]).reshape(-1, 2).T
    is_horizontal = abs(dx) >= abs(dy)
    rises, runs = np.where(is_horizontal, dy, -dx), np.where(is_horizontal, dx | 1, dy | 1)
    slopes = np.sort(_SLOPE_ONE * rises // runs)
    window_ends = np.searchsorted(slopes, slopes + _SLOPE_WINDOW)
    counts = window_ends - np.arange(len(slopes))
    # Staggered rows show three directions about equally often, so the most horizontal is used.
    modes = np.flatnonzero(2 * counts > counts.max())
    medians = slopes[(modes + window_ends[modes]) // 2]
    slope = int(medians[(abs(medians) // _SLOPE_BIN * len(slopes) - counts[modes]).argmin()])
    norm = isqrt(_SLOPE_ONE**2 + slope**2)
    x, y = points[:, 0], points[:, 1]
    return (x * _SLOPE_ONE + y * slope) // norm, (y * _SLOPE_ONE - x * slope) // norm


def _assign_lines(longitudinal: IntArray, lateral: IntArray, tolerance: int) -> list[int]:
    """Return each point's line index. Lines are tracked point by point, as a lens bends them."""
    lines: list[list[int]] = []
    line_ends = np.empty(len(longitudinal), np.int64)
    for point in np.argsort(longitudinal, kind="stable").tolist():
        distances = abs(line_ends[: len(lines)] - lateral[point])
        line = int(distances.argmin()) if lines and distances.min() < tolerance else len(lines)
        if line == len(lines):
            lines.append([])
        lines[line].append(point)
        line_ends[line] = lateral[point]
    lines.sort(key=lambda points: lateral[points].sum() // len(points))
    line_indices = [0] * len(longitudinal)
    for line, points in enumerate(lines):
        for point in points:
            line_indices[point] = line
    return line_indices


NO_PARTNER = -1

# How many central heads start a propagation, and how many are tried as the partner of each.
_ANCHOR_COUNT, _CANDIDATE_COUNT = 3, 16
_TRANSFORM_BITS = 12
# These bits hold the index of any of the 2,000 landmarks that a photo can have.
_INDEX_BITS = 12
# A third of each residual corrects the transform, and the rest is the cork's play in its hole.
_GAIN_DIVISOR = 3


class Registration(NamedTuple):
    """One hypothesis of how the source photo maps onto the target photo."""

    # A tray that was turned over shows its pattern mirrored.
    is_mirrored: bool
    # For each source landmark: the index of its partner in the target or `NO_PARTNER`, and the
    # partner's observed or predicted (x, y) in 1/256 px.
    partners: IntArray
    locations: IntArray
    # Over both photos: the heads whose partner is no head, and the landmarks without a partner.
    unmatched_head_count: int
    unmatched_landmark_count: int


def stack_landmarks(detections: Detections) -> IntArray:
    """Return the (n, 3) circles of the heads and then the empty holes."""
    return np.array(detections.heads + detections.empty_holes, np.int64)


def find_registrations(source: Detections, target: Detections) -> list[Registration]:
    """Return the hypotheses that map `source` onto `target`, the best first; some may be equal."""
    sources, targets = stack_landmarks(source), stack_landmarks(target)
    source_heads, target_heads = sources[: len(source.heads)], targets[: len(target.heads)]
    registrations: list[Registration] = []
    for anchor, neighbor in _select_anchors(source_heads):
        hypotheses, is_mirrored = _create_hypotheses(source_heads, anchor, neighbor, target_heads)
        partners, locations = _match_landmarks(sources, targets, anchor, hypotheses)
        is_matched = partners != NO_PARTNER
        is_head_pair = (is_matched & (partners < len(target_heads)))[:, : len(source_heads)]
        head_counts = len(source_heads) + len(target_heads) - 2 * is_head_pair.sum(axis=1)
        landmark_counts = len(sources) + len(targets) - 2 * is_matched.sum(axis=1)
        counts = head_counts.tolist(), landmark_counts.tolist()
        registrations += map(Registration, is_mirrored, partners, locations, *counts)
    return sorted(registrations, key=_compute_rank)


def _compute_rank(registration: Registration) -> tuple[int, bool]:
    unmatched_count = registration.unmatched_head_count + registration.unmatched_landmark_count
    return unmatched_count, not registration.is_mirrored


def _find_central_heads(heads: IntArray, count: int) -> list[int]:
    centroid = heads.sum(axis=0, keepdims=True) // len(heads)
    return list(find_nearest(heads, count, centroid)[0].tolist())


def _select_anchors(heads: IntArray) -> list[tuple[int, int]]:
    """Return several pairs of neighbors, since any one cork may be missing from the target."""
    pairs: list[tuple[int, int]] = []
    for anchor in _find_central_heads(heads, _ANCHOR_COUNT):
        neighbors = find_nearest(heads, 2 * _ANCHOR_COUNT, heads[[anchor]])[0, 1:].tolist()
        used_indices = {index for pair in pairs for index in pair}
        unused_neighbors = (index for index in neighbors if index not in used_indices)
        pairs.append((anchor, next(unused_neighbors, neighbors[0])))
    return pairs


def _create_hypotheses(
    sources: IntArray, anchor: int, neighbor: int, targets: IntArray
) -> tuple[IntArray, list[bool]]:
    """Return rows of the anchor's partner and a 2 by 2 matrix, and whether each matrix mirrors."""
    dx, dy = (sources[neighbor, :2] - sources[anchor, :2]).tolist()
    squared_length = dx * dx + dy * dy
    source_radius, target_radius = (
        int(np.sort(heads[:, 2])[len(heads) // 2]) for heads in (sources, targets)
    )
    expected_length = isqrt(squared_length) * target_radius // source_radius
    candidates = np.array(_find_central_heads(targets, _CANDIDATE_COUNT))
    squared_distances = compute_squared_distances(targets[candidates], targets)
    # Tilt and the corks' play change a distance by up to a quarter.
    partners, neighbor_partners = np.nonzero(
        (squared_distances > (expected_length * 4 // 5) ** 2)
        & (squared_distances < (expected_length * 5 // 4) ** 2)
    )
    partners = candidates[partners]
    u, v = (targets[neighbor_partners, :2] - targets[partners, :2]).T << _TRANSFORM_BITS
    cos, sin = (u * dx + v * dy) // squared_length, (v * dx - u * dy) // squared_length
    rotations = np.column_stack([partners, cos, -sin, sin, cos])
    cos, sin = (u * dx - v * dy) // squared_length, (v * dx + u * dy) // squared_length
    reflections = np.column_stack([partners, cos, sin, sin, -cos])
    is_mirrored = [False] * len(partners) + [True] * len(partners)
    return np.concatenate([rotations, reflections]), is_mirrored


def _build_spanning_tree(landmarks: IntArray, anchor: int) -> IntArray:
    """Return rows of a landmark and the nearest earlier one, from `anchor` outwards."""
    order = find_nearest(landmarks, len(landmarks), landmarks[[anchor]])[0]
    squared_distances = compute_squared_distances(landmarks[order], landmarks[order])
    squared_distances[np.triu(np.ones(squared_distances.shape, bool))] = np.iinfo(np.int64).max
    return np.column_stack([order, order[squared_distances.argmin(axis=1)]])


def _match_landmarks(
    sources: IntArray, targets: IntArray, anchor: int, hypotheses: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the `partners` and `locations` of a `Registration` for each of `hypotheses`."""
    partners = np.empty((len(hypotheses), len(sources)), np.int64)
    locations = np.empty((len(hypotheses), len(sources), 2), np.int64)
    transforms = np.empty((len(sources), 4), np.int64)
    is_used = np.zeros((len(hypotheses), len(targets)), np.int64)
    tree, columns = _build_spanning_tree(sources, anchor), targets.T.copy()
    _propagate_matches(sources, columns, tree, hypotheses, transforms, is_used, partners, locations)
    return partners, locations


@jit_kernel
def _propagate_matches(
    sources: IntArray,
    targets: IntArray,
    tree: IntArray,
    hypotheses: IntArray,
    transforms: IntArray,
    is_used: IntArray,
    partners: IntArray,
    locations: IntArray,
) -> None:
    """`targets` is transposed to (3, n), so that the nearest-neighbor search is vectorized."""
    for hypothesis in range(len(hypotheses)):
        partner, location = partners[hypothesis], locations[hypothesis]
        anchor, first = tree[0, 0], hypotheses[hypothesis, 0]
        partner[anchor], is_used[hypothesis, first] = first, 1
        location[anchor, 0], location[anchor, 1] = targets[0, first], targets[1, first]
        for i in range(4):
            transforms[anchor, i] = hypotheses[hypothesis, 1 + i]
        for step in range(1, len(tree)):
            node, parent = tree[step, 0], tree[step, 1]
            dx, dy = sources[node, 0] - sources[parent, 0], sources[node, 1] - sources[parent, 1]
            u = (transforms[parent, 0] * dx + transforms[parent, 1] * dy) >> _TRANSFORM_BITS
            v = (transforms[parent, 2] * dx + transforms[parent, 3] * dy) >> _TRANSFORM_BITS
            x, y = location[parent, 0] + u, location[parent, 1] + v
            # The low bits carry the index through the search for the minimum.
            min_key = 1 << 62
            for index in range(targets.shape[1]):
                error_x, error_y = targets[0, index] - x, targets[1, index] - y
                squared_error = error_x * error_x + error_y * error_y
                min_key = min(min_key, squared_error << _INDEX_BITS | index)
            nearest = min_key & ((1 << _INDEX_BITS) - 1)
            # The prediction's error grows with the length of the step.
            tolerance = targets[2, nearest] * 2 // 3 + integer_sqrt(u * u + v * v) // 12
            error_x = error_y = 0
            partner[node] = NO_PARTNER
            if min_key >> _INDEX_BITS < tolerance * tolerance and not is_used[hypothesis, nearest]:
                partner[node], is_used[hypothesis, nearest] = nearest, 1
                error_x, error_y = targets[0, nearest] - x, targets[1, nearest] - y
            location[node, 0], location[node, 1] = x + error_x, y + error_y
            for i in range(4):
                error, delta = error_x if i < 2 else error_y, dy if i % 2 else dx
                update = (error * delta << _TRANSFORM_BITS) // (_GAIN_DIVISOR * (dx * dx + dy * dy))
                transforms[node, i] = transforms[parent, i] + update
