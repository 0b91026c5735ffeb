"""The owner's edits of lots, through their Python functions."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cork_host import journal
from cork_host.lots import edits
from cork_host.lots.rendering import ReportOptions, list_lots, render_report
from cork_host.lots.repository import list_recent_lots, open_repository
from cork_shared.core.errors import CorkError
from cork_shared.events.schema import derive_definition
from tests.support.event_logs import GRADES, EventLogBuilder

TERM = {"at_least": True, "percent": 65, "grade": "Extra", "reach": "or better"}


@pytest.fixture
def log():
    return (
        EventLogBuilder()
        .start_lot("A")
        .add_grade_counts(200, 160, 30, 10)
        .end_lot()
        .start_lot("B", "sorted")
        .add_grade_counts(0, 0, 20)
        .end_lot()
    )


@pytest.fixture
def root(log, tmp_path):
    return log.save(tmp_path)


def list_lot_fields(root, *fields):
    return [tuple(lot[field] for field in ("lot", *fields)) for lot in list_lots([root])]


def test_rename_lot_keeps_details_and_references(root):
    edits.change_details(root, "A", {"agreed": [TERM], "party": "Silva"})
    edits.change_details(root, "B", {"reference_lot": "A"})
    edits.rename_lot(root, "a", "  Fardo   nº 1 ")
    assert list_lot_fields(root, "party", "verdict") == [
        ("Fardo nº 1", "Silva", "pass"),
        ("B", None, None),
    ]
    assert render_report([root], ReportOptions(["fardo nº 1"])).facts["verdict"] == "pass"
    with open_repository([root]) as repository:
        assert repository.get_reference_lot(repository.find_lot("B")).name == "Fardo nº 1"


def test_join_and_separate_are_undoable(root):
    edits.change_details(root, "A", {"size": 400, "origin": "received"})
    steps = [list_lot_fields(root, "pieces", "origin")]
    edits.join_lots(root, "A", "B")
    steps.append(list_lot_fields(root, "pieces", "origin"))
    assert steps[-1] == [("A", 420, "unknown")]
    edits.separate_part(root, "A", next(list_lots([root]))["parts"][1]["id"], "C")
    assert list_lot_fields(root, "pieces", "origin") == [
        ("A", 400, "received"),
        ("C", 20, "sorted"),
    ]
    for before in reversed(steps):
        journal.undo_entry(root, journal.get_latest_entries(root)[0].id)
        assert list_lot_fields(root, "pieces", "origin") == before


def test_worth_is_mean_price_and_requires_all_prices(log, root):
    log.start_lot("C").add_grade_counts(1, 3).add_pieces(1, "Superior", "unsure", doubt="close")
    log.add_pieces(5, None, "refused")
    edits.set_prices(log.save(root), {"Stoppers": {"Flor": 500, "Extra": 300}})
    assert list_lot_fields(root, "worth_per_thousand")[2] == ("C", None)
    edits.set_prices(root, {"Stoppers": {"Superior": 100}})
    assert list_lot_fields(root, "worth_per_thousand") == [("A", None), ("B", 100), ("C", 300)]


@pytest.mark.parametrize(("graded_count", "expected"), [(0, [0, 500]), (10, [150, 400])])
def test_worth_range_does_not_rely_on_pieces_unlike_samples(log, root, graded_count, expected):
    log.start_lot("C").add_grade_counts(0, graded_count).add_pieces(10, "Flor", "unsure")
    edits.set_prices(log.save(root), {"Stoppers": {"Flor": 500, "Extra": 300}})
    facts = render_report([root], ReportOptions(["C"], lot_size=10 + graded_count)).facts
    assert list(facts["worth_range"]) == expected


def test_concurrent_edits_and_pull_all_persist(log, root):
    unsure = log.start_lot("C").add_pieces(8, "1st", "unsure", doubt="close")
    log.save(root)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(edits.resolve_pieces, root, [piece], "2nd") for piece in unsure]
        jobs.append(pool.submit(log.add_grade_counts(2).end_lot().save, root))
        jobs.append(pool.submit(edits.change_details, root, "C", {"party": "Silva"}))
        jobs.append(pool.submit(edits.change_details, root, "C", {"size": 5000}))
    assert all(job.result() for job in jobs)
    fields = render_report([root], ReportOptions(["C"])).facts
    assert (fields["grades"]["2nd"], fields["settled"], fields["pieces"]) == (8, 8, 10)
    assert (fields["party"], fields["lot_size"]) == ("Silva", 5000)


@pytest.mark.parametrize(
    ("edit", "arguments", "expected_error"),
    [
        (edits.rename_lot, ("A", "b"), "already"),
        (edits.rename_lot, ("A", " "), "cannot name a lot"),
        (edits.rename_lot, ("A", "\x1b[2J"), "cannot name a lot"),
        (edits.rename_lot, ("Z", "Y"), "no lot 'Z'"),
        (edits.join_lots, ("A", "a"), "meanwhile"),
        (edits.separate_part, ("A", "000000000001-000002", "C"), "meanwhile"),
        (edits.change_details, ("A", {"size": 399}), "400 pieces were checked"),
        (edits.change_details, ("A", {"agreed": [TERM | {"percent": 101}]}), "percent"),
        (edits.change_details, ("A", {"agreed": [TERM | {"grade": "4th"}]}), "every grade"),
        (edits.resolve_pieces, (["000000000001-000003"], "Gold"), "no grade Gold"),
    ],
)
def test_invalid_edit_leaves_store_unchanged(root, edit, arguments, expected_error):
    content = (root / "log.sqlite").read_bytes()
    with pytest.raises(CorkError, match=expected_error):
        edit(root, *arguments)
    assert (root / "log.sqlite").read_bytes() == content


def test_list_recent_lots_includes_features(root):
    product = derive_definition("rig-1", "Stoppers", GRADES, 24_000)
    newest, oldest = list_recent_lots(root, product.id)
    assert (newest.name, newest.grade_ids) == ("B", [product.get_grade("Superior").id] * 20)
    assert oldest.heads == [[{"standard_defect_area": 163_840}] * 2] * 400
    assert list_recent_lots(root, "0" * 12) == []
