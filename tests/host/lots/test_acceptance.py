"""Acceptance decisions and comparisons of lots."""

from bisect import bisect_right
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np
import pytest
from scipy import stats

from cork_host.lots.acceptance import combine_decisions, evaluate_criteria
from cork_host.lots.comparison import compare_ranks
from cork_host.lots.counts import LotSummary
from cork_host.lots.criteria import parse_criteria
from cork_host.lots.gauges import Inspection
from cork_host.lots.rendering import ReportOptions, render_report
from cork_host.lots.repository import ALL_PIECES, open_repository
from cork_shared.core.fixed_point import ONE
from cork_shared.core.message import Message
from cork_shared.events.schema import (
    AcceptanceCriterion,
    Correction,
    ModelRecord,
    RuleRecord,
    Setup,
)
from cork_shared.events.state import CountKey
from tests.support.command_line import run_cork
from tests.support.event_logs import ACCEPTANCE_CRITERIA, GRADES, EventLogBuilder, make_model_facts
from tools import simulate_verdicts as simulation

RELEASED_RULE = "{feature} over {limit} {unit} is at best grade {grade}"


@pytest.fixture
def evaluate_log(tmp_path_factory):
    def evaluate_log_criteria(log, lot_size=None, agreed=ACCEPTANCE_CRITERIA, origin="received"):
        with open_repository([log.save(tmp_path_factory.mktemp("pulled"))]) as repository:
            summary = repository.get_pieces(ALL_PIECES).summary
            inspection = Inspection(summary, lot_size, origin)
            return evaluate_criteria(inspection, parse_criteria(agreed, GRADES)).results

    return evaluate_log_criteria


@pytest.mark.parametrize(
    ("grade_counts", "verdict"),
    [
        ((200, 160, 30, 10), "pass"),
        ((50, 100, 150, 100), "fail"),
        ((200, 120, 10, 10, 10, 25, 25), "fail"),
        ((130, 134, 100, 36), "too close to call"),
        ((5, 5), "too close to call"),
    ],
)
def test_combine_decisions_gives_each_outcome(evaluate_log, grade_counts, verdict):
    assert (
        combine_decisions(evaluate_log(EventLogBuilder().add_grade_counts(*grade_counts)))
        == verdict
    )


def test_interval_widens_with_model_error_and_small_test_set(evaluate_log):
    def compute_width(correct_count, adjacent_count):
        log = EventLogBuilder(
            facts=make_model_facts(correct_count=correct_count, adjacent_count=adjacent_count)
        ).add_grade_counts(150, 200, 100, 50)
        top = evaluate_log(log, lot_size=500)[0]
        return top.high - top.low

    assert (
        compute_width(360, 20) < compute_width(36, 2) < compute_width(20, 10) < compute_width(4, 2)
    )


def test_interval_is_exact_for_fully_corrected_lot(evaluate_log):
    log = EventLogBuilder(facts=make_model_facts(correct_count=2, adjacent_count=2))
    for index, piece in enumerate(log.add_pieces(100, "1st")):
        log.add_event(Correction(piece, "Extra" if index < 65 else "2nd", False))
    top, bottom = evaluate_log(log, lot_size=100)
    assert (top.low, top.high, bottom.high) == pytest.approx((0.65, 0.65, 0))
    assert combine_decisions([top, bottom]) == "pass"


@pytest.mark.parametrize(
    "piece_fields",
    [
        {"grade": None, "status": "refused"},
        {"grade": "Flor", "status": "unsure", "doubt": "unlike"},
    ],
)
def test_interval_allows_any_grade_for_refused_and_outlier_pieces(evaluate_log, piece_fields):
    log = EventLogBuilder().add_grade_counts(200, 160, 30, 10)
    log.add_pieces(40, **piece_fields)
    assert [result.outcome for result in evaluate_log(log)] == ["pass", "too close to call"]


def test_lot_passes_with_borderline_pieces_far_from_limit(evaluate_log):
    log = EventLogBuilder().add_grade_counts(200, 160, 30, 10)
    log.add_pieces(40, "Extra", "unsure", doubt="close")
    assert combine_decisions(evaluate_log(log)) == "pass"


def test_criterion_on_untrained_grade_is_undecided(evaluate_log):
    top, bottom = evaluate_log(
        EventLogBuilder(facts=make_model_facts(GRADES[:3])).add_grade_counts(200, 150, 50)
    )
    assert (top.outcome, bottom.outcome) == ("pass", "too close to call")


@pytest.mark.parametrize(
    "scenario",
    [
        simulation.Scenario(checked=1500, earlier_looks=(300,)),
        simulation.Scenario(errors_caught=0.7, earlier_looks=()),
    ],
)
def test_decisions_hold_error_rate_and_power_in_simulation(scenario):
    assert simulation.compute_outcome_rates(scenario, "barely bad", 40)["pass"] <= 0.025
    assert simulation.compute_outcome_rates(scenario, "barely good", 40)["fail"] <= 0.025
    assert simulation.compute_outcome_rates(scenario, "clearly good", 12)["pass"] >= 0.8
    assert simulation.compute_outcome_rates(scenario, "clearly bad", 12)["fail"] >= 0.5


def test_interval_of_sorted_lot_includes_model_error(evaluate_log):
    log = EventLogBuilder(
        facts=make_model_facts(correct_count=10, adjacent_count=5)
    ).add_grade_counts(0, 0, 0, 500)
    ranges = {
        origin: evaluate_log(log, agreed="at least 65% only 1st", origin=origin)[0]
        for origin in ("received", "sorted", None)
    }
    # From an even mix, 10 of every 20 pieces that it calls 1st are truly so.
    assert ranges["sorted"].low < 0.5 < ranges["sorted"].high < 0.8
    assert ranges[None].low <= ranges["sorted"].low and ranges[None].high == ranges["received"].high
    assert ranges[None].outcome == "too close to call"


def build_ruled_lot(rules):
    """A rule moves 35% of the two best grades to Superior, in training and in the lot."""
    confusion = np.diag([26, 26, 40, 40, 40, 40, 40])
    confusion[:2, 2] = 14
    facts = replace(make_model_facts(rules=rules), confusion=tuple(map(tuple, confusion.tolist())))
    log = EventLogBuilder(facts=facts).add_grade_counts(165, 160)
    reason = Message(
        RELEASED_RULE, feature="largest_pore", limit="2.0", unit="mm", grade="Superior"
    )
    log.add_pieces(175, "Superior", porosity=9, ruled=True, reason=reason)
    return log


@pytest.mark.parametrize("log_format", [1, 2])
def test_interval_does_not_treat_rule_as_model_error(evaluate_log, log_format):
    log = build_ruled_lot(
        (RuleRecord("largest_pore", 2 * ONE, "mm", 2),) if log_format == 2 else None
    )
    if log_format == 1:
        for event, _ in log.page[1:]:
            del event.body["doubt"], event.body["ruled"]
    top, middle = evaluate_log(log, 500, "at least 80% Extra or better, at most 20% only Superior")
    assert top.low < 0.65 <= top.high < 0.66
    assert 0.3 < middle.low <= 0.35 <= middle.high
    assert (top.outcome, middle.outcome) == ("fail", "fail")


def test_interval_applies_rule_cap_without_override(evaluate_log):
    rule = RuleRecord("standard_defect_area", 5 * ONE, "%", 2)
    capped, free = (
        EventLogBuilder(facts=make_model_facts(correct_count=10, adjacent_count=5, rules=(rule,)))
        for _ in range(2)
    )
    for log, porosity in (capped, 9), (free, 1):
        log.add_grade_counts(100, 100).add_pieces(100, "Superior", porosity=porosity)
    assert evaluate_log(capped, 300)[0].high == pytest.approx(2 / 3)
    assert evaluate_log(free, 300)[0].high > 0.9


def test_interval_ignores_predictions_of_untested_model(evaluate_log):
    log = EventLogBuilder(facts=make_model_facts(correct_count=0, adjacent_count=0))
    pieces = log.add_pieces(100, "Flor")
    top, bottom = evaluate_log(log, 100)
    assert (top.counted, top.low, bottom.high) == (1, 0, 1)
    for piece in pieces[:70]:
        log.add_event(Correction(piece, "Flor", False))
    assert [result.outcome for result in evaluate_log(log, 100)] == ["pass", "too close to call"]


@pytest.mark.parametrize(
    "scenario",
    [
        simulation.Scenario(sorted_bins=1, is_origin_recorded=False, earlier_looks=()),
        simulation.Scenario(sorted_bins=3, blended=True, earlier_looks=()),
        simulation.Scenario(ruled=0.35, log_format=1, earlier_looks=()),
    ],
)
def test_decisions_hold_error_rate_for_sorted_and_ruled_lots(scenario):
    assert simulation.compute_outcome_rates(scenario, "barely bad", 40)["pass"] <= 0.025
    assert simulation.compute_outcome_rates(scenario, "barely good", 40)["fail"] <= 0.025


@pytest.mark.parametrize("error_rate", [0.03, 0.15])
def test_decisions_hold_error_rate_by_exact_enumeration(error_rate):
    """Enumerate the confusion matrices of two grades, and the counts of a lot that is all checked.

    The grades are symmetric, so this bounds wrong fails as well as wrong passes.
    """
    lot_size, tested_count = 100, 12
    error_masses = stats.binom.pmf(range(tested_count + 1), tested_count, error_rate)
    for true_count in 30, 65, 90:
        given_masses = np.convolve(
            stats.binom.pmf(range(true_count + 1), true_count, 1 - error_rate),
            stats.binom.pmf(range(lot_size - true_count + 1), lot_size - true_count, error_rate),
        )
        # A matrix that is too unlikely to enumerate counts as a wrong pass.
        wrong_pass_rate = 1
        for errors in product(range(tested_count + 1), repeat=2):
            if (mass := error_masses[list(errors)].prod()) > 0.0005:
                bound = partial(compute_two_grade_bound, lot_size, tested_count, errors)
                min_passing = bisect_right(range(lot_size + 1), true_count / lot_size, key=bound)
                wrong_pass_rate -= mass * given_masses[:min_passing].sum()
        assert wrong_pass_rate <= 0.025


@cache
def compute_two_grade_bound(lot_size, tested_count, errors, given_count):
    grades = GRADES[:2]
    confusion = (tested_count - errors[0], errors[0]), (errors[1], tested_count - errors[1])
    facts = ModelRecord("model", "ordinal", "robust", grades, confusion)
    counts = zip(grades, (given_count, lot_size - given_count), strict=True)
    key_counts = Counter({CountKey("", "graded", grade): count for grade, count in counts})
    summary = LotSummary({Setup("rig", "Cork", grades, 24_000, None, facts): key_counts})
    criterion = AcceptanceCriterion(True, 0, grades[0], "only")
    return evaluate_criteria(Inspection(summary, lot_size, "received"), [criterion]).results[0].low


def test_compare_ranks_matches_scipy_mann_whitney():
    random, outcomes = np.random.default_rng(1), set()
    for _ in range(300):
        first, second = (
            random.normal(mean, 1, random.integers(1, 80)) for mean in random.uniform(0, 1, 2)
        )
        test = stats.mannwhitneyu(first, second, method="asymptotic")
        lower = "better" if test.statistic < len(first) * len(second) / 2 else "poorer"
        outcomes.add(expected := lower if test.pvalue < 0.05 else "no clear difference")
        assert compare_ranks(first.astype(float), second.astype(float)) == expected
    assert len(outcomes) == 3


@pytest.mark.parametrize("sizes", [(10, 300), (40, 40)])
@pytest.mark.parametrize("probability", [0.005, 0.01, 0.03, 0.1, 0.5])
def test_compare_ranks_holds_false_alarm_rate_by_exact_enumeration(sizes, probability):
    first, second = (stats.binom.pmf(range(size + 1), size, probability) for size in sizes)
    masses = np.outer(first, second)
    # A pair of counts that is too unlikely to enumerate counts as a false alarm.
    false_alarm_rate = 1
    for counts in np.argwhere(masses > 1e-6):
        lots = (1.0 * (np.arange(size) < count) for size, count in zip(sizes, counts, strict=True))
        false_alarm_rate -= masses[tuple(counts)] * (compare_ranks(*lots) == "no clear difference")
    assert false_alarm_rate <= 0.05


def test_compare_ranks_with_ties_matches_scipy_away_from_threshold():
    random = np.random.default_rng(1)
    for _ in range(300):
        first, second = (
            random.binomial(6, p, random.integers(20, 80)) for p in random.uniform(0.3, 0.5, 2)
        )
        p_value = stats.mannwhitneyu(first, second, method="asymptotic").pvalue
        if not 0.03 < p_value < 0.05:
            assert (compare_ranks(first, second) == "no clear difference") == (p_value >= 0.05)


def test_compare_lots_of_one_model_uses_grades(tmp_path):
    log = (
        EventLogBuilder()
        .start_lot("A")
        .add_grade_counts(60, 30, 10)
        .end_lot()
        .start_lot("B")
        .add_grade_counts(30, 40, 30)
        .end_lot()
    )
    log.start_lot("C").add_grade_counts(56, 32, 12).end_lot().save(tmp_path)
    report = "report", tmp_path, "-o", tmp_path / "lot.html", "--json"
    records = [run_cork(*report, "--lot", a, "--against", b).record for a, b in ("AB", "BA", "AC")]
    assert [record["comparison"] for record in records] == [
        "better",
        "poorer",
        "no clear difference",
    ]
    assert run_cork("report", tmp_path, "--against", "B", "--json").record["comparison"] == "better"
    assert "Compared with lot C" in (tmp_path / "lot.html").read_text("utf-8")


def add_porosity_lot(log, name, porosities, step, grades=GRADES):
    """Add a lot whose model starts a new grade at each `step` of porosity."""
    log.add_setup(make_model_facts(grades, name=f"model-{step}"), grades).start_lot(name)
    for porosity in porosities:
        log.add_pieces(1, grades[int(porosity / step)], porosity=porosity)
    log.end_lot()


@pytest.mark.parametrize(
    ("shift", "step", "grades", "expected"),
    [
        (0, 1, GRADES, "no clear difference"),
        (2, 1, GRADES, "poorer"),
        (0, 1, tuple("ABCDEFG"), "no clear difference"),
        (2, 2.5, tuple("ABC"), "poorer"),
        # Poorer cork under a more lenient model: the grades and the porosity disagree.
        (1, 4, GRADES, "no clear difference"),
    ],
)
def test_compare_lots_ignores_change_of_model(tmp_path, shift, step, grades, expected):
    log, porosities = EventLogBuilder(), np.linspace(0, 4.9, 150).tolist()
    add_porosity_lot(log, "Agreed", porosities, 2)
    add_porosity_lot(log, "New", [porosity + shift for porosity in porosities], step, grades)
    options = ReportOptions(["New"], against=["Agreed"])
    assert render_report([log.save(tmp_path)], options).facts["comparison"] == expected
