"""The Zernike moments of a head, which two parts of a model file are defined on.

A model of format 2 identifies its reference corks by them, and every model remembers its training
pieces by a signature of their magnitudes. Everything else uses `descriptor`.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cork_shared.types import Circle, Frame
from cork_shared.vision.jit.frames import to_pixel_array
from cork_shared.vision.jit.integer_math import COSINES, FULL_TURN, SINE_BITS, SINES, IntArray
from cork_shared.vision.quality.descriptor import GRID_SIZE, sample_log_levels

# From this correlation, in thousandths, two images show the same head.
MIN_MOMENT_CORRELATION = 880

# The real parts of the moments, then the imaginary parts.
MomentVector = NDArray[np.int16]
# Floats multiply fastest. These hold only integers below 2**53, so every sum is exact.
_ExactFloats = NDArray[np.float64]

_MAX_ORDER = 16
# (radial order, angular frequency). Orders 0 and 1 would only measure the illumination plane.
_MOMENTS = [
    (order, frequency)
    for order in range(2, _MAX_ORDER + 1)
    for frequency in range(order % 2, order + 1, 2)
]
_ORDERS, _FREQUENCIES = np.array(_MOMENTS).T
MOMENT_VECTOR_LENGTH = 2 * len(_MOMENTS)
# Stored models hold signatures, so they stay the first 18 magnitudes, scaled to a norm of 255.
SIGNATURE_BYTES, _SIGNATURE_NORM = 18, 255

_CENTER = slice(GRID_SIZE // 4, 3 * GRID_SIZE // 4)
_VECTOR_NORM = 1 << 13
# High orders have more weight, or one large defect would make two heads similar. Rotationally
# symmetric moments have none, since a lamp produces them too.
_MOMENT_WEIGHTS = np.tile((_ORDERS + 2) * (_FREQUENCIES > 0), 2)
# The cosine and the sine of each angular frequency, at 256 rotations.
_ANGLES = np.outer(np.arange(_MAX_ORDER + 1), np.arange(0, FULL_TURN, FULL_TURN // 256)) % FULL_TURN
_FOURIER_BASIS = (
    np.stack([COSINES[_ANGLES], SINES[_ANGLES]], axis=1).reshape(-1, 256).astype(np.float64)
)


def compute_moments(frame: Frame, circle: Circle) -> MomentVector:
    """Return the moments of the head at `circle`, of shape (MOMENT_VECTOR_LENGTH,)."""
    levels = sample_log_levels(to_pixel_array(frame), *circle)
    # The central mean is subtracted, so that a blank face has zero moments.
    pattern = (levels - levels[_CENTER, _CENTER].sum() // (GRID_SIZE // 2) ** 2).ravel()
    moments = (_build_zernike_basis() @ pattern).astype(np.int64) >> SINE_BITS
    return _scale_to_norm(moments, _VECTOR_NORM).astype(np.int16)


def encode_signature(vector: MomentVector) -> bytes:
    """Return the `SIGNATURE_BYTES` rotation-invariant moment magnitudes of `vector`."""
    squares = np.square(vector.reshape(2, -1)[:, :SIGNATURE_BYTES].astype(np.int64)).sum(axis=0)
    return bytes(
        _scale_to_norm(np.sqrt(squares).astype(np.int64), _SIGNATURE_NORM).astype(np.uint8)
    )


def correlate_moments(
    queries: Sequence[MomentVector], candidates: Sequence[MomentVector]
) -> IntArray:
    """Return the best correlation in thousandths of `queries` (rows) with `candidates`."""
    by_frequency = _arrange_moments(queries) @ _arrange_moments(candidates).conj().transpose(
        0, 2, 1
    )
    by_pair = np.ascontiguousarray(by_frequency.reshape(len(by_frequency), -1).T)
    peaks = (by_pair.view(np.float64) @ _FOURIER_BASIS).max(axis=1).astype(np.int64) >> SINE_BITS
    return np.asarray((1000 * peaks + _VECTOR_NORM**2 // 2) // _VECTOR_NORM**2).reshape(
        len(queries), len(candidates)
    )


def _arrange_moments(vectors: Sequence[MomentVector]) -> NDArray[np.complex128]:
    """Return the weighted complex moments, indexed by angular frequency, head and order."""
    real, imaginary = np.split(
        _scale_to_norm(np.array(vectors) * _MOMENT_WEIGHTS, _VECTOR_NORM), 2, axis=1
    )
    moments = np.zeros((_MAX_ORDER + 1, len(vectors), _MAX_ORDER // 2 + 1), np.complex128)
    moments[_FREQUENCIES, :, _ORDERS // 2] = (real + 1j * imaginary).T
    return moments


def _scale_to_norm(vectors: IntArray, norm: int) -> IntArray:
    """Return each row of `vectors` scaled to `norm`. IEEE square roots round alike everywhere."""
    row_norms = np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True)).astype(np.int64).clip(1)
    return np.asarray((2 * norm * vectors + row_norms) // (2 * row_norms))


@cache
def _build_zernike_basis() -> _ExactFloats:
    """Return the tapered, orthonormalized basis, with one row per vector element."""
    y, x = (np.indices((GRID_SIZE, GRID_SIZE)).reshape(2, -1) + 0.5) / (GRID_SIZE / 2) - 1
    radii_squared = x * x + y * y
    # The taper towards the rim makes the moments insensitive to small shifts of the circle.
    taper = np.sqrt(np.clip(1 - radii_squared, 0, None))
    rows = {}
    for frequency in range(_MAX_ORDER + 1):
        row = (x + 1j * y) ** frequency * taper
        lower_orders: list[NDArray[np.complex128]] = []
        for order in range(frequency, _MAX_ORDER + 1, 2):
            row = row - sum(vector * np.vdot(vector, row) for vector in lower_orders)
            lower_orders.append(row / np.linalg.norm(row))
            rows[order, frequency], row = lower_orders[-1] * taper, lower_orders[-1] * radii_squared
    basis = np.array([rows[moment] for moment in _MOMENTS]) * (1 << SINE_BITS)
    return np.round(np.concatenate([basis.real, basis.imag]))
