"""Finds duplicates among pieces, by the Euclidean distance between their heads' signatures."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cork_shared.types import Head
from cork_shared.vision.quality.zernike import SIGNATURE_BYTES

Signatures = NDArray[np.uint8]

_BLOCK_ROW_COUNT = 128
MAX_DUPLICATE_DISTANCE = 45


def compute_scan_signature(head: Head) -> bytes:
    """Return the signature of a scanned `head`, which matches only an exact copy."""
    return hashlib.shake_128(repr(head.circle).encode() + repr(head.values).encode()).digest(
        SIGNATURE_BYTES
    )


def stack_signatures(signatures: Sequence[bytes] | bytes) -> Signatures:
    """Return `signatures` as an array with one row for each piece."""
    data = signatures if isinstance(signatures, bytes) else b"".join(signatures)
    usable_size = len(data) - len(data) % (2 * SIGNATURE_BYTES)
    return np.frombuffer(data[:usable_size], np.uint8).reshape(-1, 2 * SIGNATURE_BYTES)


def _find_first_matches(pieces: Signatures, known_pieces: Signatures) -> NDArray[np.int64]:
    """Return each piece's first duplicate row in `known_pieces`, or -1. Heads may be swapped."""
    first_indexes = np.full(len(pieces), -1, np.int64)
    if not len(known_pieces):
        return first_indexes
    # Integers this small are exact in float32, which BLAS multiplies fastest.
    candidates = np.stack([known_pieces, np.roll(known_pieces, SIGNATURE_BYTES, axis=1)], axis=1)
    candidates = candidates.reshape(-1, 2 * SIGNATURE_BYTES).astype(np.float32)
    thresholds = (np.square(candidates).sum(axis=1) - MAX_DUPLICATE_DISTANCE**2) / 2
    for start in range(0, len(pieces), _BLOCK_ROW_COUNT):
        block = pieces[start : start + _BLOCK_ROW_COUNT].astype(np.float32)
        is_duplicate = (
            block @ candidates.T - thresholds >= np.square(block).sum(axis=1, keepdims=True) / 2
        )
        first_indexes[start : start + _BLOCK_ROW_COUNT] = np.where(
            is_duplicate.any(axis=1), is_duplicate.argmax(axis=1) // 2, -1
        )
    return first_indexes


def find_known_pieces(pieces: Signatures, known_pieces: Signatures) -> NDArray[np.bool_]:
    """Return whether each of `pieces` has a duplicate in `known_pieces`."""
    return _find_first_matches(pieces, known_pieces) >= 0


def find_first_occurrences(pieces: Signatures) -> NDArray[np.int64]:
    """Return the index of the first row that shows the same cork as each row, usually itself."""
    first_indexes = _find_first_matches(pieces, pieces)
    for row, first in enumerate(first_indexes):
        first_indexes[row] = first_indexes[first]
    return first_indexes
