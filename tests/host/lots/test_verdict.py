"""A verdict's basis, when to stop, and terms on the agreed sample, defects, sizes and faces."""

from dataclasses import replace

import pytest

from cork_host.lots import edits
from cork_host.lots.criteria import format_criterion, parse_criteria
from cork_host.lots.rendering import ReportOptions, render_report
from cork_host.lots.report import get_lot_status
from cork_host.lots.sampling_plans import AQL_VALUES, find_plan
from cork_shared.core.errors import CorkError
from cork_shared.defect_types import Defect
from cork_shared.events.schema import (
    AcceptanceCriterion,
    Correction,
    HeadRecord,
    Piece,
    Rejection,
    TrayRecord,
)
from cork_shared.i18n import LANGUAGES, load_language
from tests.support.command_line import run_cork
from tests.support.event_logs import GRADES, EventLogBuilder, make_model_facts
from tools import simulate_verdicts as simulation

TERM = "at least 65% Extra or better"


@pytest.fixture
def get_facts(tmp_path_factory):
    def render_facts(log, agreed=TERM, basis="model", **options):
        root = log.save(tmp_path_factory.mktemp("lots"))
        return render_report([root], ReportOptions(agreed=[agreed], basis=basis, **options)).facts

    return render_facts


def start_lot(**fields):
    return EventLogBuilder(**fields).start_lot("Bale", origin=None)


def add_trays(log, *good_counts):
    for count in good_counts:
        tray = log.add_event(TrayRecord(100))
        log.add_pieces(count, "Extra", tray=tray)
        log.add_pieces(100 - count, "Superior", tray=tray)
    return log


def add_inspected(log, count, *defect_types, **fields):
    defects = tuple(Defect(name, 2000, 0, 0, 50) for name in defect_types)
    heads = (HeadRecord((0, 0, 0), {}, defects=defects),) * 2
    piece = Piece(log.setup, "graded", "Extra", lot=log.lot, heads=heads, **fields)
    return [log.add_event(piece) for _ in range(count)]


def test_model_basis_meets_error_and_power_targets_in_simulation():
    assert simulation.simulate_trays(50, 49.98, 50)[0] <= 0.025
    assert simulation.simulate_trays(50, 50, 50)[1] <= 0.025
    for distance, tray_count in (10, 5), (15, 2):
        assert simulation.simulate_trays(50, 50 + distance, tray_count)[0] >= 0.9
        assert simulation.simulate_trays(50, 50 - distance, tray_count)[1] >= 0.9


def test_report_command_decides_with_untested_model_only_on_model_basis(tmp_path):
    log = add_trays(start_lot(facts=make_model_facts(correct_count=0, adjacent_count=0)), 26)
    command = "report", log.save(tmp_path), "--agreed", TERM, "--json"
    by_model, default = run_cork(*command, "--basis", "model").record, run_cork(*command).record
    assert (by_model["basis"], by_model["verdict"]) == ("model", "fail")
    assert (default["basis"], default["verdict"]) == ("sorter", "too close to call")
    assert default["pieces_needed"] is None


def test_interval_of_whole_lot_is_only_repeatability(get_facts):
    log = start_lot().add_grade_counts(14, 14, 14, 14, 14, 15, 15)
    (term,) = get_facts(log, lot_size=100)["terms"]
    assert 0.25 < term["low"] < 0.28 == term["counted"] < term["high"] < 0.31


def test_model_basis_ignores_corrections_but_counts_settled_pieces(get_facts):
    log = start_lot()
    for status in "graded", "unsure":
        for piece in log.add_pieces(10, "2nd", status):
            log.add_event(Correction(piece, "Flor", False))
    assert get_facts(log)["terms"][0]["counted"] == 0.5
    assert get_facts(log, basis="sorter")["terms"][0]["counted"] == 1


def test_model_basis_does_not_rely_on_pieces_of_another_model(get_facts):
    log = start_lot().add_grade_counts(50, 0, 0, 0, 60)
    log.add_setup(make_model_facts(name="lenient")).add_grade_counts(100)
    assert get_facts(log, lot_size=210)["verdict"] == "too close to call"


@pytest.mark.parametrize("basis", ["model", "sorter"])
def test_unread_pieces_widen_interval_without_lowering_share(get_facts, basis):
    log = start_lot().add_grade_counts(60, 0, 0, 0, 20)
    log.add_pieces(20, None, "refused")
    (term,) = get_facts(log, basis=basis, lot_size=100)["terms"]
    assert term["counted"] == 0.75 and term["low"] <= 0.6 and term["high"] >= 0.8


@pytest.mark.parametrize(
    ("good_counts", "verdict"),
    [
        ((76, 76), "pass"),
        ((76, 76, 64), "pass"),
        ((64, 76, 76), "too close to call"),
        # The first tray cannot have been a random sample.
        ((100, 40, 60), "too close to call"),
    ],
)
def test_decision_of_earlier_tray_stays(get_facts, good_counts, verdict):
    assert get_facts(add_trays(start_lot(), *good_counts), lot_size=5000)["verdict"] == verdict


def test_pieces_needed_decides_lot_of_same_mix(get_facts):
    needed = get_facts(add_trays(start_lot(), 73), lot_size=5000)["pieces_needed"]
    assert 100 <= needed <= 500
    log = add_trays(start_lot(), *[73] * (2 + needed // 100))
    facts = get_facts(log, lot_size=5000)
    assert (facts["verdict"], facts["pieces_needed"]) == ("pass", None)


def test_pieces_needed_is_null_if_lot_is_exhausted_or_mostly_unread(get_facts):
    assert get_facts(add_trays(start_lot(), 65), lot_size=100)["pieces_needed"] is None
    log = add_trays(start_lot(), 70)
    log.add_pieces(100, None, "refused")
    assert get_facts(log, lot_size=5000)["pieces_needed"] is None


@pytest.mark.parametrize(
    ("good_count", "verdict"), [(72, "pass"), (60, "too close to call"), (40, "fail")]
)
def test_term_on_agreed_sample(get_facts, good_count, verdict):
    log = add_trays(EventLogBuilder().start_lot("Sample"), 70).end_lot().start_lot("Bale")
    add_trays(log, *[good_count] * 3)
    agreed = "no poorer than the agreed sample, within 12 points"
    facts = get_facts(log, agreed, against=["Sample"])
    assert facts["verdict"] == verdict
    assert facts["terms"][0]["counted"] == pytest.approx(max(0, 70 - good_count) / 100)
    assert get_facts(log, agreed)["verdict"] == "too close to call"


@pytest.mark.parametrize(
    ("lot_size", "sample_size", "numbers"),
    [
        (3200, 125, (2, 3, 5, 7, 10)),
        (3201, 200, (3, 5, 7, 10, 14)),
        (35_000, 315, (5, 7, 10, 14, 21)),
    ],
)
def test_find_plan_matches_published_table(lot_size, sample_size, numbers):
    for aql, number in zip((0.65, 1, 1.5, 2.5, 4), numbers, strict=True):
        assert find_plan(AcceptanceCriterion(False, aql), lot_size) == (sample_size, number)


@pytest.mark.parametrize("lot_size", [2, 100, 5000, 10**6])
def test_find_plan_accepts_lot_at_its_aql(lot_size):
    for aql in AQL_VALUES:
        size, number = find_plan(AcceptanceCriterion(False, aql), lot_size)
        assert size <= lot_size and size * aql / 100 < number + 0.2


@pytest.mark.parametrize(
    ("bad_count", "good_count", "expected"),
    [
        (7, 193, ("pass", None)),
        (8, 10, ("fail", None)),
        (2, 105, ("too close to call", 93)),
        (7, 5, ("too close to call", 188)),
    ],
)
def test_aql_term_follows_its_plan(get_facts, bad_count, good_count, expected):
    log = start_lot()
    add_inspected(log, bad_count, "worm_hole", "chip")
    add_inspected(log, good_count, "chip")
    facts = get_facts(log, "AQL 1.5 worm holes", lot_size=5000)
    assert (facts["verdict"], facts["pieces_needed"]) == expected


@pytest.mark.parametrize(
    "agreed", ["AQL 1.5 cracks", "at most 5% with cracks", "at most 5% with ovality over 1 mm"]
)
def test_term_never_passes_on_pieces_that_were_not_measured(get_facts, agreed):
    facts = get_facts(start_lot().add_grade_counts(200), agreed, lot_size=5000)
    assert (facts["verdict"], facts["pieces_needed"]) == ("too close to call", None)


def test_terms_count_sizes_and_faces(get_facts):
    log = start_lot()
    add_inspected(
        log, 7, diameter_um=24_500, ovality_um=0, head_grades=("2nd", "Flor"), better_head="b"
    )
    add_inspected(
        log, 3, diameter_um=23_400, ovality_um=700, head_grades=("1st", "4th"), better_head="a"
    )
    agreed = (
        "at most 2% with diameter outside 24 ± 0,5 mm, at most 2% with ovality over 0.6 mm, "
        "at least 60% Extra or better on the better face, at least 90% 2nd or better on both faces"
    )
    terms = get_facts(log, agreed, lot_size=10)["terms"]
    assert [term["counted"] for term in terms] == [0.3, 0.3, 0.7, 0.7]
    assert [term["outcome"] for term in terms] == ["fail", "fail", "pass", "fail"]


@pytest.mark.parametrize("basis", ["model", "sorter"])
def test_rejected_piece_counts_below_every_grade(get_facts, basis):
    log = start_lot()
    pieces = add_inspected(log, 10)
    for piece in pieces[:5]:
        log.add_event(Rejection(piece, "body_crack"))
    log.add_event(Rejection(pieces[0], None))
    agreed = "at least 90% Extra or better, at most 5% below 2nd, at most 5% with cracks"
    facts = get_facts(log, agreed, basis, lot_size=10)
    assert (facts["grades"]["Extra"], facts["rejections"]) == (6, {"body_crack": 4})
    assert [(t["counted"], t["outcome"]) for t in facts["terms"]] == [
        (0.6, "fail"),
        (0.4, "fail"),
        (0.4, "fail"),
    ]


def test_get_lot_status_uses_stored_terms_and_basis(tmp_path):
    root = add_trays(start_lot(), 90).save(tmp_path)
    term = {"at_least": True, "percent": 65, "grade": "Extra", "reach": "or better"}
    edits.change_details(root, "Bale", {"agreed": [term], "basis": "model"})
    status = get_lot_status(root, "Bale")
    assert (status["grades"]["Extra"], status["verdict"], status["basis"]) == (90, "pass", "model")


@pytest.mark.parametrize("code", LANGUAGES)
def test_parse_criteria_reads_formatted_criteria(code):
    limit = AcceptanceCriterion(False, 2.5)
    criteria = [
        replace(limit, kind="sample"),
        *(replace(limit, kind="defect", defect=d) for d in ("any", "body", "body_crack", "crack")),
        replace(limit, kind="defect", defect="worm_hole", is_aql=True),
        replace(
            limit, kind="ovality", max_um=600, is_aql=True, sample_size=80, acceptance_number=0
        ),
        replace(limit, kind="diameter", min_um=23_500),
        replace(limit, kind="diameter", max_um=24_500),
        replace(limit, kind="diameter", min_um=23_500, max_um=24_500),
        AcceptanceCriterion(True, 90, "Extra", "or better", kind="better_face"),
        AcceptanceCriterion(False, 5, "2nd", "below", kind="poorer_face"),
    ]
    text = ", ".join(format_criterion(criterion, load_language(code)) for criterion in criteria)
    assert parse_criteria(text, GRADES) == criteria


@pytest.mark.parametrize(
    "text",
    [
        "no poorer than the agreed sample",
        "AQL 3 worm holes",
        "AQL 1.5 below 2nd",
        "at least 5% with cracks",
        "at most 2% with diameter outside 25 to 24 mm",
    ],
)
def test_parse_criteria_rejects_incomplete_terms(text):
    with pytest.raises(CorkError, match=r"--agreed: .*;"):
        parse_criteria(text, GRADES)
