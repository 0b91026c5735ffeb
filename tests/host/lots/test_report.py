"""The `cork report` command, its page and its CSV."""

import csv
import re

import pytest

from cork_host.lots import edits, issued_reports
from cork_host.lots.rendering import ReportOptions, escape_cell, render_report
from cork_shared.events.schema import Correction, Undo
from tests.support.browser import launch_chromium
from tests.support.command_line import run_cork
from tests.support.event_logs import (
    ACCEPTANCE_CRITERIA,
    GRADES,
    NOON_MS,
    EventLogBuilder,
    make_model_facts,
)


@pytest.fixture
def page(tmp_path):
    return tmp_path / "lot.html"


def run_report(page, *arguments):
    return run_cork("report", *arguments, "-o", page, "--json").record


def test_report_applies_undo_and_corrections(tmp_path, page):
    log = EventLogBuilder()
    log.add_pieces(3, "Flor")
    log.start_lot("A").add_pieces(2, "Flor", "taught")
    flor = log.add_pieces(10, "Flor", porosity=2, diameter_um=24_100, ovality_um=200)
    unsure = log.add_pieces(3, "1st", "unsure", porosity=6)
    log.add_pieces(1, None, "refused")
    for piece, grade in zip(flor, ("2nd", "Extra", "Flor"), strict=False):
        log.add_event(Correction(piece, grade, False))
    log.add_event(Correction(unsure[0], "Superior", False))
    log.add_event(Undo((flor[0], flor[9], unsure[1])))
    fields = run_report(page, log.end_lot().save(tmp_path / "pulled"))
    assert fields["grades"] == dict.fromkeys(GRADES, 0) | {"Flor": 7, "Extra": 1, "Superior": 1}
    counts = [fields[key] for key in ("pieces", "unsure", "refused", "corrected", "settled")]
    assert counts == [11, 1, 1, 1, 1]
    assert (fields["correction_rate"], fields["porosity"]["mean"]) == (1 / 8, 2.8)
    assert (fields["diameter"]["24"]["mean"], fields["ovality"]["max"]) == (24.1, 0.2)
    assert (fields["verdict"], fields["missing"]) == (None, 0)


def test_report_is_independent_of_log_order_and_later_lots(tmp_path, page):
    first_log = EventLogBuilder(1).start_lot("007").add_grade_counts(60, 50, 10).end_lot()
    second_log = (
        EventLogBuilder(2, make_model_facts(name="model-b", correct_count=20))
        .start_lot("007")
        .add_grade_counts(30, 30, 5, 5)
        .end_lot()
    )
    first, second = first_log.save(tmp_path / "first"), second_log.save(tmp_path / "second")
    fields = run_report(page, first, second, "--agreed", ACCEPTANCE_CRITERIA)
    assert (fields["pieces"], fields["rigs"], len(fields["models"])) == (190, ["rig-1", "rig-2"], 2)
    original_page = page.read_bytes()

    later = first_log.start_lot("008").add_grade_counts(0, 0, 9).end_lot().save(tmp_path / "later")
    assert run_report(page, first, later, second)["lot"] == "008"
    run_report(page, first, second, later, first, "--agreed", ACCEPTANCE_CRITERIA, "--lot", "007")
    assert page.read_bytes() == original_page


def test_issued_report_is_kept_and_only_later_change_amends_it(tmp_path):
    log = EventLogBuilder().start_lot("B").add_grade_counts(2).end_lot().start_lot("A")
    first, second, _ = log.add_pieces(3, "1st", "unsure")
    root = log.end_lot().save(tmp_path)

    def issue(lot, language="en"):
        report = render_report([root], ReportOptions([lot], language=language, is_issued=True))
        return report.facts["report_number"][5:], report.html.decode()

    edits.resolve_pieces(root, [first], "Flor")
    number, original = issue("A")
    assert number == "0001" and "amended" not in original
    assert issue("A") == (number, original)
    assert (issue("A", "pt")[0], issue("B")[0]) == ("0001", "0002")

    edits.resolve_pieces(root, [second], "Extra")
    number, amended = issue("A")
    assert number == "0001-A1" and "taken out since: 1." in amended
    kept = issued_reports.list_issued_pages(root, issued_reports.list_issued_reports(root)[0])
    assert kept["en"].read_bytes().decode() == original


def test_page_has_letterhead_and_no_hash_or_empty_row(tmp_path):
    log = EventLogBuilder().start_lot("A").add_grade_counts(3, 1)
    log.add_pieces(1, None, "refused")
    root = log.end_lot().save(tmp_path)
    issued_reports.save_letterhead(root, issued_reports.Letterhead("Silva & Filhos", "Lamas"))
    report = render_report([root], ReportOptions())
    body = report.html.decode().partition("<body>")[2]
    assert "Silva &amp; Filhos" in body and "75.0%" in body and "could not be read: 1" in body
    for text in report.facts["models"][0]["model_id"], "ordinal", "Diameter", "Superior", "Refused":
        assert text not in body


def test_report_keeps_grades_of_different_products_apart(tmp_path, page):
    log = EventLogBuilder().start_lot("A").add_grade_counts(200, 160, 30, 10).end_lot()
    log.add_setup(make_model_facts("AB", name="disks"), ("A", "B"), "Disks", 30_000).start_lot("A")
    log.add_pieces(100, "A", diameter_um=30_000)
    fields = run_report(
        page, log.end_lot().save(tmp_path / "pulled"), "--agreed", ACCEPTANCE_CRITERIA
    )
    assert list(fields["grades"]) == [*GRADES, "A", "B"]
    assert (fields["products"], fields["verdict"]) == (["Stoppers", "Disks"], "too close to call")


def test_report_ignores_untrusted_clock(tmp_path, page):
    late = (
        EventLogBuilder(1, trusted=False, time_ms=2 * NOON_MS)
        .start_lot("A")
        .add_grade_counts(1)
        .end_lot()
        .save(tmp_path / "a")
    )
    second_log = (
        EventLogBuilder(2).start_lot("B").add_grade_counts(1).end_lot().save(tmp_path / "b")
    )
    assert "give --lot" in run_cork("report", late, second_log, "-o", page, status=2).error_line
    run_report(page, late, second_log, "--lot", "a")
    assert "date unknown" in page.read_text("utf-8")


def test_report_joins_legacy_parts_of_one_name(tmp_path, page):
    log = EventLogBuilder().start_lot("Fardo b").add_grade_counts(2).end_lot().start_lot("fardo B")
    log.add_event(Correction(log.add_pieces(2, "1st", "unsure")[0], "Flor", False))
    root, csv_path = log.end_lot().save(tmp_path / "pulled"), tmp_path / "lot.csv"
    options = "--csv", csv_path, "--agreed", ACCEPTANCE_CRITERIA, "--lot-size", "5.000"
    stdout = run_cork("report", root, "-o", page, *options).stdout
    assert "joins 2 parts" in stdout and "To decide" in stdout
    html = page.read_text("utf-8")
    assert "joins 2 parts" in html and "a lot of 5,000" in html
    rows = list(csv.DictReader(csv_path.read_text("utf-8-sig").splitlines()))
    assert {row["Lot"] for row in rows} == {"Fardo b"}
    assert [row["Status"] for row in rows] == ["graded", "graded", "settled", "unsure"]


def test_report_warns_of_open_or_incomplete_lot(tmp_path, page):
    root = (
        EventLogBuilder()
        .start_lot("A")
        .add_grade_counts(5)
        .end_lot(lost=7)
        .start_lot("B")
        .add_grade_counts(5)
        .save(tmp_path / "pulled")
    )
    assert "still open" in run_cork("report", root, "-o", page).error_line
    assert "had not ended" in page.read_text("utf-8")
    assert "7 pieces" in run_cork("report", root, "-o", page, "--lot", "A").error_line
    assert "covers only the rest" in page.read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        (["--lot", "B"], "the latest are A"),
        (["--lot-size", "4"], "5 pieces were checked"),
        (["--agreed", "mostly good"], "cannot read"),
        (["--lot-size", "5.5"], "like 5000"),
        (["--csv", "pulled/log.sqlite"], "end it in .csv"),
        (["--csv", "lot.xlsx"], "end it in .csv"),
        (["-o", "backup.zip"], "end it in .html"),
        (["pulled/Stoppers"], "one folder up"),
    ],
)
def test_report_rejects_invalid_options_without_writing(tmp_path, page, options, expected_error):
    root = EventLogBuilder().start_lot("A").add_grade_counts(5).end_lot().save(tmp_path / "pulled")
    (root / "Stoppers").mkdir()
    result = run_cork("report", root, "-o", page, *options, status=2, cwd=tmp_path)
    assert expected_error in result.error_line
    assert not page.exists()


@pytest.mark.parametrize(
    ("code", "separator", "heading", "porosity"),
    [("en", ",", "Grade", "2.50"), ("pt", ";", "Classe", "2,50"), ("es", ";", "Clase", "2,50")],
)
def test_report_escapes_names_in_html_and_csv(tmp_path, page, code, separator, heading, porosity):
    grades = ("1st", "007", "3-4", "=1+1", "<b>São</b> {x}")
    log = (
        EventLogBuilder(grades=grades)
        .start_lot("<script>&")
        .add_grade_counts(1, 1, 1, 1, 1, grades=grades)
        .end_lot()
    )
    csv_path = tmp_path / "lot.csv"
    run_report(page, log.save(tmp_path / "pulled"), "--csv", csv_path, "--language", code)
    html = page.read_text("utf-8")
    assert "&lt;script&gt;&amp;" in html and "&lt;b&gt;São&lt;/b&gt; {x}" in html
    assert "<script" not in html and not re.search(r'(src|href)="(?!data:)', html)
    assert csv_path.read_bytes().startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(csv_path.read_text("utf-8-sig").splitlines(), delimiter=separator))
    assert [row[heading] for row in rows] == ["1st", *(f"'{grade}" for grade in grades[1:])]
    assert porosity in rows[0].values()


@pytest.mark.parametrize(
    "name", ["3846123e8701", "+1", "-A", "@A1", "1E5", "1a", "TRUE", "Mar-1", "dez 24", "€5"]
)
def test_escape_cell_marks_convertible_text(name):
    assert escape_cell(name) == f"'{name}"


def test_escape_cell_keeps_plain_names_and_marks_formula_after_separator():
    plain = ["Flor", "2.º", "L2027-14", "Marta", "3846ae3b87cf", "3846ae3b87cf-000012"]
    assert list(map(escape_cell, plain)) == plain
    assert escape_cell("A;=1+1") == "A;'=1+1"


@pytest.mark.parametrize("grade_count", [7, 9, 12])
def test_report_prints_on_one_a4_page(tmp_path, page, grade_count):
    grades = (*GRADES, *(f"{n}th" for n in range(5, 10)))[:grade_count]
    log = (
        EventLogBuilder(grades=grades)
        .start_lot("Adega de São João 2027-014")
        .add_grade_counts(*[9] * 12, grades=grades)
    )
    log.add_setup(make_model_facts(grades[:-1], name="model-b"), grades).add_pieces(
        9, "Flor", "unsure"
    )
    log.end_lot().start_lot("Adega de São João 2027-014").add_pieces(2, None, "refused")
    run_report(
        page, log.save(tmp_path / "pulled"), "--agreed", ACCEPTANCE_CRITERIA, "--language", "es"
    )
    with launch_chromium() as browser:
        tab = browser.new_page()
        tab.goto(page.as_uri())
        printed = tab.pdf(prefer_css_page_size=True)
    assert re.findall(rb"/MediaBox \[0 0 (59\d)", printed) in ([b"594"], [b"595"])


@pytest.mark.parametrize("code", ["en", "pt", "es"])
def test_report_fits_phone_width(tmp_path, page, code):
    grades = ("Superextraordinariamente boa", *GRADES[1:])
    log = (
        EventLogBuilder(grades=grades)
        .start_lot("Agreed" * 8)
        .add_grade_counts(*[20] * 7, grades=grades)
        .end_lot()
    )
    log.start_lot("L" * 60).add_grade_counts(*[900] * 3, grades=grades).add_pieces(
        1, "1st", diameter_um=24_000
    )
    options = "--agreed", ACCEPTANCE_CRITERIA, "--against", "Agreed" * 8, "--language", code
    run_report(page, log.save(tmp_path / "pulled"), *options)
    with launch_chromium() as browser:
        tab = browser.new_page(viewport={"width": 360, "height": 640})
        tab.goto(page.as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
