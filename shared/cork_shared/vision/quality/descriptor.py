"""A descriptor that identifies a head at any rotation, in any light and through any camera.

The face's log levels are high-pass filtered and contrast-normalized, which removes the lamp and the
tone curve. Their spectrum is then whitened; otherwise any two heads with long parallel channels
would correlate. The descriptor holds the angular Fourier coefficients of the result on 13 rings.
A rotation changes only their phases, so one inverse transform correlates two heads at every angle.

Logs and models store descriptors, so their definition must not change.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cork_shared.types import PIXEL, Circle, Frame
from cork_shared.vision.detection.rectify import rectify_head
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray, to_pixel_array
from cork_shared.vision.jit.integer_math import (
    COSINES,
    FULL_TURN,
    LOG_BITS,
    SINE_BITS,
    SINES,
    IntArray,
    fixed_log2,
    integer_sqrt,
)

# From this similarity, in thousandths, two images show the same head.
SAME_HEAD = 520

# One byte per coefficient, ring by ring: the real and the imaginary part in 4 bits each.
Descriptor = bytes
DESCRIPTOR_BYTES = 256
# Of shape (count, DESCRIPTOR_BYTES).
DescriptorArray = NDArray[np.uint8]
_Grid = NDArray[np.int32]

# The face is sampled on a square grid of this side, which spans 90% of the head's diameter.
GRID_SIZE = 32
_PERCENT_OF_RADIUS = 90
# A large head is subsampled, down to this many source pixels per grid pixel along each axis.
_MIN_SAMPLES_PER_AXIS = 3
# The fixed-point scales of the sampling weights, the log levels and all tables below.
_FILTER_WEIGHT = 64
_LEVEL_BITS = 10
_WEIGHT_BITS = 7
_UNIT = 1 << _WEIGHT_BITS
# In log levels: the contrast below which noise is not amplified, and that of a blank face.
_CONTRAST_FLOOR, _BLANK_CONTRAST = 6, 2
# A coefficient's parts are stored as -7 to 7 plus this offset, with an RMS of 2.5.
_NIBBLE_OFFSET, _RMS_IN_TENTHS = 8, 25
BLANK_BYTE = _NIBBLE_OFFSET << 4 | _NIBBLE_OFFSET

# Each ring has the angular frequencies from 1 to its count. Frequency 0 would measure the lamp.
FREQUENCY_COUNTS = np.array([3, 6, 8, 11, 14, 17, 20, 22, 25, 28, 31, 34, 37])
_MAX_FREQUENCY = 37
_RING_SAMPLE_COUNT = 128
_ROTATION_COUNT = 256


def _build_angle_table(rows: IntArray, column_count: int, turn_divisor: int) -> IntArray:
    """Return the angle of each frequency in `rows` at each of `column_count` steps."""
    return np.outer(rows, np.arange(column_count) * (FULL_TURN // turn_divisor)) % FULL_TURN


def _to_weights(values: IntArray) -> _Grid:
    """Return `values`, which are in the scale of `SINES`, rounded to `_WEIGHT_BITS`."""
    shift = SINE_BITS - _WEIGHT_BITS
    return np.asarray((values + (1 << shift - 1)) >> shift, np.int32)


_INDEXES = np.arange(GRID_SIZE)
# In half grid pixels, squared, from the center of the grid.
_RADII_SQUARED = np.add.outer(*[(2 * _INDEXES + 1 - GRID_SIZE) ** 2] * 2)
_FACE_MASK = (_RADII_SQUARED <= GRID_SIZE**2).astype(np.int32)
_TAPER = np.clip((GRID_SIZE**2 + 40 - _RADII_SQUARED) // 2, 0, _UNIT).astype(np.int32) * _FACE_MASK
_OFFSETS = np.abs(np.subtract.outer(_INDEXES, _INDEXES))
# A triangle filter, and its sum over the face at each grid pixel.
_LOW_PASS = np.maximum(4 - _OFFSETS, 0).astype(np.int32)
_LOW_PASS_SUMS = np.maximum(_LOW_PASS @ _FACE_MASK @ _LOW_PASS, 1)
# A binomial filter that wraps around, as a spectrum does.
_SPECTRUM_LOW_PASS = np.array([6, 4, 1, 0], np.int32)[
    np.minimum(np.minimum(_OFFSETS, GRID_SIZE - _OFFSETS), 3)
]
_HARTLEY = _to_weights((COSINES + SINES)[_build_angle_table(_INDEXES, GRID_SIZE, GRID_SIZE)])
# In cycles per grid, squared. The pass band is from 2 to 13 cycles.
_FREQUENCIES_SQUARED = np.add.outer(*[np.minimum(_INDEXES, GRID_SIZE - _INDEXES) ** 2] * 2)
_PASS_BAND = np.clip(np.minimum(16 * _FREQUENCIES_SQUARED, 270 - _FREQUENCIES_SQUARED), 0, _UNIT)

_RING_ANGLES = _build_angle_table(
    np.arange(1, _MAX_FREQUENCY + 1), _RING_SAMPLE_COUNT, _RING_SAMPLE_COUNT
)
_RING_BASIS = _to_weights(np.stack([COSINES[_RING_ANGLES], SINES[_RING_ANGLES]], axis=1))
# Half a turn is enough, since the other half differs only in the sign of the sines.
_ROTATIONS = _build_angle_table(
    np.arange(1, _MAX_FREQUENCY + 1), _ROTATION_COUNT // 2 + 1, _ROTATION_COUNT
)
_ROTATION_COSINES, _ROTATION_SINES = (
    table[_ROTATIONS].astype(np.int32) for table in (COSINES, SINES)
)


def compute_descriptor(frame: Frame, circle: Circle) -> Descriptor:
    """Return the `DESCRIPTOR_BYTES` that identify the head at `circle`."""
    frame, circle = rectify_head(frame, circle)
    return _encode_levels(sample_log_levels(to_pixel_array(frame), *circle)).tobytes()


def likeness(frame_a: Frame, circle_a: Circle, frame_b: Frame, circle_b: Circle) -> int:
    """Return the correlation of two heads at the best rotation, in thousandths."""
    descriptors = [compute_descriptor(frame_a, circle_a)], [compute_descriptor(frame_b, circle_b)]
    return int(compute_similarity_matrix(*descriptors)[0, 0])


def compute_similarity_matrix(
    queries: Sequence[Descriptor], candidates: Sequence[Descriptor]
) -> IntArray:
    """Return the `likeness` of each of `queries` (rows) to each of `candidates` (columns)."""
    rows, columns = np.indices((len(queries), len(candidates)), np.int64).reshape(2, -1)
    arrays = stack_descriptors(queries), stack_descriptors(candidates)
    return correlate_pairs(*arrays, rows, columns).reshape(len(queries), len(candidates))


def stack_descriptors(descriptors: Sequence[Descriptor]) -> DescriptorArray:
    """Return `descriptors` as a writable array with one row each."""
    return np.frombuffer(bytearray().join(descriptors), np.uint8).reshape(-1, DESCRIPTOR_BYTES)


@jit_kernel
def correlate_pairs(
    queries: DescriptorArray, candidates: DescriptorArray, rows: IntArray, columns: IntArray
) -> IntArray:
    """Return the `likeness` of each pair `queries[rows[i]]` and `candidates[columns[i]]`."""
    similarities = np.zeros(len(rows), np.int64)
    cross = np.empty((2, _MAX_FREQUENCY), np.int32)
    even = np.empty(_ROTATION_COSINES.shape[1], np.int32)
    odd = np.empty_like(even)
    for pair in range(len(rows)):
        query, candidate = queries[rows[pair]], candidates[columns[pair]]
        cross[:], even[:], odd[:] = 0, 0, 0
        start = query_energy = candidate_energy = peak = 0
        for count in FREQUENCY_COUNTS:
            for frequency in range(count):
                a, b = decode_coefficient(query[start + frequency])
                c, d = decode_coefficient(candidate[start + frequency])
                cross[0, frequency] += a * c + b * d
                cross[1, frequency] += b * c - a * d
                query_energy += a * a + b * b
                candidate_energy += c * c + d * d
            start += count
        for frequency in range(_MAX_FREQUENCY):
            real, imaginary = cross[0, frequency], cross[1, frequency]
            for angle in range(len(even)):
                even[angle] += real * _ROTATION_COSINES[frequency, angle]
                odd[angle] += imaginary * _ROTATION_SINES[frequency, angle]
        for angle in range(len(even)):
            peak = max(peak, even[angle] + abs(odd[angle]))
        norm = max(integer_sqrt(query_energy * candidate_energy << 2 * SINE_BITS), 1)
        similarities[pair] = (1000 * peak + norm // 2) // norm
    return similarities


@jit_inline
def decode_coefficient(byte: int) -> tuple[int, int]:
    """Return the real and the imaginary part of one byte of a descriptor."""
    return (byte >> 4) - _NIBBLE_OFFSET, (byte & 15) - _NIBBLE_OFFSET


@jit_kernel
def _encode_levels(levels: IntArray) -> NDArray[np.uint8]:
    """Return the descriptor of the grid `levels`. That of a blank face is similar to nothing."""
    descriptor = np.full(DESCRIPTOR_BYTES, BLANK_BYTE, np.uint8)
    pattern = np.empty(levels.shape, np.int32)
    if _normalize_contrast(levels, pattern) < _BLANK_CONTRAST:
        return descriptor
    coefficients = _transform_rings(_whiten_spectrum(pattern))
    energy = 0
    for value in coefficients:
        energy += value * value
    step = max(10 * integer_sqrt(energy // len(coefficients)) // _RMS_IN_TENTHS, 1)
    for i in range(len(coefficients)):
        nibble = min(max((2 * coefficients[i] + step) // (2 * step) + _NIBBLE_OFFSET, 1), 15)
        descriptor[i // 2] = descriptor[i // 2] << 4 | nibble
    return descriptor


@jit_inline
def _normalize_contrast(levels: IntArray, pattern: _Grid) -> int:
    """Fill `pattern` with the detail of `levels` over its local contrast. Return the mean one."""
    magnitudes = np.empty_like(pattern)
    for i in range(GRID_SIZE):
        for j in range(GRID_SIZE):
            pattern[i, j] = levels[i, j] * _FACE_MASK[i, j]
    background, total = _apply_separable(_LOW_PASS, pattern, 0), 0
    for i in range(GRID_SIZE):
        for j in range(GRID_SIZE):
            pattern[i, j] -= _divide(background[i, j], _LOW_PASS_SUMS[i, j])
            magnitudes[i, j] = abs(pattern[i, j]) * _FACE_MASK[i, j]
            total += magnitudes[i, j]
    contrast = _apply_separable(_LOW_PASS, magnitudes, 0)
    for i in range(GRID_SIZE):
        for j in range(GRID_SIZE):
            weight = _LOW_PASS_SUMS[i, j]
            divisor = contrast[i, j] + _CONTRAST_FLOOR * weight
            pattern[i, j] = _divide(pattern[i, j] * _TAPER[i, j] * weight, divisor)
    return total // GRID_SIZE**2


@jit_inline
def _whiten_spectrum(pattern: _Grid) -> _Grid:
    """Return `pattern` with each frequency of the pass band divided by its smoothed magnitude."""
    spectrum = _transform_hartley(pattern)
    magnitudes, total = np.empty_like(spectrum), 0
    for i in range(GRID_SIZE):
        for j in range(GRID_SIZE):
            # A linear approximation of the hypotenuse, which is the Fourier magnitude.
            a, b = abs(spectrum[i, j]), abs(spectrum[-i, -j])
            magnitudes[i, j] = max(a, b) + 3 * min(a, b) // 8
            total += magnitudes[i, j]
    envelope = _apply_separable(_SPECTRUM_LOW_PASS, magnitudes, 4)
    floor = total // (10 * GRID_SIZE**2) + 1
    for i in range(GRID_SIZE):
        for j in range(GRID_SIZE):
            spectrum[i, j] = _divide(spectrum[i, j] * _PASS_BAND[i, j], envelope[i, j] + floor)
    return _transform_hartley(spectrum)


@jit_inline
def _transform_hartley(grid: _Grid) -> _Grid:
    """Return the 2-D Hartley transform of `grid`, which is its own inverse up to a factor."""
    separable = _apply_separable(_HARTLEY, grid, _WEIGHT_BITS + 1)
    result = np.empty_like(grid)
    for i in range(GRID_SIZE):
        for j in range(GRID_SIZE):
            result[i, j] = separable[i, j] + separable[-i, j] + separable[i, -j] - separable[-i, -j]
    return result


@jit_inline
def _apply_separable(matrix: _Grid, grid: _Grid, shift: int) -> _Grid:
    """Return `matrix @ grid @ matrix.T`, shifted right by `shift` after each product."""
    return _multiply_transposed(matrix, _multiply_transposed(matrix, grid, shift), shift)


@jit_inline
def _multiply_transposed(matrix: _Grid, grid: _Grid, shift: int) -> _Grid:
    """Return `(matrix @ grid).T >> shift`, rounded. Zeros of `matrix` cost nothing."""
    # With a constant length LLVM would unroll the inner loop instead of vectorizing it.
    size = len(grid)
    line, product = np.empty(size, np.int32), np.empty_like(grid)
    for i in range(size):
        line[:] = (1 << shift) >> 1
        for k in range(size):
            weight, row = matrix[i, k], grid[k]
            if weight:
                for j in range(size):
                    line[j] += weight * row[j]
        for j in range(size):
            product[j, i] = line[j] >> shift
    return product


@jit_inline
def _transform_rings(pattern: _Grid) -> IntArray:
    """Return the real and imaginary parts of the rings' coefficients, weighted by ring area."""
    coefficients, index = np.empty(2 * DESCRIPTOR_BYTES, np.int64), 0
    samples = np.empty(_RING_SAMPLE_COUNT, np.int32)
    center = (GRID_SIZE - 1) * _UNIT // 2
    for ring in range(len(FREQUENCY_COUNTS)):
        radius = (ring + 1) * (center - _UNIT // 8) // len(FREQUENCY_COUNTS)
        for i in range(_RING_SAMPLE_COUNT):
            angle = i * (FULL_TURN // _RING_SAMPLE_COUNT)
            x = center + (radius * COSINES[angle] >> SINE_BITS)
            y = center + (radius * SINES[angle] >> SINE_BITS)
            left, top, dx, dy = x >> _WEIGHT_BITS, y >> _WEIGHT_BITS, x % _UNIT, y % _UNIT
            upper = pattern[top, left] * (_UNIT - dx) + pattern[top, left + 1] * dx
            lower = pattern[top + 1, left] * (_UNIT - dx) + pattern[top + 1, left + 1] * dx
            samples[i] = upper * (_UNIT - dy) + lower * dy >> 2 * _WEIGHT_BITS
        weight = integer_sqrt(radius)
        for frequency in range(FREQUENCY_COUNTS[ring]):
            for part in range(2):
                total = np.int32(0)
                for i in range(_RING_SAMPLE_COUNT):
                    total = np.int32(total + samples[i] * _RING_BASIS[frequency, part, i])
                coefficients[index] = total * weight >> 2 * _WEIGHT_BITS
                index += 1
    return coefficients


@jit_inline
def _divide(dividend: int, divisor: int) -> int:
    """Return the quotient rounded toward zero. Unsigned 32-bit division is the fastest."""
    quotient = int(np.int64(np.uint32(abs(dividend)) // np.uint32(divisor)))
    return quotient if dividend >= 0 else -quotient


@jit_kernel
def sample_log_levels(pixels: PixelArray, x: int, y: int, radius: int) -> IntArray:
    """Return the log of the face's green level on the grid, through a tent filter."""
    height, width, channel_count = pixels.shape
    grid_pitch = max(2 * radius * _PERCENT_OF_RADIUS // (100 * GRID_SIZE), 1)
    rows = _build_tent_table(y, grid_pitch, height)
    columns = _build_tent_table(x, grid_pitch, width)
    # Both grids have one element of padding at each end, for pixels beyond the outermost centers.
    lines = np.zeros((GRID_SIZE + 2, columns.shape[1]), np.int64)
    sums = np.zeros((GRID_SIZE + 2, GRID_SIZE + 2), np.int64)
    weights = np.zeros((2, GRID_SIZE + 2), np.int64)
    for i in range(rows.shape[1]):
        row, above, weight = pixels[rows[0, i]], rows[1, i], rows[2, i]
        upper, lower = lines[above], lines[above + 1]
        weights[0, above] += _FILTER_WEIGHT - weight
        weights[0, above + 1] += weight
        for j in range(len(upper)):
            green = row[np.uint64(columns[0, j]), channel_count >> 1]
            upper[j] += (_FILTER_WEIGHT - weight) * green
            lower[j] += weight * green
    for j in range(columns.shape[1]):
        left, weight = columns[1, j], columns[2, j]
        weights[1, left] += _FILTER_WEIGHT - weight
        weights[1, left + 1] += weight
        for i in range(GRID_SIZE + 2):
            sums[i, left] += (_FILTER_WEIGHT - weight) * lines[i, j]
            sums[i, left + 1] += weight * lines[i, j]
    levels = np.empty((GRID_SIZE, GRID_SIZE), np.int64)
    for i in range(GRID_SIZE):
        for j in range(GRID_SIZE):
            # The level is in eighths. An offset of 16 levels keeps black pits from dominating the
            # log.
            level = 8 * sums[i + 1, j + 1] // (weights[0, i + 1] * weights[1, j + 1])
            levels[i, j] = fixed_log2(level + 8 * 16) >> (LOG_BITS - _LEVEL_BITS)
    return levels


@jit_inline
def _build_tent_table(center: int, grid_pitch: int, axis_length: int) -> IntArray:
    """Return three rows for one axis: source pixel, grid index, and the next index's weight."""
    start = center - (GRID_SIZE + 1) * grid_pitch // 2
    pitch = max(grid_pitch // (_MIN_SAMPLES_PER_AXIS * PIXEL), 1)
    first = start // PIXEL + 1
    count = max(((start + (GRID_SIZE + 1) * grid_pitch - 1) // PIXEL - first) // pitch + 1, 0)
    table = np.empty((3, count), np.int64)
    for i in range(count):
        position = ((first + i * pitch) * PIXEL - start) * _FILTER_WEIGHT // grid_pitch
        table[0, i] = min(max(first + i * pitch, 0), axis_length - 1)
        table[1, i], table[2, i] = position // _FILTER_WEIGHT, position % _FILTER_WEIGHT
    return table
