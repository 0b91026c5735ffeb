"""Single sampling plans for normal inspection at general level II of MIL-STD-105E."""

from bisect import bisect_left
from typing import NamedTuple

from cork_shared.events.schema import AcceptanceCriterion

AQL_VALUES = (0.065, 0.1, 0.15, 0.25, 0.4, 0.65, 1.0, 1.5, 2.5, 4.0, 6.5, 10.0)
# For the code letters A to Q.
_MAX_LOT_SIZES = (8, 15, 25, 50, 90, 150, 280, 500, 1200, 3200, 10_000, 35_000, 150_000, 500_000)
_SAMPLE_SIZES = (2, 3, 5, 8, 13, 20, 32, 50, 80, 125, 200, 315, 500, 800, 1250)
# The table is constant along its diagonals. The first is that of code letter L and AQL 0.065.
_FIRST_DIAGONAL = _SAMPLE_SIZES.index(200)
_ACCEPTANCE_NUMBERS = {0: 0, 3: 1, 4: 2, 5: 3, 6: 5, 7: 7, 8: 10, 9: 14, 10: 21}


class SamplingPlan(NamedTuple):
    sample_size: int
    acceptance_number: int


def find_plan(criterion: AcceptanceCriterion, lot_size: int | None) -> SamplingPlan | None:
    """Return the plan that `criterion` states, or else the table's, which needs `lot_size`."""
    if criterion.sample_size and criterion.acceptance_number is not None:
        sample_size, acceptance_number = criterion.sample_size, criterion.acceptance_number
    elif lot_size and criterion.percent in AQL_VALUES:
        row = bisect_left(_MAX_LOT_SIZES, lot_size)
        diagonal = row + AQL_VALUES.index(criterion.percent) - _FIRST_DIAGONAL
        # The table's arrows lead to the nearest diagonal that has a plan.
        target = min(_ACCEPTANCE_NUMBERS, key=lambda index: abs(index - diagonal))
        if row + target < diagonal:
            target = 3
        sample_size = _SAMPLE_SIZES[row + target - diagonal]
        acceptance_number = _ACCEPTANCE_NUMBERS[target]
    else:
        return None
    return SamplingPlan(min(sample_size, lot_size or sample_size), acceptance_number)
