"""The confidence bounds against SciPy, and their coverage by exact enumeration."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from cork_host.util.intervals import (
    compute_binomial_interval,
    compute_mean_interval,
    compute_sequential_bound,
)


@pytest.mark.parametrize(
    ("count", "sample_size"),
    [(0, 1), (1, 1), (0, 50), (7, 50), (20, 20), (130, 200), (3, 10**6), (650_000, 10**6)],
)
def test_binomial_interval_equals_scipy(count, sample_size):
    expected = stats.binomtest(count, sample_size).proportion_ci()
    assert compute_binomial_interval(count, sample_size) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("sample_size", [1, 20, 80])
def test_binomial_lower_bound_misses_at_most_tail_probability(sample_size):
    counts = np.arange(1, sample_size + 1)
    bounds = [compute_binomial_interval(count, sample_size)[0] for count in counts]
    # The miss rate peaks just below each bound, where every count from that one up misses.
    miss_rates = stats.binom.sf(counts - 1, sample_size, bounds)
    assert 0.0249 < miss_rates.min() <= miss_rates.max() <= 0.025


@pytest.mark.parametrize("population_size", [None, 40, 300])
@pytest.mark.parametrize("proportion", [0.05, 0.5, 0.65, 0.95])
def test_sequential_bound_holds_when_checked_after_every_piece(proportion, population_size):
    """Propagate the exact distribution of the count, and absorb it where the bound is wrong."""
    masses, min_wrong_count = np.ones(1), 0
    for size in range(population_size or 300):
        rates = proportion
        if population_size:
            successes = round(proportion * population_size)
            rates = (successes - np.arange(size + 1)) / (population_size - size)
        masses = np.append(masses * (1 - rates), 0) + np.append(0, masses * rates)
        while min_wrong_count <= size + 1 and (
            compute_sequential_bound(min_wrong_count, size + 1, population_size) <= proportion
        ):
            min_wrong_count += 1
        masses[min_wrong_count:] = 0
    assert 1 - masses.sum() <= 0.025


@pytest.mark.parametrize("count", [0, 1, 28, 100])
def test_sequential_bound_of_whole_population_is_exact(count):
    assert compute_sequential_bound(count, 100, 100) == count / 100


@pytest.mark.parametrize("count", [0, 1, 13, 20])
def test_mean_interval_of_binary_values_equals_clopper_pearson(count):
    interval = compute_mean_interval([1] * count + [0] * (20 - count), 0, 1)
    assert interval == pytest.approx(stats.binomtest(count, 20).proportion_ci(), abs=1e-9)


def test_mean_interval_misses_at_most_tail_probability():
    values = np.array([-1, 0, 0.5])
    samples = np.array([(a, b, 20 - a - b) for a in range(21) for b in range(21 - a)])
    lows, highs = np.transpose(
        [compute_mean_interval(np.repeat(values, counts).tolist(), -1, 0.5) for counts in samples]
    )
    for weights in product([1, 3, 10, 30, 100], repeat=3):
        probabilities = np.divide(weights, sum(weights))
        masses, mean = stats.multinomial.pmf(samples, 20, probabilities), values @ probabilities
        assert max(masses[lows > mean].sum(), masses[highs < mean].sum()) <= 0.025
