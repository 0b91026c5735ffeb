"""Significance tests between two lots."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cork_host.lots.counts import LotPieces
from cork_host.lots.estimate import Floats
from cork_shared.core.message import Message
from cork_shared.util.names import normalize_name

Difference = Literal["better", "poorer", "no clear difference"]
ComparisonBasis = Literal["grades", "grades and porosity", "porosity", "nothing"]

# The two-sided critical value of the standard normal distribution at the 5% level.
_CRITICAL_Z = 1.96
_BASIS_MESSAGES: dict[ComparisonBasis, Message] = {
    "grades": Message("one model graded both lots, so their grades were compared"),
    "grades and porosity": Message(
        "different models graded these lots, so a difference counts only if "
        "both the grades and the measured porosity show it"
    ),
    "porosity": Message(
        "these lots have different grades, so only their measured porosity was compared"
    ),
    "nothing": Message("these lots have no model and no measurement in common to be compared by"),
}


@dataclass(frozen=True)
class LotComparison:
    difference: Difference
    basis: ComparisonBasis

    @property
    def explanation(self) -> Message:
        return _BASIS_MESSAGES[self.basis]


def compare_lots(lot: LotPieces, other: LotPieces) -> LotComparison:
    """Return how `lot` differs from `other`.

    Two models may have different grade thresholds, so a difference in their grades alone proves
    nothing.
    """
    model_ids = {
        model.model_id for pieces in (lot, other) for model in pieces.summary.count_models()
    }
    grade_keys, other_grade_keys = (
        list(map(normalize_name, pieces.summary.count_grades())) for pieces in (lot, other)
    )
    by_grades = compare_ranks(_list_grade_indices(lot), _list_grade_indices(other))
    # A rig keeps its model when its grades are renamed.
    if len(model_ids) == 1 and len(grade_keys) == len(other_grade_keys):
        return LotComparison(by_grades, "grades")
    porosities = np.array(lot.list_porosities()), np.array(other.list_porosities())
    definitions = {piece.porosity_feature for piece in lot.counted + other.counted} - {None}
    if len(definitions) > 1 or not all(map(len, porosities)):
        return LotComparison("no clear difference", "nothing")
    by_porosity = compare_ranks(*porosities)
    if grade_keys != other_grade_keys:
        return LotComparison(by_porosity, "porosity")
    difference = by_grades if by_grades == by_porosity else "no clear difference"
    return LotComparison(difference, "grades and porosity")


def compare_ranks(first_values: Floats, second_values: Floats) -> Difference:
    """Return the result of the Mann-Whitney test, in which a lower value is better.

    The test is corrected for ties and for continuity.
    """
    total, pair_count = (
        len(first_values) + len(second_values),
        len(first_values) * len(second_values),
    )
    if not pair_count:
        return "no clear difference"
    second_values = np.sort(second_values)
    doubled_u = sum(
        int(np.searchsorted(second_values, first_values, side).sum()) for side in ("left", "right")
    )
    u_offset = (pair_count - doubled_u) / 2
    tie_counts = np.unique(np.concatenate([first_values, second_values]), return_counts=True)[
        1
    ].astype(float)
    variance = (
        pair_count / 12 * (total + 1 - (tie_counts**3 - tie_counts).sum() / (total * (total - 1)))
    )
    if abs(u_offset) - _compute_continuity_correction(tie_counts) <= _CRITICAL_Z * np.sqrt(
        max(variance, 0)
    ):
        return "no clear difference"
    return "better" if u_offset > 0 else "poorer"


def _compute_continuity_correction(tie_counts: Floats) -> float:
    """Return half the change in U when a piece moves from the mode to the next value.

    That is 0.5 without ties, and Yates's correction for two values. With 0.5 throughout, one odd
    piece in a small lot would be significant.
    """
    mode = int(tie_counts.argmax())
    neighbors = [tie_counts[i] for i in (mode - 1, mode + 1) if 0 <= i < len(tie_counts)]
    return float(tie_counts[mode] + min(neighbors, default=0)) / 4


def _list_grade_indices(lot: LotPieces) -> Floats:
    counts = list(lot.summary.count_grades(include_unsure=True).values())
    return np.repeat(np.arange(len(counts), dtype=float), counts)
