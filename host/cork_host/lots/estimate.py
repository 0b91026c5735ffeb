"""Interval estimates of a lot's true grade fractions. See docs/reference/verdict.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from cork_host.util.intervals import compute_sequential_bound, from_angle, to_angle
from cork_shared.events.schema import Origin

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

DRAW_COUNT = 2000
# The draw at 2.5%, less 2.5 standard errors of that quantile's Monte Carlo estimate.
_TAIL_INDEX = 32
_EM_ITERATION_COUNT = 150
# Each row of the confusion matrix gets this pseudo-count, concentrated near the true grade.
# With one, a small test set that shows no error by chance is trusted too much.
_ROW_PSEUDO_COUNT = 2
_PRIOR_DECAY_PER_GRADE = 0.35
# The pseudo-count of each grade in the lot, so that a small sample excludes no grade.
_PROPORTION_PRIOR = 0.5
# The slope is the log ratio of adjacent grades' proportions in the cork that a lot was sorted from.
# These are its prior standard deviations for one bin, for several bins that were taken as they
# filled, and for a blend of several.
_SLOPE_SD_ONE_BIN, _SLOPE_SD_SEVERAL_BINS, _SLOPE_SD_BLEND = 1.05, 0.45, 0.7
_MAX_SLOPE = 2
# In some draws, the unsorted cork has a Gaussian distribution around the lot's mean grade.
_BELL_FRACTION, _BELL_SD_GRADES = 0.25, 1


@dataclass(frozen=True)
class Batch:
    """The piece counts of one model, by predicted grade."""

    confusion: Integers
    # The index of each of the model's grades among the product's.
    grade_indices: tuple[int, ...]
    confident: Integers
    borderline: Integers
    # A row for each of the product's grades, as a person gave it.
    corrected: Integers
    # The pieces that nobody corrected, by the best of the product's grades that the rules allow.
    # Indexed by the best and the worst that this cap can be, and by the predicted grade.
    caps: Integers

    @property
    def uncorrected(self) -> Integers:
        return self.confident + self.borderline

    @property
    def predicted(self) -> Integers:
        counts: Integers = self.uncorrected + self.corrected.sum(axis=0)
        return counts


class PosteriorSamples:
    """Posterior draws of a batch's true grades. `RandomState` is stable across NumPy releases."""

    def __init__(self, batch: Batch, origin: Origin) -> None:
        self.batch = batch
        rng = RandomState(0)
        error_rates = _draw_error_rates(batch.confusion, rng)
        if origin == "received":
            proportions = _estimate_prevalence_em(batch.predicted, error_rates, rng)
        else:
            proportions = _estimate_unsorted_proportions(
                batch.predicted, np.array(batch.grade_indices), rng
            )
        joint = proportions[:, None] * error_rates
        # Indexed by draw, true grade and predicted grade.
        self._posterior: Floats = np.moveaxis(joint / joint.sum(axis=0), 2, 0)

    def compute_count_bounds(self, covered: range) -> tuple[Integers, Integers]:
        """Return, by draw, the bounds on the number of pieces whose true grade is in `covered`.

        A piece's true grade is the worse of a sorter's grade and the cap that the rules set.
        """
        caps, uncorrected = self.batch.caps, self.batch.uncorrected
        first, end = covered.start, covered.stop
        min_counts, max_counts = self._compute_uncapped_bounds(covered)
        # A cap among the covered grades brings in the pieces that a sorter would grade better.
        min_if_capped, max_if_capped = self._compute_uncapped_bounds(range(end))
        surely_in, maybe_in = _sum_caps(caps[first:end, :end]), _sum_caps(caps[:end, first:])
        surely_out, maybe_out = _sum_caps(caps[end:]), _sum_caps(caps[:, end:])
        min_counts = np.maximum(
            min_counts - maybe_out, min_if_capped - (uncorrected - surely_in)
        ).clip(0)
        max_counts = np.minimum(max_counts + maybe_in, np.maximum(max_counts, max_if_capped))
        max_counts = np.minimum(max_counts, uncorrected - surely_out)
        corrected = self.batch.corrected[first:end].sum()
        # Sorted, so that a sum of batches treats their models' errors as fully correlated.
        lower, upper = (corrected + counts.sum(axis=1) for counts in (min_counts, max_counts))
        return np.sort(lower), np.sort(upper)

    def _compute_uncapped_bounds(self, covered: range) -> tuple[Integers, Integers]:
        """Return bounds on the uncorrected pieces in `covered`, by draw and predicted grade."""
        surely, maybe = _find_trained_coverage(
            self.batch.grade_indices, len(self.batch.corrected), covered
        )
        corrected = self.batch.corrected[covered.start : covered.stop].sum(axis=0)
        min_counts = self._sample_bound(surely, corrected, np.minimum)
        return min_counts, self._sample_bound(maybe, corrected, np.maximum)

    def _sample_bound(self, rows: Flags, corrected: Integers, extreme: np.ufunc) -> Integers:
        batch, rng = self.batch, RandomState(1)
        probability = self._posterior[:, rows].sum(axis=1).clip(0, 1)
        # The corrected pieces may be the very ones that the model was bound to get wrong...
        dependent = (rng.binomial(batch.predicted, probability) - corrected).clip(
            0, batch.uncorrected
        )
        # ...or say nothing of the others. A borderline piece may belong with either neighbor.
        padded = np.pad(probability, ((0, 0), (1, 1)), "edge")
        nearby = extreme(probability, extreme(padded[:, :-2], padded[:, 2:]))
        independent = rng.binomial(batch.confident, probability) + rng.binomial(
            batch.borderline, nearby
        )
        totals = dependent.sum(axis=1), independent.sum(axis=1)
        return np.where((extreme(*totals) == totals[0])[:, None], dependent, independent)


def _sum_caps(caps: Integers) -> Integers:
    by_predicted: Integers = caps.sum(axis=(0, 1))
    return by_predicted


def _draw_error_rates(confusion: Integers, rng: RandomState) -> Floats:
    """Return P(predicted | true), indexed by true grade, predicted grade and draw."""
    size = len(confusion)
    prior = _PRIOR_DECAY_PER_GRADE ** np.abs(np.subtract.outer(range(size), range(size)))
    # A grade that was never tested may be given any grade at all.
    prior[confusion.sum(axis=1) == 0] = 1
    concentration = confusion + _ROW_PSEUDO_COUNT * prior / prior.sum(axis=1, keepdims=True)
    gammas = rng.standard_gamma(concentration[..., None], (size, size, DRAW_COUNT)) + 1e-12
    probabilities: Floats = gammas / gammas.sum(axis=1, keepdims=True)
    return probabilities


def _estimate_prevalence_em(counts: Integers, error_rates: Floats, rng: RandomState) -> Floats:
    """Return the true proportions by expectation-maximization from a uniform start."""
    shape = len(counts), DRAW_COUNT
    observed = rng.standard_gamma(counts[:, None] + 1e-9, shape)
    pseudo_counts = rng.standard_gamma(_PROPORTION_PRIOR, shape) + 1e-12
    proportions = np.ones(shape)
    for _ in range(_EM_ITERATION_COUNT):
        expected = np.einsum("td,tgd->gd", proportions, error_rates)
        proportions = (
            proportions * np.einsum("tgd,gd->td", error_rates, observed / expected) + pseudo_counts
        )
    return proportions


def _estimate_unsorted_proportions(
    counts: Integers, grade_indices: Integers, rng: RandomState
) -> Floats:
    """Return the grade proportions of the cork from which a sorted lot's bins were filled.

    Bins that were taken as they filled show its slope. Bins that were blended to a recipe do not,
    and nor does one bin alone. Half of the draws make each assumption.
    """
    fractions = counts / counts.sum()
    # 0 for one bin, and 1 once no bin holds more than half of the lot.
    spread = min(1, 2 * (1 - fractions.max()))
    offsets = grade_indices - fractions @ grade_indices
    fitted_slope = (
        (fractions * offsets) @ np.log(counts + 0.5) / max(float(fractions @ offsets**2), 1e-9)
    )
    slope_sd = np.interp(spread, (0, 1), (_SLOPE_SD_ONE_BIN, _SLOPE_SD_SEVERAL_BINS))
    blend_slope_sd = np.interp(spread, (0, 1), (_SLOPE_SD_ONE_BIN, _SLOPE_SD_BLEND))
    # Only the side of better cork is widened for blends: simulated blends failed wrongly 4% of
    # the time without it, and already passed wrongly less than 2.5% of the time.
    slopes = rng.standard_normal(DRAW_COUNT)
    slopes *= np.where(slopes < 0, blend_slope_sd, slope_sd)
    observed_slope = np.clip(spread * fitted_slope, -_MAX_SLOPE, _MAX_SLOPE)
    slopes[::2] = rng.normal(observed_slope, slope_sd, DRAW_COUNT // 2)
    is_bell = rng.random(DRAW_COUNT) < _BELL_FRACTION
    bell = (offsets / _BELL_SD_GRADES) ** 2 / 2
    proportions: Floats = np.exp(np.outer(offsets, slopes) - np.outer(bell, is_bell))
    return proportions


def _find_trained_coverage(
    grade_indices: Sequence[int], grade_count: int, covered: range
) -> tuple[Flags, Flags]:
    """Return which trained grades lie surely, and which possibly, in `covered`.

    Pieces of an untrained grade may be predicted as either trained neighbor.
    """
    edges = [-1, *grade_indices, grade_count]
    spans = [
        [index in covered for index in range(edges[n] + 1, edges[n + 2])]
        for n in range(len(grade_indices))
    ]
    return np.array(list(map(all, spans))), np.array(list(map(any, spans)))


class ShareEstimate(NamedTuple):
    """A 95% interval of a fraction, around its estimates without and with unread pieces."""

    low: float
    minimum: float
    maximum: float
    high: float

    @classmethod
    def from_draws(cls, min_counts: Integers, max_counts: Integers, total: int) -> "ShareEstimate":
        """Return the quantiles of the sorted draws of a count among `total` pieces."""
        middle = DRAW_COUNT // 2
        counts = *min_counts[[_TAIL_INDEX, middle]], *max_counts[[middle, -1 - _TAIL_INDEX]]
        return cls(*(int(count) / total for count in counts))

    @classmethod
    def from_counts(cls, count: int, unknown_count: int, total: int) -> "ShareEstimate":
        minimum, maximum = count / total, (count + unknown_count) / total
        return cls(minimum, minimum, maximum, maximum)

    def add_error(self, low: float, high: float) -> "ShareEstimate":
        """Add in quadrature an independent error, which alone would give `low` to `high`."""

        def combine(center: float, first: float, second: float, sign: int) -> float:
            if center in (first, second):
                return min(max(first if center == second else second, 0), 1)
            angle = to_angle(center)
            distance = hypot(to_angle(first) - angle, to_angle(second) - angle)
            return from_angle(angle + sign * distance)

        return self._replace(
            low=combine(self.minimum, self.low, low, -1),
            high=combine(self.maximum, self.high, high, 1),
        )

    def extend_to_lot(self, sample_size: int, lot_size: int | None) -> "ShareEstimate":
        """Add the error of sampling, by a bound that holds however often it is looked at."""
        inside, outside = (round(sample_size * f) for f in (self.minimum, 1 - self.maximum))
        return self.add_error(
            compute_sequential_bound(inside, sample_size, lot_size),
            1 - compute_sequential_bound(outside, sample_size, lot_size),
        )
