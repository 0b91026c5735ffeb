"""Segments single defects and measures them: pores, cracks, chips and fine cracks."""

from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cork_shared.vision.features.filters import (
    FACE_MASK,
    FULL_WEIGHT,
    HEAD_DIAMETER,
    MARGIN,
    PATCH_SIZE,
    Patch,
    allocate_patch,
    flatten_patch,
    mul_int32,
    to_int32,
)
from cork_shared.vision.features.normalize import CORK_LEVEL
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.integer_math import COSINES, FULL_TURN, SINE_BITS, SINES, IntArray

# Lengths are in 1/LENGTH_SCALE of a patch pixel.
LENGTH_SCALE = 100
# A blob's weight in the soft count rises from 0 at the first area, in patch pixels, to 1 at
# `COUNT_SCALE` more.
_SPECK_AREA, COUNT_SCALE = 2, 6

Int32Array = NDArray[np.int32]

# The chamfer distances of a diagonal step and of a knight's move.
_DIAGONAL_DISTANCE, _KNIGHT_DISTANCE = 141, 221
# A blob's length is its largest caliper (Feret) diameter over this many directions.
_DIRECTION_COUNT = 16
_DIRECTION_X, _DIRECTION_Y = (
    table[: FULL_TURN // 2 : FULL_TURN // (2 * _DIRECTION_COUNT)].astype(np.int32)
    for table in (COSINES, SINES)
)


class BlobStatistics(NamedTuple):
    """The sizes and the number of the 8-connected components of a thresholded patch."""

    # Each is the maximum over all blobs. `smooth_width` does not jump by whole pixels.
    width: int
    smooth_width: int
    length: int
    area: int
    # The number of blobs, in 1/COUNT_SCALE.
    soft_count: int
    # The sum of the patch's values over the longest blob.
    longest_blob_sum: int


def measure_blobs(patch: Patch, threshold: int, with_widths: bool = True) -> BlobStatistics:
    """Return the statistics of the blobs of `patch` whose values are below `threshold`.

    No blob may come within two pixels of the border. The widths are 0 unless `with_widths` is set.
    """
    return BlobStatistics(*_measure_components(patch, threshold, with_widths))


@jit_kernel
def _measure_components(patch: Patch, threshold: int, with_widths: bool) -> tuple[int, ...]:
    run_starts, run_ends, parents, areas = _label_runs(patch, threshold)
    max_area = soft_count = 0
    for run in range(len(areas)):
        max_area = max(max_area, areas[run])
        soft_count += min(max(areas[run] - _SPECK_AREA, 0), COUNT_SCALE)
    width, smooth_width = _measure_widths(run_starts, run_ends) if with_widths else (0, 0)
    length, longest_root, _, _ = _measure_calipers(run_starts, run_ends, parents)
    values, total = flatten_patch(patch), 0
    for run in range(longest_root, len(parents)):
        if parents[run] == longest_root:
            for index in range(run_starts[run], run_ends[run] + 1):
                total += values[np.uint64(index)]
    return width, smooth_width, length, max_area, soft_count, total


class Blob(NamedTuple):
    """One 8-connected component. Positions are from the patch's center, in the unit of lengths."""

    area: int
    # The pixels below half of the threshold, and the sum of all its values.
    deep_area: int
    value_sum: int
    # Its box along its longest chord: the center, the sides, and the angle in 1/FULL_TURN.
    x: int
    y: int
    length: int
    breadth: int
    angle: int
    # The diameter and the center of its largest inscribed circle.
    width: int
    core_x: int
    core_y: int

    @property
    def equivalent_diameter(self) -> int:
        return compute_equivalent_diameter(self.area * LENGTH_SCALE**2)


_BLOB_FIELD_COUNT = len(Blob._fields)


def compute_equivalent_diameter(area: int) -> int:
    """Return the diameter of a disk of `area`; 355/113 approximates pi."""
    return isqrt(area * 4 * 113 // 355)


def list_blobs(patch: Patch, threshold: int, min_area: int) -> list[Blob]:
    """Return the blobs that `measure_blobs` summarizes, if they have `min_area` pixels or more."""
    return list(map(Blob._make, _describe_components(patch, threshold, min_area).tolist()))


@jit_kernel
def _describe_components(patch: Patch, threshold: int, min_area: int) -> IntArray:
    run_starts, run_ends, parents, areas = _label_runs(patch, threshold)
    _, _, highs, lows = _measure_calipers(run_starts, run_ends, parents)
    distances, values = _compute_distances(run_starts, run_ends), flatten_patch(patch)
    table = np.zeros((len(parents), _BLOB_FIELD_COUNT), np.int64)
    rows, count = np.empty(len(parents), np.int32), 0
    center = (PATCH_SIZE - 1) * LENGTH_SCALE // 2
    for run in range(len(parents)):
        root = parents[run]
        if areas[root] < min_area:
            continue
        if root == run:
            rows[root], count = count, count + 1
            x, y, length, breadth, angle = _fit_box(highs[root], lows[root])
            row = table[rows[root]]
            row[0], row[3], row[4] = areas[root], x - center, y - center
            row[5], row[6], row[7] = length, breadth, angle
        row = table[rows[root]]
        for index in range(run_starts[run], run_ends[run] + 1):
            value, width = values[index], 2 * distances[index] + LENGTH_SCALE // 2
            row[1], row[2] = row[1] + (2 * value < threshold), row[2] + value
            if width > row[8]:
                row[8], row[9] = width, index % PATCH_SIZE * LENGTH_SCALE - center
                row[10] = index // PATCH_SIZE * LENGTH_SCALE - center
    return table[:count]


@jit_inline
def _fit_box(highs: Int32Array, lows: Int32Array) -> tuple[int, int, int, int, int]:
    """Return the x, y, length, breadth and angle of a `Blob` from its extreme projections."""
    along = 0
    for direction in range(_DIRECTION_COUNT):
        if highs[direction] - lows[direction] > highs[along] - lows[along]:
            along = direction
    across = (along + _DIRECTION_COUNT // 2) % _DIRECTION_COUNT
    along_sum, across_sum = highs[along] + lows[along], highs[across] + lows[across]
    x = along_sum * _DIRECTION_X[along] + across_sum * _DIRECTION_X[across]
    y = along_sum * _DIRECTION_Y[along] + across_sum * _DIRECTION_Y[across]
    return (
        x * LENGTH_SCALE >> 2 * SINE_BITS + 1,
        y * LENGTH_SCALE >> 2 * SINE_BITS + 1,
        _convert_extent(highs[along] - lows[along]),
        _convert_extent(highs[across] - lows[across]),
        along * FULL_TURN // (2 * _DIRECTION_COUNT),
    )


@jit_inline
def _convert_extent(extent: int) -> int:
    """Return the length of a blob whose pixel centers span the projection `extent`."""
    return (extent * LENGTH_SCALE >> SINE_BITS) + LENGTH_SCALE // 2


@jit_inline
def _label_runs(
    patch: Patch, threshold: int
) -> tuple[Int32Array, Int32Array, Int32Array, Int32Array]:
    """Return the runs' starts and ends, each run's root, and the area of the blob at each root."""
    run_starts, run_ends = _encode_runs(patch, threshold)
    parents = _link_runs(run_starts, run_ends)
    areas = np.empty(len(parents), np.int32)
    for run in range(len(parents)):
        areas[run], parents[run] = 0, parents[parents[run]]
        areas[parents[run]] += run_ends[run] - run_starts[run] + 1
    return run_starts, run_ends, parents, areas


@jit_inline
def _encode_runs(patch: Patch, threshold: int) -> tuple[Int32Array, Int32Array]:
    """Return the flat indices of the first and the last pixel of each run, in raster order."""
    flat, transitions = flatten_patch(patch), np.empty((PATCH_SIZE - 1) * PATCH_SIZE, np.uint8)
    level = np.int16(threshold)
    for index in range(len(transitions)):
        transitions[index] = (flat[index] < level) != (flat[index + 1] < level)
    # Transitions are rare, so eight pixels are tested at once. Counting avoids branch
    # mispredictions.
    words, word_starts = transitions.view(np.int64), np.empty(len(transitions) // 8, np.int32)
    word_count = 0
    for word_index in range(len(words)):
        word_starts[np.uint64(word_count)] = 8 * word_index
        word_count += words[word_index] != 0
    borders, count = np.empty(8 * word_count + 1, np.int32), 0
    for start_index in range(word_count):
        for i in range(8):
            borders[np.uint64(count)] = word_starts[start_index] + i
            count += transitions[np.uint64(word_starts[start_index] + i)] > 0
    run_starts, run_ends = np.empty(count // 2, np.int32), np.empty(count // 2, np.int32)
    for run in range(len(run_starts)):
        run_starts[run], run_ends[run] = borders[2 * run] + 1, borders[2 * run + 1]
    return run_starts, run_ends


@jit_inline
def _compute_distances(run_starts: Int32Array, run_ends: Int32Array) -> Patch:
    """Return the flat chamfer distance transform: row distances, swept down and then up."""
    distances = np.zeros(PATCH_SIZE * PATCH_SIZE, np.int16)
    for run in range(len(run_starts)):
        for index in range(run_starts[run], run_ends[run] + 1):
            distances[np.uint64(index)] = (
                min(index - run_starts[run], run_ends[run] - index) + 1
            ) * LENGTH_SCALE
    if not len(run_starts):
        return distances
    top, bottom = run_starts[0] // PATCH_SIZE, run_starts[-1] // PATCH_SIZE
    for y in range(top, bottom + 1):
        _propagate_distances(distances, y * PATCH_SIZE, -PATCH_SIZE)
    for y in range(bottom, top - 1, -1):
        _propagate_distances(distances, y * PATCH_SIZE, PATCH_SIZE)
    return distances


@jit_inline
def _measure_widths(run_starts: Int32Array, run_ends: Int32Array) -> tuple[int, int]:
    """Return the diameter of the largest inscribed circle, plain and smoothed."""
    if not len(run_starts):
        return 0, 0
    distances = _compute_distances(run_starts, run_ends)
    max_distance = max_neighbor_sum = np.int16(0)
    for index in range(PATCH_SIZE, PATCH_SIZE * (PATCH_SIZE - 1)):
        max_distance = max(max_distance, distances[index])
        neighbor_sum = (
            distances[index - 1]
            + distances[index + 1]
            + distances[index - PATCH_SIZE]
            + distances[index + PATCH_SIZE]
        )
        max_neighbor_sum = max(max_neighbor_sum, np.int16(neighbor_sum))
    # The circle's true center lies between pixels, and blur erodes its edge slightly.
    return 2 * int(max_distance) + LENGTH_SCALE // 2, int(
        max_neighbor_sum
    ) // 2 + 3 * LENGTH_SCALE // 2


@jit_inline
def _propagate_distances(distances: Patch, start: int, row_step: int) -> None:
    """Update the row at flat index `start` from the two rows that were swept before it."""
    row, previous_row = distances[start + MARGIN :], distances[start + row_step + MARGIN - 2 :]
    earlier_row = distances[start + 2 * row_step + MARGIN - 1 :]
    for x in range(HEAD_DIAMETER):
        diagonal = np.int16(min(previous_row[x + 1], previous_row[x + 3]) + _DIAGONAL_DISTANCE)
        knight = np.int16(
            min(previous_row[x], previous_row[x + 4], earlier_row[x], earlier_row[x + 2])
            + _KNIGHT_DISTANCE
        )
        row[x] = min(row[x], np.int16(previous_row[x + 2] + LENGTH_SCALE), diagonal, knight)


@jit_inline
def _measure_calipers(
    run_starts: Int32Array, run_ends: Int32Array, parents: Int32Array
) -> tuple[int, int, Int32Array, Int32Array]:
    """Return the largest caliper diameter of any blob, and the index of that blob's first run.

    They are followed by the largest and the smallest projection of each blob on each direction.
    """
    shape = len(parents), _DIRECTION_COUNT
    highs, lows = np.empty(shape, np.int32), np.empty(shape, np.int32)
    length = longest_root = 0
    for run in range(len(parents)):
        root = parents[run]
        y, x = divmod(run_starts[run], PATCH_SIZE)
        extent = to_int32(0)
        for direction in range(_DIRECTION_COUNT):
            start = to_int32(
                mul_int32(x, _DIRECTION_X[direction]) + mul_int32(y, _DIRECTION_Y[direction])
            )
            end = to_int32(
                start + mul_int32(run_ends[run] - run_starts[run], _DIRECTION_X[direction])
            )
            high, low = max(start, end), min(start, end)
            if root != run:
                high, low = max(high, highs[root, direction]), min(low, lows[root, direction])
            highs[root, direction], lows[root, direction] = high, low
            extent = max(extent, to_int32(high - low))
        diameter = _convert_extent(extent)
        if diameter > length:
            length, longest_root = diameter, root
    return length, longest_root, highs, lows


@jit_inline
def _link_runs(run_starts: Int32Array, run_ends: Int32Array) -> Int32Array:
    """Return each run's union-find parent, an earlier run. A blob's first run is its own parent."""
    parents = np.empty(len(run_starts), np.int32)
    above = 0
    for run in range(len(run_starts)):
        parents[run] = root = run
        while run_ends[above] < run_starts[run] - PATCH_SIZE - 1:
            above += 1
        neighbor = above
        while run_starts[neighbor] <= run_ends[run] - PATCH_SIZE + 1:
            neighbor_root = neighbor
            while parents[neighbor_root] != neighbor_root:
                neighbor_root = parents[neighbor_root]
            earliest = min(root, neighbor_root)
            parents[root] = parents[neighbor_root] = parents[run] = earliest
            root, neighbor = earliest, neighbor + 1
    return parents


# A defect is darker than half the level of defect-free cork.
DEFECT_THRESHOLD = CORK_LEVEL // 2
# A crack narrower than a patch pixel never gets that dark, but it has high local contrast.
_HAIRLINE_THRESHOLD, _HAIRLINE_CONTRAST = CORK_LEVEL * 3 // 4, CORK_LEVEL * 75 // 1000
# A sorter sees a pore together with its brown edge, so this threshold is higher.
PORE_THRESHOLD = CORK_LEVEL * 58 // 100

CHIP_RAY_COUNT = 256
# A chip spans at least this many rays, 1.5 mm on a stopper; a channel's mouth is narrower.
MIN_CHIP_RAY_COUNT = 6
# Rays start at 95% of the radius, inside the zone where the background blends in.
_FACE_RADIUS = HEAD_DIAMETER * 95 // 200


@jit_kernel
def enhance_hairlines(intensity: Patch, smoothed: Patch) -> Patch:
    """Return `intensity` with hairline cracks darkened to the level of other defects."""
    levels = flatten_patch(intensity)
    local_means = flatten_patch(smoothed)
    face = flatten_patch(FACE_MASK)
    patch, enhanced = allocate_patch()
    for index in range(PATCH_SIZE * PATCH_SIZE):
        level = levels[index]
        has_contrast = np.int16(local_means[index] - level) > _HAIRLINE_CONTRAST
        is_hairline = has_contrast & (level < _HAIRLINE_THRESHOLD) & (face[index] == FULL_WEIGHT)
        enhanced[index] = level >> 1 if is_hairline else level
    return patch


@jit_kernel
def suppress_grain(intensity: Patch, smoothed: Patch) -> Patch:
    """Return `intensity`, smoothed just enough that grain neither creates nor splits pores."""
    levels, local_means = flatten_patch(intensity), flatten_patch(smoothed)
    patch, blended = allocate_patch()
    for index in range(PATCH_SIZE * PATCH_SIZE):
        blended[index] = np.int16(levels[index] + local_means[index]) >> 1
    # Smoothing leaves the outermost rows at zero.
    for index in range(2 * PATCH_SIZE):
        blended[index] = blended[PATCH_SIZE * PATCH_SIZE - 1 - index] = CORK_LEVEL
    return patch


@jit_kernel
def measure_chip_depths(intensity: Patch) -> IntArray:
    """Return the depth of a chip at each ray, in 1/LENGTH_SCALE of a patch pixel.

    It is the distance from the rim over which the ray and the next few all stay inside a defect.
    """
    depths = np.empty(CHIP_RAY_COUNT, np.int64)
    for ray in range(CHIP_RAY_COUNT):
        cosine, sine = (
            COSINES[ray * FULL_TURN // CHIP_RAY_COUNT],
            SINES[ray * FULL_TURN // CHIP_RAY_COUNT],
        )
        radius = _FACE_RADIUS
        while radius > 0:
            x, y = (radius * cosine >> SINE_BITS), (radius * sine >> SINE_BITS)
            if intensity[PATCH_SIZE // 2 + y, PATCH_SIZE // 2 + x] >= DEFECT_THRESHOLD:
                break
            radius -= 1
        depths[ray] = (
            (HEAD_DIAMETER // 2 - radius) * LENGTH_SCALE - LENGTH_SCALE // 2
            if radius < _FACE_RADIUS
            else 0
        )
    chip_depths = np.empty(CHIP_RAY_COUNT, np.int64)
    for ray in range(CHIP_RAY_COUNT):
        depth = depths[ray]
        for neighbor in range(1, MIN_CHIP_RAY_COUNT):
            depth = min(depth, depths[(ray + neighbor) % CHIP_RAY_COUNT])
        chip_depths[ray] = depth
    return chip_depths


# A fine line is this much darker than the cork two pixels to each side, and than the local mean.
_FINE_DEPTH, _FINE_CONTRAST = CORK_LEVEL * 14 // 100, CORK_LEVEL * 45 // 1000
# A line loses one pixel at each end and is then dilated by two, which bridges short gaps. That adds
# the first number to its length, and makes it half the second number wide.
_ADDED_LENGTH, _DOUBLE_DILATED_WIDTH = 2, 11
# The values of the crack map. Their sum over a blob is minus its area of fine line.
_FINE_LINE, _DARK_DEFECT, _NO_DEFECT = -1, 0, 1


def measure_fine_crack(intensity: Patch, smoothed: Patch) -> int:
    """Return the length of the longest fine crack, in 1/LENGTH_SCALE of a patch pixel.

    A fine crack is narrower than cork's own channels, and too narrow to darken a whole pixel. It
    continues through the pores that it crosses, so fine lines and dark defects are joined. The
    longest such blob counts for no more than the length of fine line in it.
    """
    blobs = measure_blobs(_build_crack_map(intensity, smoothed), _NO_DEFECT, with_widths=False)
    return _compute_fine_length(blobs.length, blobs.longest_blob_sum)


def list_fine_cracks(intensity: Patch, smoothed: Patch) -> list[tuple[int, Blob]]:
    """Return each blob of `measure_fine_crack`, after the length that it counts for."""
    blobs = list_blobs(_build_crack_map(intensity, smoothed), _NO_DEFECT, HEAD_DIAMETER // 2)
    return [(_compute_fine_length(blob.length, blob.value_sum), blob) for blob in blobs]


def _compute_fine_length(blob_length: int, blob_sum: int) -> int:
    fine_length = -blob_sum * LENGTH_SCALE * 2 // _DOUBLE_DILATED_WIDTH
    return max(min(blob_length - _ADDED_LENGTH * LENGTH_SCALE, fine_length), 0)


@jit_kernel
def _build_crack_map(intensity: Patch, smoothed: Patch) -> Patch:
    levels = flatten_patch(intensity)
    local_means = flatten_patch(smoothed)
    face = flatten_patch(FACE_MASK)
    crack_map = np.zeros((PATCH_SIZE, PATCH_SIZE), np.int16)
    marked, flat_map = np.zeros(PATCH_SIZE * PATCH_SIZE, np.int16), flatten_patch(crack_map)
    for index in range(2 * PATCH_SIZE, PATCH_SIZE * (PATCH_SIZE - 2)):
        vertical_flank = min(levels[index - 2 * PATCH_SIZE], levels[index + 2 * PATCH_SIZE])
        flank = max(vertical_flank, min(levels[index - 2], levels[index + 2]))
        is_ridge = np.int16(flank - levels[index]) > _FINE_DEPTH
        has_contrast = np.int16(local_means[index] - levels[index]) > _FINE_CONTRAST
        is_fine = (
            is_ridge
            & has_contrast
            & (local_means[index] > DEFECT_THRESHOLD)
            & (face[index] == FULL_WEIGHT)
        )
        marked[index] = _FINE_LINE if is_fine else 0
    for index in range(2 * PATCH_SIZE, PATCH_SIZE * (PATCH_SIZE - 2)):
        # A pixel in a line has two neighbors, and a speck of grain does not.
        above = (
            marked[index - PATCH_SIZE - 1]
            + marked[index - PATCH_SIZE]
            + marked[index - PATCH_SIZE + 1]
        )
        below = (
            marked[index + PATCH_SIZE - 1]
            + marked[index + PATCH_SIZE]
            + marked[index + PATCH_SIZE + 1]
        )
        is_in_line = (
            np.int16(above + below + marked[index - 1] + marked[index + 1]) <= 2 * _FINE_LINE
        )
        flat_map[index] = marked[index] if is_in_line else 0
    _dilate_line(flat_map, PATCH_SIZE, marked)
    _dilate_line(marked, 1, flat_map)
    for index in range(PATCH_SIZE * PATCH_SIZE):
        coarse_label = _DARK_DEFECT if levels[index] < DEFECT_THRESHOLD else _NO_DEFECT
        flat_map[index] = _FINE_LINE if flat_map[index] else coarse_label
    return crack_map


@jit_inline
def _dilate_line(marks: Patch, step: int, out: Patch) -> None:
    """Dilate the flat `marks` into `out`, with a line of five pixels that are `step` apart."""
    shifted_1 = marks[step:]
    shifted_2 = marks[2 * step :]
    shifted_3 = marks[3 * step :]
    shifted_4 = marks[4 * step :]
    centered_out = out[2 * step :]
    for index in range(len(shifted_4)):
        centered_out[index] = (
            marks[index] | shifted_1[index] | shifted_2[index] | shifted_3[index] | shifted_4[index]
        )
