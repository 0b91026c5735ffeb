"""How often the lot report's verdict is wrong, and how often a clear lot is called.

A piece has a true quality, and the model sees it with noise. Each trial measures a new confusion
matrix on a few taught pieces, draws a lot, and judges a sample of it as `cork report` would.

    python tools/simulate_verdicts.py [MODEL]

The first table is for the basis `model`, and the second for the basis `sorter`.
Given a model of seven grades, the simulated rig errs as that model's confusion matrix says.
"""

import sys
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from cork_host.lots.acceptance import evaluate_criteria
from cork_host.lots.counts import LotSummary
from cork_host.lots.criteria import find_covered_range, parse_criteria
from cork_host.lots.gauges import Inspection
from cork_shared.core.model import load_model
from cork_shared.events.schema import AcceptanceCriterion, ModelRecord, Setup
from cork_shared.events.state import CountKey

TRIALS = {"barely bad": 200, "barely good": 200, "clearly good": 100, "clearly bad": 100}
TRAY_SIZE, BALE_SIZE = 100, 5000
GRADES = ("Flor", "Extra", "Superior", "1st", "2nd", "3rd", "4th")
TOP, BOTTOM = parse_criteria("at least 65% Extra or better, at most 5% below 2nd", GRADES)
# For each of those terms, the percent of a lot that it covers before any sorting or rule.
PERCENTS = {
    "barely bad": (65, 5),
    "barely good": (65, 5),
    "clearly good": (85, 0.5),
    "clearly bad": (45, 15),
}
# In points. The limit is set this far from the lot's true share, on the side of a pass.
MARGINS = {
    "barely bad": (-0.2, -0.2),
    "barely good": (0, 0),
    "clearly good": (20, 4.5),
    "clearly bad": (-20, -10),
}
RULE_CAP = GRADES.index("Superior")


@dataclass(frozen=True)
class Scenario:
    # In grades: 0.6 makes 39% of grades wrong, and 0.2 makes 14%.
    noise: float = 0.6
    taught_per_grade: int = 40
    checked: int = 500
    lot_size: int = 5000
    unsure: float = 0
    refused: float = 0
    # The shares of wrong grades, and of any grades, that an operator puts right or confirms.
    errors_caught: float = 0
    spot_checked: float = 0
    # Within a grade, pieces crowd towards the middle of the lot, unlike the taught ones.
    bell_shaped: bool = False
    # A real model's errors, in place of `noise`.
    confusion: tuple | None = None
    # The lot is this many neighbouring bins, filled by the same model from a larger bale.
    sorted_bins: int = 0
    # Those bins are blended to a recipe, in place of being taken as they filled.
    blended: bool = False
    is_origin_recorded: bool = True
    basis: str = "sorter"
    # The verdict is also looked at after these numbers of pieces, and the first decision counts.
    earlier_looks: tuple = (100, 200, 300, 400)
    # A rule caps about this share of the two best grades, and more of the poorer ones.
    ruled: float = 0
    # A log of format 1 shows the rule only on the pieces that it overruled.
    log_format: int = 2


SCENARIOS = {
    "39% error, 40 taught a grade, 500 of 5,000 checked": Scenario(),
    "the whole lot checked": Scenario(checked=5000, earlier_looks=(100, 200, 400, 800, 1600, 3200)),
    "80 checked": Scenario(checked=80),
    "10 taught a grade": Scenario(taught_per_grade=10),
    "200 taught a grade": Scenario(taught_per_grade=200),
    "14% error": Scenario(noise=0.2),
    "55% error": Scenario(noise=1.05),
    "10% unsure, 1% refused": Scenario(unsure=0.1, refused=0.01),
    "operators catch 70% of errors": Scenario(errors_caught=0.7),
    "operators regrade half at random": Scenario(spot_checked=0.5),
    "quality bell-shaped within grades": Scenario(bell_shaped=True),
    "as received, origin not recorded": Scenario(is_origin_recorded=False),
    "the same, on the basis `model`": Scenario(is_origin_recorded=False, basis="model"),
    "one bin that the rig sorted": Scenario(sorted_bins=1),
    "one bin, origin not recorded": Scenario(sorted_bins=1, is_origin_recorded=False),
    "one bin, 14% error": Scenario(sorted_bins=1, noise=0.2),
    "one bin, 200 taught a grade": Scenario(sorted_bins=1, taught_per_grade=200),
    "two bins that the rig sorted": Scenario(sorted_bins=2),
    "three bins that the rig sorted": Scenario(sorted_bins=3),
    "three bins, blended to a recipe": Scenario(sorted_bins=3, blended=True),
    "a rule caps 35% of the best grades": Scenario(ruled=0.35),
    "that rule, in a log of format 1": Scenario(ruled=0.35, log_format=1),
    "that rule, and three sorted bins": Scenario(ruled=0.35, sorted_bins=3),
}


@dataclass(frozen=True)
class Pieces:
    # The grades that a sorter, the rules and the rig give.
    by_sorter: np.ndarray
    caps: np.ndarray
    by_classifier: np.ndarray
    unsure: np.ndarray

    @property
    def truth(self):
        return np.maximum(self.by_sorter, self.caps)

    @property
    def predicted(self):
        return np.maximum(self.by_classifier, self.caps)

    def select(self, selection):
        return Pieces(*(values[selection] for values in vars(self).values()))


def sample_qualities(rng, scenario, size, cut, percent_below):
    """Return qualities, `percent_below` of them below `cut`. Grade n spans n to n + 1."""
    quality = np.sort(rng.normal(0, rng.uniform(0.9, 1.6), size))
    last = round(size * percent_below / 100)
    quality = (quality + cut - (quality[last - 1] + quality[last]) / 2).clip(0, len(GRADES) - 1e-6)
    outer = (quality == 0) | (quality > len(GRADES) - 1e-5)
    evened = np.floor(quality) + rng.random(size)
    return rng.permutation(np.where(outer | (not scenario.bell_shaped), evened, quality))


def simulate_grading(rng, scenario, quality):
    truth = quality.astype(int)
    caps = RULE_CAP * (rng.random(len(quality)) < scenario.ruled * quality)
    if scenario.confusion:
        below = np.cumsum(scenario.confusion, axis=1)[truth]
        predicted = (below <= below[:, -1:] * rng.random((len(quality), 1))).sum(axis=1)
        return Pieces(truth, caps, predicted, np.zeros(len(predicted), bool))
    observed_quality = (quality + rng.normal(0, scenario.noise, len(quality))).clip(
        0.5, len(GRADES) - 0.5
    )
    return Pieces(
        truth,
        caps,
        observed_quality.astype(int),
        np.abs(observed_quality - observed_quality.round()) < scenario.unsure / 2,
    )


def simulate_training(rng, scenario):
    grades = np.repeat(range(len(GRADES)), scenario.taught_per_grade)
    confusion = np.zeros((len(GRADES), len(GRADES)), int)
    np.add.at(
        confusion,
        (grades, simulate_grading(rng, scenario, grades + rng.random(len(grades))).predicted),
        1,
    )
    return ModelRecord("model", "ordinal", "robust", GRADES, tuple(map(tuple, confusion.tolist())))


def sample_received_lot(rng, scenario, percents, term):
    percent = percents[term]
    cut, percent_below = (5, 100 - percent) if term else (2, percent)
    quality = sample_qualities(rng, scenario, scenario.lot_size, cut, percent_below)
    return simulate_grading(rng, scenario, quality), (TOP, BOTTOM)[term]


def sample_sorted_lot(rng, scenario, term):
    """The bins lie anywhere in the bale, from its best 5% to its poorest."""
    first = int(rng.integers(len(GRADES) - scenario.sorted_bins))
    bins = range(first, first + scenario.sorted_bins)
    middle, percent_below = first + len(bins) / 2, rng.uniform(5, 95)
    qualities = sample_qualities(rng, scenario, 20 * scenario.lot_size, middle, percent_below)
    bale = simulate_grading(rng, scenario, qualities)
    is_selected = np.isin(bale.predicted, bins)
    if scenario.blended:
        target_counts = scenario.lot_size * rng.dirichlet([2] * len(GRADES))
        filled = np.bincount(bale.predicted, minlength=len(GRADES))
        is_selected &= (
            rng.random(len(is_selected)) * filled[bale.predicted] < target_counts[bale.predicted]
        )
    if term:
        criterion = AcceptanceCriterion(False, 0, GRADES[bins[-1]], "below")
    else:
        criterion = AcceptanceCriterion(
            True, 0, GRADES[int(middle)], "only" if len(bins) == 1 else "or better"
        )
    return bale.select(np.flatnonzero(is_selected)[: scenario.lot_size]), criterion


def count_by_key(rng, scenario, pieces):
    uniform_draws = rng.random((3, len(pieces.truth)))
    refused = uniform_draws[0] < scenario.refused
    settled = (pieces.predicted != pieces.truth) & (uniform_draws[1] < scenario.errors_caught)
    settled |= uniform_draws[2] < scenario.spot_checked
    cap_known = (pieces.caps > pieces.by_classifier) | (scenario.log_format > 1)
    columns = pieces.unsure, pieces.predicted, pieces.truth, settled, pieces.caps, cap_known
    key_counts = Counter({CountKey("", "refused", None): int(refused.sum())})
    for unsure, predicted, truth, by_person, cap, is_cap_known in np.transpose(columns)[
        ~refused
    ].tolist():
        status, abstain_kind = ("unsure", "close") if unsure else ("graded", None)
        correction = GRADES[truth] if by_person else None
        key_counts[
            CountKey(
                "",
                status,
                GRADES[predicted],
                correction,
                abstain_kind,
                GRADES[cap] if is_cap_known else None,
            )
        ] += 1
    return key_counts


def simulate_lot(rng, scenario, percents, term):
    """Return the result at each look at one lot, whose true percent is the limit."""
    model = simulate_training(rng, scenario)
    if scenario.sorted_bins:
        origin, (lot, criterion) = "sorted", sample_sorted_lot(rng, scenario, term)
    else:
        origin, (lot, criterion) = "received", sample_received_lot(rng, scenario, percents, term)
    truth = lot.predicted if scenario.basis == "model" else lot.truth
    true_percent = 100 * np.isin(truth, find_covered_range(criterion, GRADES)).mean()
    criterion = replace(criterion, percent=true_percent)
    setup = Setup("rig", "Cork", GRADES, 24_000, None, model)
    recorded_origin = origin if scenario.is_origin_recorded else None
    looks = [count for count in scenario.earlier_looks if count < scenario.checked]
    key_counts, results = Counter(), []
    for start, stop in pairwise([0, *looks, scenario.checked]):
        key_counts += count_by_key(rng, scenario, lot.select(slice(start, stop)))
        summary = LotSummary({setup: key_counts.copy()})
        inspection = Inspection(summary, len(truth), recorded_origin, scenario.basis)
        result = evaluate_criteria(inspection, [criterion]).results[0]
        # The forecast would keep the posterior draws in memory.
        results.append(replace(result, forecast=None))
    return results


@cache
def simulate_lots(scenario, percents, trial_count):
    rng = np.random.default_rng(1)
    return [simulate_lot(rng, scenario, percents, index % 2) for index in range(trial_count)]


def compute_outcome_rates(scenario, lots, trial_count):
    """Return the fraction of trials with each outcome, over both criteria."""
    percents = None if scenario.sorted_bins else PERCENTS[lots]
    if lots.startswith("clearly"):
        scenario = replace(scenario, earlier_looks=())
    counts = Counter()
    for index, results in enumerate(simulate_lots(scenario, percents, trial_count)):
        clause = results[0].clause
        margin = MARGINS[lots][index % 2] * (1 if clause.at_least else -1)
        clause = replace(clause, percent=clause.percent - margin)
        # An outcome counts if it appears at any look, which is the worst stopping rule.
        counts.update({replace(result, clause=clause).outcome for result in results})
    return Counter({outcome: count / trial_count for outcome, count in counts.items()})


@cache
def find_critical_counts(limit, size):
    """Return the least count of `size` pieces that does not fail `limit`, and that passes it."""
    model = ModelRecord("model", "ordinal", "robust", GRADES, ())
    setup = Setup("rig", "Cork", GRADES, 24_000, None, model)

    def get_outcome(count):
        # All pieces lie beside the boundary, where the camera's repeatability matters most.
        keys = (CountKey("", "graded", grade) for grade in ("Extra", "Superior"))
        summary = LotSummary({setup: +Counter(dict(zip(keys, (count, size - count), strict=True)))})
        inspection = Inspection(summary, BALE_SIZE, basis="model")
        return evaluate_criteria(inspection, [replace(TOP, percent=limit)]).outcome

    return (
        bisect_left(range(size + 1), True, key=lambda count: get_outcome(count) != "fail"),
        bisect_left(range(size + 1), True, key=lambda count: get_outcome(count) == "pass"),
    )


def simulate_trays(limit, true_percent, tray_count, trial_count=20_000):
    """Return the fractions of bales that have passed, and that have failed, after any tray."""
    rng = np.random.default_rng(1)
    good_count, counts = round(BALE_SIZE * true_percent / 100), np.zeros(trial_count, int)
    has_passed, has_failed = np.zeros((2, trial_count), bool)
    for size in range(0, tray_count * TRAY_SIZE, TRAY_SIZE):
        remaining = good_count - counts
        counts += rng.hypergeometric(remaining, BALE_SIZE - size - remaining, TRAY_SIZE)
        min_undecided, min_passing = find_critical_counts(limit, size + TRAY_SIZE)
        has_passed |= counts >= min_passing
        has_failed |= counts < min_undecided
    return has_passed.mean(), has_failed.mean()


def print_model_basis_table():
    print("| limit | wrong pass | wrong fail | 10 points, 5 trays | 15 points, 2 trays |")
    print("|---|---|---|---|---|")
    for limit in 20, 50, 65, 80:
        rates = [simulate_trays(limit, limit - 0.02, 50)[0], simulate_trays(limit, limit, 50)[1]]
        for distance, tray_count in (10, 5), (15, 2):
            passed = simulate_trays(limit, limit + distance, tray_count)[0]
            rates.append(min(passed, simulate_trays(limit, limit - distance, tray_count)[1]))
        print(f"| {limit}% | {' | '.join(f'{rate:.1%}' for rate in rates)} |")


def main(scenarios):
    print_model_basis_table()
    print("| workshop | wrong pass | wrong fail | clearly good passes | clearly bad fails |")
    print("|---|---|---|---|---|")
    for name, scenario in scenarios.items():
        columns = zip(MARGINS, ("pass", "fail", "pass", "fail"), strict=True)
        rates = (
            f"{compute_outcome_rates(scenario, lots, TRIALS[lots])[outcome]:.1%}"
            for lots, outcome in columns
        )
        print(f"| {name} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    models = {path: load_model(Path(path).read_bytes()) for path in sys.argv[1:]}
    confusions = {path: tuple(map(tuple, model.confusion)) for path, model in models.items()}
    main({path: Scenario(confusion=rows) for path, rows in confusions.items()} or SCENARIOS)
