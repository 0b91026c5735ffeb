"""Finds a physical cork among many, by the descriptors of its heads.

The magnitudes of a descriptor's coefficients do not depend on rotation, so one dot product per head
selects a few candidates. Only those are correlated at every rotation.
"""

from collections.abc import Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.integer_math import IntArray, integer_sqrt
from cork_shared.vision.quality.descriptor import (
    BLANK_BYTE,
    DESCRIPTOR_BYTES,
    FREQUENCY_COUNTS,
    SAME_HEAD,
    DescriptorArray,
    correlate_pairs,
    decode_coefficient,
    stack_descriptors,
)

CorkId = TypeVar("CorkId", bound=Hashable)

# In thousandths. When both heads reach this, neither needs to reach `SAME_HEAD`.
_MIN_PAIR_SIMILARITY = 400
# A printed mark makes different corks similar, but not this similar. Below it, a match must be at
# most half as far from 1000 as the next cork, and as the query's two heads are from each other.
_UNAMBIGUOUS_SIMILARITY = 880
# A head has at most this many candidates, whose dot products reach this percentage of its own.
_MAX_CANDIDATE_COUNT, _MIN_CANDIDATE_PERCENT = 16, 16
# A query's magnitudes are taken relative to those of this many neighboring frequencies each way.
_NEIGHBOR_COUNT = 4
_MAGNITUDES = np.array(
    [integer_sqrt(16 * (a * a + b * b)) for a, b in map(decode_coefficient, range(256))], np.int16
)


class Reading(NamedTuple):
    """What one showing of a cork revealed of it."""

    # The descriptors of one or both heads, concatenated.
    descriptors: bytes
    # Both heads were seen clearly, so that one which differs means another cork.
    is_complete: bool = True

    def pad_descriptors(self) -> bytes:
        """Return two descriptors. That of a missing head matches nothing."""
        return self.descriptors.ljust(2 * DESCRIPTOR_BYTES, bytes([BLANK_BYTE]))


class CorkMatch(NamedTuple):
    # The index of the reading, in the order in which readings were added.
    row: int
    # In thousandths: the mean of both heads, or that of the one head which matched.
    similarity: int
    head_count: int


class CorkIndex(Generic[CorkId]):
    """Readings of corks. Those that are known to show one cork share an entry in `cork_ids`."""

    def __init__(self) -> None:
        self.cork_ids: list[CorkId] = []
        self._descriptors = bytearray()
        self._is_complete: list[bool] = []

    def add(self, cork_id: CorkId, reading: Reading) -> None:
        self.cork_ids.append(cork_id)
        self._descriptors += reading.pad_descriptors()
        self._is_complete.append(reading.is_complete)

    def find_matches(self, readings: Sequence[Reading]) -> list[CorkMatch | None]:
        """Return for each of `readings` the best reading of the same cork, if there is one."""
        queries = stack_descriptors([reading.pad_descriptors() for reading in readings])
        heads = np.frombuffer(self._descriptors, np.uint8).reshape(-1, DESCRIPTOR_BYTES)
        candidates = _select_candidates(queries, heads)
        query_heads, ranks = np.nonzero(candidates >= 0)
        # Each pairing of a query with a reading is named by the partner of its first head.
        partners = candidates[query_heads, ranks] ^ query_heads & 1
        rows, columns = np.divmod(np.unique((query_heads & ~1) * len(heads) + partners), len(heads))
        first = correlate_pairs(queries, heads, rows, columns)
        second = correlate_pairs(queries, heads, rows + 1, columns ^ 1)
        best, other = np.maximum(first, second), np.minimum(first, second)
        by_query: dict[int, list[CorkMatch]] = {}
        for pair in np.flatnonzero(best >= _MIN_PAIR_SIMILARITY).tolist():
            index, row = int(rows[pair]) // 2, int(columns[pair]) // 2
            head_count = 2 if other[pair] >= _MIN_PAIR_SIMILARITY else 1
            similarity = (best[pair] + other[pair]) // 2 if head_count == 2 else best[pair]
            match = CorkMatch(row, int(similarity), head_count)
            by_query.setdefault(index, []).append(match)
        first_heads = np.arange(0, len(queries), 2, dtype=np.int64)
        own_similarities = correlate_pairs(queries, queries, first_heads, first_heads + 1)
        return [
            self._select_match(readings[index], by_query.get(index, []), own_similarity)
            for index, own_similarity in enumerate(own_similarities.tolist())
        ]

    def _select_match(
        self, query: Reading, matches: list[CorkMatch], own_similarity: int
    ) -> CorkMatch | None:
        def is_sufficient(match: CorkMatch) -> bool:
            needs_both_heads = query.is_complete and self._is_complete[match.row]
            return match.head_count == 2 or (match.similarity >= SAME_HEAD and not needs_both_heads)

        if not (sufficient := list(filter(is_sufficient, matches))):
            return None
        best = max(sufficient, key=lambda match: (match.head_count, match.similarity, -match.row))
        rivals = [
            match.similarity
            for match in matches
            if match.head_count >= best.head_count
            and self.cork_ids[match.row] != self.cork_ids[best.row]
        ]
        rivals += [own_similarity] if own_similarity >= _MIN_PAIR_SIMILARITY else []
        is_distinct = all(2 * (1000 - best.similarity) <= 1000 - rival for rival in rivals)
        return best if is_distinct or best.similarity >= _UNAMBIGUOUS_SIMILARITY else None


@jit_kernel
def _select_candidates(queries: DescriptorArray, heads: DescriptorArray) -> IntArray:
    """Return for each of `queries` the rows of `heads` that may show it, padded with -1."""
    keys = np.zeros(queries.shape, np.int16)
    rows = np.full((len(queries), _MAX_CANDIDATE_COUNT), -1, np.int64)
    # Each row is in descending order, so its last score is the one to exceed.
    scores = np.empty(rows.shape, np.int64)
    for query in range(len(queries)):
        scores[query] = _fill_key(queries[query], keys[query]) * _MIN_CANDIDATE_PERCENT // 100
    magnitudes = np.empty(heads.shape[1], np.int16)
    for row in range(len(heads)):
        for i in range(len(magnitudes)):
            magnitudes[i] = _MAGNITUDES[heads[row, i]]
        for query in range(len(keys)):
            score, rank = np.int32(0), _MAX_CANDIDATE_COUNT - 1
            for i in range(len(magnitudes)):
                score = np.int32(score + keys[query, i] * magnitudes[i])
            if score > scores[query, rank]:
                while rank and score > scores[query, rank - 1]:
                    scores[query, rank] = scores[query, rank - 1]
                    rows[query, rank] = rows[query, rank - 1]
                    rank -= 1
                scores[query, rank], rows[query, rank] = score, row
    return rows


@jit_inline
def _fill_key(descriptor: NDArray[np.uint8], key: NDArray[np.int16]) -> int:
    """Add the relative magnitudes of `descriptor` to `key`. Return its dot product with them."""
    start = own_score = 0
    for count in FREQUENCY_COUNTS:
        for i in range(start, start + count):
            for j in range(max(i - _NEIGHBOR_COUNT, start), i):
                difference = _MAGNITUDES[descriptor[i]] - _MAGNITUDES[descriptor[j]]
                key[i] += difference
                key[j] -= difference
                own_score += difference * difference
        start += count
    return own_score
