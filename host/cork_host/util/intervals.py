"""95% confidence bounds, computed from the distribution itself and with no random sampling."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import asin, ceil, exp, inf, lgamma, log, pi, sin, sqrt

import numpy as np

# The probability that the true value lies beyond one bound of a 95% interval.
TAIL_PROBABILITY = 0.025
_BISECTION_STEPS = 40
# The alternatives of the sequential test: how far each lies above the tested proportion, in radians
# of `to_angle`, and its prior weight. Most of the weight is on those that 200 to 500 pieces detect.
_ALTERNATIVES = {0.4: 0.04, 0.2: 0.1, 0.1: 0.45, 0.05: 0.25, 0.025: 0.09, 0.01: 0.05, 0.003: 0.02}


def compute_binomial_interval(count: int, sample_size: int) -> tuple[float, float]:
    """Return the Clopper-Pearson interval for `count` successes in `sample_size` trials."""

    def compute_bound(successes: int) -> float:
        return _bisect(
            lambda p: _compute_binomial_tail(successes, sample_size, p) > TAIL_PROBABILITY, 0, 1
        )

    return compute_bound(count), 1 - compute_bound(sample_size - count)


def compute_sequential_bound(
    count: int, sample_size: int, population_size: int | None = None
) -> float:
    """Return a lower bound of a proportion that holds at every `sample_size` at once.

    The probability that it ever exceeds the proportion is at most `TAIL_PROBABILITY`, by Ville's
    inequality. With a `population_size`, the sample is drawn without replacement.
    """

    def is_plausible(proportion: float) -> bool:
        e_value = compute_e_value(count, sample_size, proportion, population_size)
        return e_value < 1 / TAIL_PROBABILITY

    if population_size is None:
        return _bisect(is_plausible, 0, count / max(1, sample_size))
    totals = range(population_size * count // max(1, sample_size))
    total = bisect_left(totals, True, key=lambda total: is_plausible(total / population_size))
    return total / population_size


def compute_e_value(
    count: int, sample_size: int, proportion: float, population_size: int | None
) -> float:
    """Return the mixture likelihood ratio of `count` successes, against at most `proportion`."""
    null = _compute_log_likelihood(count, sample_size, proportion, population_size)
    if null == -inf:
        return inf if count > proportion * sample_size else 0
    e_value = 0.0
    for offset, weight in _ALTERNATIVES.items():
        alternative = from_angle(to_angle(proportion) + offset)
        if population_size:
            alternative = ceil(alternative * population_size) / population_size
        log_ratio = _compute_log_likelihood(count, sample_size, alternative, population_size) - null
        e_value += weight * exp(min(log_ratio, 700))
    return e_value


def to_angle(proportion: float) -> float:
    """Return the arcsine transform, whose sampling variance does not depend on `proportion`."""
    return asin(sqrt(min(max(proportion, 0), 1)))


def from_angle(angle: float) -> float:
    return sin(min(max(angle, 0), pi / 2)) ** 2


def _compute_log_likelihood(
    count: int, sample_size: int, proportion: float, population_size: int | None
) -> float:
    """Return the log probability of one ordered sample, up to a term without `proportion`."""
    total = 0.0
    for drawn, fraction in (count, proportion), (sample_size - count, 1 - proportion):
        if population_size is None:
            total += drawn and (drawn * log(fraction) if fraction > 0 else -inf)
        elif drawn <= (available := round(fraction * population_size)):
            total += lgamma(available + 1) - lgamma(available - drawn + 1)
        else:
            return -inf
    return total


def compute_mean_interval(
    values: Sequence[float], minimum: float, maximum: float
) -> tuple[float, float]:
    """Return Gaffke's interval for the mean of a variable that lies in [`minimum`, `maximum`].

    Each bound is a quantile of the mean of `values` and one extreme value, under uniform Dirichlet
    weights. For values of 0 and 1 it equals the Clopper-Pearson interval.
    """

    def compute_bound(points: list[float]) -> float:
        return _bisect(
            lambda mean: _compute_weighted_mean_cdf(points, mean) > TAIL_PROBABILITY,
            min(points),
            max(points),
        )

    negated = [-value for value in (*values, maximum)]
    return compute_bound([*values, minimum]), 0 - compute_bound(negated)


def _bisect(predicate: Callable[[float], bool], low: float, high: float) -> float:
    """Return the point in [`low`, `high`] at which `predicate` becomes true, rounded down."""
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        low, high = (low, middle) if predicate(middle) else (middle, high)
    return float(low)


def _compute_binomial_tail(count: int, sample_size: int, probability: float) -> float:
    """Return P(X >= `count`). SciPy is too slow to import for a report."""
    mean = sample_size * probability
    # The tails beyond this radius have a probability under 1e-20.
    radius = 10 * sqrt(mean * (1 - probability)) + 40
    k = np.arange(max(0, int(mean - radius)), min(sample_size, int(mean + radius)) + 1)
    ratios = (sample_size - k) / (k + 1) * (probability / (1 - probability))
    log_masses = np.append(0, np.log(ratios[:-1]).cumsum())
    masses = np.exp(log_masses - log_masses.max())
    return float(masses[k >= count].sum() / masses.sum())


def _compute_weighted_mean_cdf(points: Sequence[float], limit: float) -> float:
    """Return P(mean < `limit`) under uniform Dirichlet weights, by Varsi's recurrence."""
    excesses = [point - limit for point in points if point >= limit]
    row = [1.0] + [0.0] * len(excesses)
    for deficit in (limit - point for point in points if point < limit):
        for index, excess in enumerate(excesses, 1):
            row[index] = (excess * row[index] + deficit * row[index - 1]) / (excess + deficit)
    return row[-1]
