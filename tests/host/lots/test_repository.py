"""The selection of a report's pieces, and the history that it states."""

import re
from datetime import date

import pytest

from cork_host.lots import edits
from cork_host.lots.rendering import ReportOptions, render_report
from cork_shared.events.schema import Correction, ReferenceCheck, Revert, RuleRecord, Undo
from tests.support.command_line import run_cork
from tests.support.event_logs import ACCEPTANCE_CRITERIA, NOON_MS, EventLogBuilder, make_model_facts

DAY_MS = 86_400_000


def get_report_fields(root, *lots, **options):
    return render_report([root], ReportOptions(lots, **options)).facts


def render_page(root, *lots, **options):
    return render_report([root], ReportOptions(lots, **options)).html.decode()


def test_report_selects_parts_and_combines_lots(tmp_path):
    EventLogBuilder(1).start_lot("Bale 7").add_grade_counts(3).end_lot().start_lot(
        "Other"
    ).add_grade_counts(0, 4).end_lot().save(tmp_path)
    EventLogBuilder(2, time_ms=NOON_MS + 30 * DAY_MS).start_lot("bale 7").add_grade_counts(
        0, 0, 5
    ).end_lot().save(tmp_path)
    bale, other = run_cork("lots", tmp_path, "--json").records
    assert [(lot["lot"], lot["pieces"]) for lot in (bale, other)] == [("Bale 7", 8), ("Other", 4)]
    assert [(part["rig"], part["pieces"]) for part in bale["parts"]] == [("rig-1", 3), ("rig-2", 5)]
    assert "part 2" in run_cork("lots", tmp_path).stdout

    report = "report", tmp_path, "-o", tmp_path / "lot.html", "--json", "--lot", "Bale 7"
    assert run_cork(*report, "--part", 2).record["pieces"] == 5
    assert "no part 3" in run_cork(*report, "--part", 3, status=2).error_line
    both = run_cork(*report, "--lot", "Other", "--lot", "BALE 7").record
    assert (both["lot"], both["pieces"]) == ("Bale 7 + Other", 12)


def test_find_latest_lot_with_corrupt_start_event(tmp_path):
    log = (
        EventLogBuilder()
        .start_lot("A")
        .add_grade_counts(3)
        .end_lot()
        .start_lot("B")
        .add_grade_counts(0, 5)
    )
    start_id = log.lot
    log.end_lot().corrupt_event(start_id).save(tmp_path)
    result = run_cork("report", tmp_path, "-o", tmp_path / "lot.html", "--json")
    assert (result.record["grades"]["Extra"], result.record["pieces"], result.record["open"]) == (
        5,
        5,
        False,
    )
    assert "damaged" in result.error_line
    edits.rename_lot(tmp_path, result.record["lot"], "B")
    assert get_report_fields(tmp_path, "B")["pieces"] == 5


def test_origin_option_overrides_recorded_origin(tmp_path):
    log = (
        EventLogBuilder()
        .start_lot("A", "sorted")
        .add_grade_counts(0, 0, 0, 200)
        .end_lot()
        .start_lot("B")
        .add_grade_counts(1)
        .end_lot()
    )
    log.start_lot("B", None).add_grade_counts(1).end_lot().save(tmp_path)
    assert [get_report_fields(tmp_path, lot)["origin"] for lot in "AB"] == ["sorted", "unknown"]
    agreed = ["at least 90% only 1st"]
    assert get_report_fields(tmp_path, "A", agreed=agreed)["verdict"] == "too close to call"
    assert get_report_fields(tmp_path, "A", agreed=agreed, origin="received")["verdict"] == "pass"
    assert "sorted by this model" in render_page(tmp_path, "A", agreed=agreed)


def test_amendments_count_unreverted_edits_after_lot_end(tmp_path):
    log = EventLogBuilder().start_lot("A")
    first, second, third, fourth = log.add_pieces(4, "Flor")
    log.add_event(Correction(first, "Extra", False))
    log.end_lot().start_lot("B").add_pieces(1, "Flor")
    original_page = render_page(log.save(tmp_path), "A")
    assert "amended" not in original_page

    log.time_ms += 2 * DAY_MS
    changes = [(log.add_event(Undo((second,))), second)]
    changes += [(log.add_event(Correction(third, "1st", False)), third)]
    amended = get_report_fields(log.save(tmp_path), "A")
    assert (amended["amended"], amended["amended_on"] > amended["date"]) == (2, True)
    assert "amended" not in render_page(tmp_path, "A")
    assert get_report_fields(tmp_path, "B")["amended"] == 0

    for change, piece in changes:
        log.add_event(Revert(change, (piece,)))
    assert render_page(log.save(tmp_path), "A") == original_page
    edits.resolve_pieces(tmp_path, [fourth], "2nd")
    assert get_report_fields(tmp_path, "A")["amended"] == 1


def test_page_lists_rules_and_last_reference_check(tmp_path):
    rule = RuleRecord("largest_pore", 2 << 16, "mm", 2)
    log = EventLogBuilder(facts=make_model_facts(rules=(rule,), references=7))
    log.start_lot("Unchecked").add_grade_counts(1).end_lot()
    for passed in True, False:
        log.time_ms += DAY_MS
        log.add_event(ReferenceCheck("rig-1", "Stoppers", "model-a", None, passed))
    log.start_lot("A").add_grade_counts(1).end_lot().time_ms += DAY_MS
    log.add_event(ReferenceCheck("rig-1", "Stoppers", "model-a", None, True))
    html = render_page(log.save(tmp_path), "A")
    assert "The widest pore over 2.0 mm is at best grade Superior." in html
    day = date.fromtimestamp((NOON_MS + DAY_MS) // 1000)
    assert f"rig-1 last passed its check with reference corks on {day}." in html
    assert "no check with reference corks" in render_page(tmp_path, "Unchecked")


@pytest.mark.parametrize("lot_size", [None, 100, 110])
def test_page_uses_one_denominator_for_terms_and_grades(tmp_path, lot_size):
    log = EventLogBuilder().start_lot("A").add_grade_counts(70, 30)
    log.add_pieces(25, None, "refused")
    html = render_page(
        log.end_lot().save(tmp_path), agreed=["at least 50% only Flor"], lot_size=lot_size
    )
    counted, in_grade_table = re.findall(
        r'(?:"Counted">|>70</td>\s*<td class="figure">)([\d.]+)%', html
    )
    assert counted == in_grade_table


def test_page_omits_advice(tmp_path):
    report = render_report(
        [EventLogBuilder().start_lot("A").add_grade_counts(3, 2).save(tmp_path)],
        ReportOptions(agreed=[ACCEPTANCE_CRITERIA]),
    )
    assert "error more closely" in str(report.advice)
    assert b"error more closely" not in report.html
