"""Sines, logarithms, roots and medians without floating point, so that all processors agree."""

import numpy as np
from numpy.typing import NDArray

from cork_shared.types import PIXEL, SUBPIXEL_BITS
from cork_shared.vision.jit.compiler import jit_inline

IntArray = NDArray[np.int64]

FULL_TURN = 1024  # Angles are in 1/1024 of a turn.
SINE_BITS = 14
LOG_BITS = 20
_LOG_TABLE_SIZE = 4096


def _build_sine_table() -> IntArray:
    bits = 40
    step_cosine, step_sine = 1_099_490_929_780, 6_746_476_518  # The rotation by one angle unit.
    cosine, sine, table = 1 << bits, 0, []
    for _ in range(FULL_TURN):
        table.append((sine + (1 << (bits - SINE_BITS - 1))) >> (bits - SINE_BITS))
        cosine, sine = (
            (cosine * step_cosine - sine * step_sine) >> bits,
            (sine * step_cosine + cosine * step_sine) >> bits,
        )
    return np.array(table, np.int64)


def _build_log_table() -> IntArray:
    """Return log2 of each index. Squaring a mantissa doubles its logarithm, giving the next bit."""
    values = np.maximum(np.arange(_LOG_TABLE_SIZE + 1, dtype=np.int64), 1)
    logs = np.searchsorted(1 << np.arange(1, 14), values, side="right").astype(np.int64)
    mantissas = (values << 30) >> logs
    for _ in range(LOG_BITS):
        mantissas = (mantissas * mantissas) >> 30
        bits = mantissas >> 31
        logs, mantissas = 2 * logs + bits, mantissas >> bits
    return logs


SINES = _build_sine_table()
COSINES = np.roll(SINES, -FULL_TURN // 4)
_LOGS = _build_log_table()


@jit_inline
def fixed_log2(value: int) -> int:
    """Return the binary logarithm of `value` with `LOG_BITS` fractional bits; 0 for 0."""
    if value <= _LOG_TABLE_SIZE:
        return int(_LOGS[value])
    shift = 1
    while value >> shift >= _LOG_TABLE_SIZE:
        shift += 1
    index = value >> shift
    interpolated = ((_LOGS[index + 1] - _LOGS[index]) * (value - (index << shift))) >> shift
    return int(_LOGS[index] + interpolated + (shift << LOG_BITS))


@jit_inline
def integer_sqrt(value: int) -> int:
    """Return the floor of the square root of `value`, computed digit by digit."""
    root, bit = 0, 1
    while bit <= value >> 2:
        bit <<= 2
    while bit:
        is_set = value >= root + bit
        value -= (root + bit) * is_set
        root = (root >> 1) + bit * is_set
        bit >>= 2
    return root


@jit_inline
def round_to_pixel(subpixels: int) -> int:
    """Return `subpixels` (1/256 px) rounded to the nearest pixel, with halves rounded up."""
    return (subpixels + PIXEL // 2) >> SUBPIXEL_BITS


@jit_inline
def polar_to_pixel(x: int, y: int, radius: int, angle: int) -> tuple[int, int]:
    """Return the (column, row) at `angle` (1/1024 turn) on a circle given in 1/256 px."""
    return (
        round_to_pixel(x + ((radius * COSINES[angle]) >> SINE_BITS)),
        round_to_pixel(y + ((radius * SINES[angle]) >> SINE_BITS)),
    )


@jit_inline
def select_kth_abs(values: IntArray, rank: int) -> int:
    """Return the absolute value of zero-based `rank` among `values`, by a bitwise search."""
    all_bits = 0
    for i in range(len(values)):
        all_bits |= abs(values[i])
    result, bit = 0, 1
    while 2 * bit <= all_bits:
        bit *= 2
    while bit:
        smaller_count = 0
        for i in range(len(values)):
            smaller_count += abs(values[i]) < result + bit
        result += bit * (smaller_count <= rank)
        bit >>= 1
    return result
