"""A lot's verdict, and when to stop checking it. See docs/reference/verdict.md."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import accumulate
from math import erfc, hypot, prod, sqrt
from typing import Any, Literal

from cork_host.lots.counts import LotSummary
from cork_host.lots.estimate import ShareEstimate
from cork_host.lots.gauges import Gauge, Inspection, create_classifier, create_gauge
from cork_host.lots.sampling_plans import SamplingPlan, find_plan
from cork_host.util.intervals import compute_e_value, to_angle
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import AcceptanceCriterion, Basis
from cork_shared.util.names import normalize_name

AcceptanceDecision = Literal["pass", "fail", "too close to call"]
# From a sample size to the probabilities that a criterion has passed, and has failed, by then.
Forecast = Callable[[int], tuple[float, float]]

UNDECIDED: AcceptanceDecision = "too close to call"
BASIS_MESSAGES: dict[Basis, Message] = {
    "model": Message("the terms are about the agreed model's grades, and not a person's"),
    "sorter": Message(
        "the terms are about the grades that a person would give, estimated from the model's"
    ),
}
_TOLERANCE = 1e-9
# The forecast for a lot of unknown size ends at this many pieces, or at twice those checked.
_MAX_FORECAST_SIZE = 10_000
# More pieces help if they decide with the first probability. The advice aims at the second.
_MIN_DECISION_PROBABILITY, _TARGET_DECISION_PROBABILITY = 0.2, 0.6
# The approximate half-width of the sequential interval, in standard errors.
_SEQUENTIAL_Z = 3
# An earlier look is evaluated if its approximate e-value reaches this. A decision needs 40.
_MIN_CANDIDATE_E_VALUE = 10


@dataclass(frozen=True)
class CriterionResult:
    clause: AcceptanceCriterion
    # Fractions: the observed one of the pieces that were read, and the interval for the whole lot.
    counted: float
    low: float
    high: float
    basis: Basis = "sorter"
    # For an AQL: its plan, the nonconforming pieces in the plan's sample, and the plan's decision.
    plan: SamplingPlan | None = None
    nonconforming_count: int | None = None
    plan_outcome: AcceptanceDecision = UNDECIDED
    # The checked pieces that this criterion could not count.
    unread_count: int = 0
    forecast: Forecast = field(default=lambda _: (0, 0), compare=False, repr=False)

    @property
    def outcome(self) -> AcceptanceDecision:
        if self.clause.is_aql:
            return self.plan_outcome
        limit = self.clause.percent / 100
        if self.clause.at_least:
            is_met, is_missed = self.low >= limit - _TOLERANCE, self.high < limit - _TOLERANCE
        else:
            is_met, is_missed = self.high <= limit + _TOLERANCE, self.low > limit + _TOLERANCE
        return "pass" if is_met else "fail" if is_missed else UNDECIDED

    def predict_outcome(self, sample_size: int) -> tuple[float, float]:
        if self.outcome == UNDECIDED:
            return self.forecast(sample_size)
        return self.outcome == "pass", self.outcome == "fail"

    def to_json(self) -> dict[str, Any]:
        names = "counted", "low", "high", "outcome", "basis"
        fields = criterion_to_json(self.clause) | {name: getattr(self, name) for name in names}
        if self.plan:
            fields |= self.plan._asdict() | {"nonconforming": self.nonconforming_count}
        return fields | {"unread": self.unread_count}


@dataclass(frozen=True)
class Verdict:
    inspection: Inspection
    results: Sequence[CriterionResult]

    @property
    def basis(self) -> Basis:
        return self.inspection.basis

    @property
    def outcome(self) -> AcceptanceDecision | None:
        return combine_decisions(self.results)

    @cached_property
    def pieces_needed(self) -> int | None:
        """About how many more pieces would decide. None if decided, or if more would not help."""
        if self.outcome != UNDECIDED:
            return None
        checked_count = count_checked_pieces(self.inspection.summary, self.inspection.lot_size)
        remaining_count = _get_max_sample_size(self.inspection) - checked_count

        def compute_probability(extra_count: int) -> float:
            size = checked_count + extra_count
            passes, fails = zip(*(r.predict_outcome(size) for r in self.results), strict=True)
            return float(prod(passes) + max(fails))

        if remaining_count <= 0:
            return None
        if (best := compute_probability(remaining_count)) < _MIN_DECISION_PROBABILITY:
            return None
        target, count = min(_TARGET_DECISION_PROBABILITY, 0.8 * best), 10
        while count < remaining_count and compute_probability(count) < target:
            # Two significant digits at most.
            count += 10 if count < 200 else 10 ** (len(str(count)) - 1) // 2
        plan_counts = (r.plan.sample_size - checked_count for r in self.results if r.plan)
        exact_counts = (n for n in plan_counts if n > 0 and compute_probability(n) >= target)
        return min(count, remaining_count, *exact_counts)

    @property
    def next_step(self) -> Message | None:
        if self.outcome != UNDECIDED:
            return Message("decided; no more pieces are needed") if self.outcome else None
        if self.pieces_needed:
            return Message("check about {count:,} more pieces", count=self.pieces_needed)
        return Message("checking more pieces will not help")


def criterion_to_json(criterion: AcceptanceCriterion) -> dict[str, Any]:
    return {k: v for k, v in vars(criterion).items() if k not in ("product_id", "grade_id")}


def combine_decisions(results: Sequence[CriterionResult]) -> AcceptanceDecision | None:
    """Return the worst outcome of `results`, or None if there are none."""
    outcomes = {result.outcome for result in results}
    worst_first: tuple[AcceptanceDecision, ...] = ("fail", UNDECIDED, "pass")
    return next((outcome for outcome in worst_first if outcome in outcomes), None)


def evaluate_criteria(inspection: Inspection, criteria: Sequence[AcceptanceCriterion]) -> Verdict:
    """Return the verdict, which has no results if no piece was checked."""
    if not count_checked_pieces(inspection.summary, inspection.lot_size):
        return Verdict(inspection, [])
    results = []
    for criterion in map(inspection.summary.resolve_criterion, criteria):
        evaluate = _evaluate_sample if criterion.kind == "sample" else _evaluate_share
        results.append((_evaluate_plan if criterion.is_aql else evaluate)(criterion, inspection))
    return Verdict(inspection, results)


def count_checked_pieces(summary: LotSummary, lot_size: int | None) -> int:
    """Return the sample size, capped at `lot_size`: refused pieces may have been shown again."""
    if lot_size is not None and summary.inspected_count > lot_size:
        raise InputRejectedError(
            Message(
                "the lot's size is given as {size:,}, but {count:,} pieces were checked; "
                "give the size of the whole lot",
                size=lot_size,
                count=summary.inspected_count,
            )
        )
    return min(summary.piece_count, lot_size or summary.piece_count)


def _get_max_sample_size(inspection: Inspection) -> int:
    return inspection.lot_size or max(_MAX_FORECAST_SIZE, 2 * inspection.summary.piece_count)


def _count_outcomes(gauge: Gauge, counts: Counter[Any]) -> Counter[bool | None]:
    outcomes: Counter[bool | None] = Counter()
    for key, count in counts.items():
        outcomes[gauge.classify(key)] += count
    return outcomes


def _compute_counted_fraction(gauge: Gauge, counts: Counter[Any]) -> float:
    """Return the fraction of the pieces with a reading that are surely in the share."""
    read_count = sum(count for key, count in counts.items() if gauge.has_reading(key))
    return _count_outcomes(gauge, counts)[True] / max(1, read_count)


def _estimate_lot(gauge: Gauge, counts: Counter[Any], lot_size: int | None) -> ShareEstimate:
    counts = counts.copy()
    # Unread pieces beyond the lot's size were shown again.
    for key in [key for key in counts if gauge.classify(key) is None]:
        counts[key] -= min(counts[key], max(0, counts.total() - (lot_size or counts.total())))
    size = counts.total()
    return gauge.estimate(+counts, size / lot_size if lot_size else 0).extend_to_lot(size, lot_size)


def _evaluate_share(
    criterion: AcceptanceCriterion,
    inspection: Inspection,
    limit_error: tuple[float, float] = (0, 0),
) -> CriterionResult:
    """Return the result for one share, whose interval `limit_error` widens below and above."""
    gauge, limit = create_gauge(criterion, inspection), criterion.percent / 100
    counts, lot_size = gauge.count_keys(), inspection.lot_size

    def estimate(counts: Counter[Any], lot_size: int | None) -> ShareEstimate:
        share = _estimate_lot(gauge, counts, lot_size)
        return share.add_error(share.minimum - limit_error[0], share.maximum + limit_error[1])

    @cache
    def estimate_final() -> ShareEstimate:
        factor = round(_get_max_sample_size(inspection) / counts.total()) or 1
        scaled = Counter({key: factor * count for key, count in counts.items()})
        return estimate(scaled, lot_size and scaled.total())

    def forecast(sample_size: int) -> tuple[float, float]:
        sizes = counts.total(), sample_size, _get_max_sample_size(inspection)
        above, below = _predict_crossing(share, estimate_final(), limit, *sizes)
        return (above, below) if criterion.at_least else (below, above)

    share, outcomes = estimate(counts, lot_size), _count_outcomes(gauge, counts)
    counted = _compute_counted_fraction(gauge, counts)
    result = CriterionResult(criterion, counted, share.low, share.high, gauge.basis)
    result = replace(result, unread_count=outcomes[None], forecast=forecast)
    if result.outcome == UNDECIDED and (look := _find_best_look(gauge, inspection, share, limit)):
        # The bounds hold at all looks at once, so an earlier one still holds. If it excludes the
        # present estimate, the pieces did not come in a random order.
        earlier = estimate(look, lot_size)
        if earlier.low <= share.minimum and share.maximum <= earlier.high:
            return replace(
                result, low=max(share.low, earlier.low), high=min(share.high, earlier.high)
            )
    return result


def _find_best_look(
    gauge: Gauge, inspection: Inspection, share: ShareEstimate, limit: float
) -> Counter[Any] | None:
    """Return the counts after the earlier tray that is likeliest to have decided, if any is."""
    if not inspection.pieces or share.minimum <= limit <= share.maximum:
        return None
    batches = [gauge.count_keys(batch) for batch in inspection.pieces.batches]
    is_above, lot_size = share.minimum > limit, inspection.lot_size
    *looks, last = accumulate(_count_outcomes(gauge, batch) for batch in batches)
    if not looks or (lot_size and last.total() > lot_size):
        return None
    # The limit for the plain count is moved by all that the interval adds to sampling.
    plain = ShareEstimate.from_counts(last[True], last[None], last.total())
    plain = plain.extend_to_lot(last.total(), lot_size)
    tested = limit + plain.low - share.low if is_above else 1 - (limit + plain.high - share.high)
    e_values = [compute_e_value(look[is_above], look.total(), tested, lot_size) for look in looks]
    if max(e_values) < _MIN_CANDIDATE_E_VALUE:
        return None
    return sum(batches[: e_values.index(max(e_values)) + 1], Counter())


def _predict_crossing(
    present: ShareEstimate, final: ShareEstimate, limit: float, count: int, size: int, max_size: int
) -> tuple[float, float]:
    """Return the probabilities that the interval at `size` lies above, and below, `limit`.

    `present` is the estimate from `count` pieces, and `final` that from `max_size` of the same mix.
    """
    remaining = (1 / size - 1 / max_size) / (1 / count - 1 / max_size)
    angles, final_angles = (list(map(to_angle, estimate)) for estimate in (present, final))
    probabilities = []
    for center, bound, sign in (1, 0, 1), (2, 3, -1):
        margin, final_margin = (abs(a[center] - a[bound]) for a in (angles, final_angles))
        reducible = sqrt(max(0, margin**2 - final_margin**2))
        estimate = remaining * angles[center] + (1 - remaining) * final_angles[center]
        distance = sign * (estimate - to_angle(limit))
        distance -= hypot(final_margin, reducible * sqrt(remaining))
        deviation = reducible * sqrt(1 - remaining) / _SEQUENTIAL_Z + _TOLERANCE
        probabilities.append(erfc(-(distance + 10 * _TOLERANCE) / deviation / sqrt(2)) / 2)
    return probabilities[0], probabilities[1]


def _evaluate_sample(criterion: AcceptanceCriterion, inspection: Inspection) -> CriterionResult:
    """Return the largest shortfall of "grade or better" from the agreed sample, over all grades.

    The agreed sample is the standard itself, so it has an error of reading but none of sampling.
    """
    sample = inspection.agreed_sample
    if sample is None or find_sample_problem(inspection):
        return CriterionResult(criterion, 0, 0, 1, inspection.basis)
    results, shortfalls = [], []
    for grade in list(inspection.summary.count_grades())[:-1]:
        boundary = AcceptanceCriterion(True, 0, grade, "or better")
        gauge = create_gauge(sample.summary.bind_criterion(boundary), sample)
        standard = gauge.estimate(gauge.count_keys(), 1)
        center = (standard.minimum + standard.maximum) / 2
        boundary = replace(boundary, percent=100 * center - criterion.percent)
        errors = standard.high - center, center - standard.low
        result = _evaluate_share(inspection.summary.bind_criterion(boundary), inspection, errors)
        counted = _compute_counted_fraction(gauge, gauge.count_keys())
        shortfalls.append((counted - result.counted, center - result.high, center - result.low))
        results.append(result)

    def forecast(sample_size: int) -> tuple[float, float]:
        passes, fails = zip(*(r.predict_outcome(sample_size) for r in results), strict=True)
        return min(passes), max(fails)

    counted, low, high = (max(column) for column in zip((0.0,) * 3, *shortfalls, strict=True))
    return CriterionResult(criterion, counted, low, high, inspection.basis, forecast=forecast)


def find_sample_problem(inspection: Inspection) -> Message | None:
    """Return why the lot cannot be compared with its agreed sample, if it cannot."""
    if not ((sample := inspection.agreed_sample) and sample.summary.inspected_count):
        return Message("grade the agreed sample as a lot, and choose it as this lot's reference")
    grades, sample_grades = (
        list(map(normalize_name, lot.summary.count_grades())) for lot in (inspection, sample)
    )
    models, sample_models = (set(lot.agreed_model_ids.values()) for lot in (inspection, sample))
    if grades != sample_grades or (inspection.basis == "model" and models != sample_models):
        return Message("another model graded the agreed sample; grade it again with this lot's")
    return None


def _evaluate_plan(criterion: AcceptanceCriterion, inspection: Inspection) -> CriterionResult:
    """Apply the sampling plan to the first pieces that were checked."""
    result = _evaluate_share(criterion, inspection)
    if not (inspection.pieces and (plan := find_plan(criterion, inspection.lot_size))):
        return replace(result, forecast=lambda _: (0, 0))
    checked_pieces = [piece for batch in inspection.pieces.batches for piece in batch]
    pieces = checked_pieces[: plan.sample_size]
    outcomes = Counter(map(create_classifier(criterion, inspection), pieces))
    can_pass = outcomes[True] + outcomes[None] <= plan.acceptance_number
    # Pieces beyond the plan's sample can show that it was not representative.
    is_refuted = (
        len(checked_pieces) > plan.sample_size
        and result.low * plan.sample_size >= plan.acceptance_number + 1
    )
    outcome = "pass" if can_pass and len(pieces) == plan.sample_size else UNDECIDED
    return replace(
        result,
        plan=plan,
        nonconforming_count=outcomes[True],
        plan_outcome="fail" if outcomes[True] > plan.acceptance_number or is_refuted else outcome,
        forecast=lambda size: (can_pass and size >= plan.sample_size, 0),
    )
