"""Lots by id, and the owner's events: through the workbench's routes and the commands."""

import errno
import itertools
import shutil
import sqlite3
import zipfile
from dataclasses import replace

import pytest

from cork_host import journal, journal_steps
from cork_host.dataset import layout, product_file
from cork_host.lots import edits
from cork_host.lots.rendering import ReportOptions, list_lots, render_report
from cork_host.product.directory import find_product, rename_product
from cork_host.product.grades import rename_grade
from cork_host.workspace.log_copies import find_log_copies, merge_log_copy
from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message
from cork_shared.events.schema import RuleRecord, TrayRecord
from tests.support.command_line import run_cork
from tests.support.event_logs import GRADES, NOON_MS, PRODUCT, EventLogBuilder
from tests.support.paths import FROZEN_DIRECTORY
from tests.support.workbench import serve_workbench
from tests.support.workbench_client import WorkbenchClient

MONTH_MS = 30 * 86_400_000


@pytest.fixture
def root(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def client(root):
    with serve_workbench(root) as url:
        yield WorkbenchClient(url)


def create_log(rig=1, **options):
    return EventLogBuilder(rig, **options).use_product(PRODUCT)


def create_term(percent, grade, reach="or better"):
    return {"at_least": True, "percent": percent, "grade": grade, "reach": reach}


def rename_grades(product, **new_names):
    """Return `product` with grades renamed, and merged where they get one name."""
    groups = {}
    for grade in product.grades:
        groups.setdefault(new_names.get(grade.name, grade.name), []).append(grade.id)
    return product.with_grades(list(groups.items()))


def get_overview(client, lot):
    return client.get("/lots/overview", lot=lot)


def count_pieces(*roots):
    return [(lot["lot"], lot["pieces"]) for lot in list_lots(roots)]


def undo_last(root):
    journal.undo_entry(root, journal.get_latest_entries(root)[0].id)


@pytest.mark.parametrize("separated_index", [0, 1])
def test_separate_keeps_stated_origin(root, client, separated_index):
    log = create_log().start_lot("A").add_grade_counts(0, 0, 0, 200)
    lot_id = log.lot
    log.end_lot().save(root)
    changed = {"origin": "sorted", "size": 5000, "agreed": [create_term(90, "1st", "only")]}
    client.post("/lots/details", lot="A", changed=changed)
    before = get_overview(client, "A")
    log.start_lot("A", lot_id=lot_id).add_grade_counts(0, 0, 0, 200).end_lot().save(root)
    part_id = get_overview(client, "A")["parts"][separated_index]["id"]
    client.post("/lots/part", lot="A", part=part_id, name="B")
    remaining, separated = get_overview(client, "A"), get_overview(client, "B")
    assert before["verdict"] == remaining["verdict"] == separated["verdict"] != "pass"
    assert (remaining["origin"], separated["origin"]) == ("sorted", "sorted")
    assert (remaining["lot_id"], separated["lot_size"]) == (lot_id, None)
    # The size was stated of the first part.
    assert remaining["lot_size"] == (5000 if separated_index else None)


def test_stated_origin_does_not_hide_later_sorted_part(root, client):
    log = create_log().start_lot("A", None).add_grade_counts(5)
    lot_id = log.lot
    log.end_lot().save(root)
    client.post("/lots/details", lot="A", changed={"origin": "received"})
    log.start_lot("A", "sorted", lot_id).add_grade_counts(5).end_lot().save(root)
    assert get_overview(client, "A")["origin"] == "unknown"


@pytest.mark.parametrize("separated_index", [0, 1])
def test_separate_restores_joined_lots(root, client, separated_index):
    create_log().start_lot("In").add_grade_counts(30, 9).end_lot().start_lot(
        "Out", "sorted"
    ).add_grade_counts(3, 20).end_lot().save(root)
    client.post("/lots/details", lot="In", changed={"party": "Silva", "size": 900})
    customer = {"party": "Adega", "party_is": "customer", "agreed": [create_term(50, "Extra")]}
    client.post("/lots/details", lot="Out", changed=customer | {"size": 100})
    before = [get_overview(client, name) for name in ("In", "Out")]
    client.post("/lots/join", lot="In", name="Out")
    joined = get_overview(client, "In")
    assert (joined["party"], joined["party_is"], joined["lot_size"]) == ("Silva", "supplier", 1000)
    client.post("/lots/details", lot="In", changed={"size": 4000})
    client.post("/lots/part", lot="In", part=joined["parts"][separated_index]["id"])
    assert [get_overview(client, name) for name in ("In", "Out")] == before


def test_counts_terms_prices_and_reasons_follow_rename(root, client):
    rules = (RuleRecord("largest_pore", 2 << 16, "mm", 1),)
    log = (
        EventLogBuilder()
        .use_product(PRODUCT, rules=rules)
        .start_lot("A")
        .add_grade_counts(0, 15, 84)
    )
    reason = Message("{feature} is at best grade {grade}", feature="x", grade="Extra")
    (piece_id,), lot_id = log.add_pieces(1, "Extra", reason=reason), log.lot
    log.end_lot().save(root)
    client.post("/lots/details", lot="A", changed={"agreed": [create_term(20, "Extra", "only")]})
    client.post("/lots/prices", lot="A", prices={"Stoppers": {"Extra": 300, "Superior": 100}})
    renamed = replace(rename_grades(PRODUCT, Extra="Boa", Superior="Extra"), name="Rolhas")
    log.use_product(renamed).start_lot("A", lot_id=lot_id)
    log.add_grade_counts(0, 42, 58, grades=renamed.grade_names).end_lot().save(root)
    lot = get_overview(client, "A")
    assert lot["grades"][:3] == [["Flor", 0], ["Boa", 58], ["Extra", 142]]
    assert (lot["terms"][0]["grade"], lot["terms"][0]["counted"]) == ("Boa", 0.29)
    assert (lot["products"], lot["worth_per_thousand"]) == (["Rolhas"], 158)
    assert lot["details"]["agreed"][0]["grade"] == "Boa" and "grade Boa" in lot["rules"][0]
    assert client.get("/lots/piece", piece=piece_id)["reason"].endswith("grade Boa")
    assert b"at best grade Boa" in render_report([root], ReportOptions(with_csv=True)).csv
    client.post("/lots/settle", pieces=[piece_id], grade="Extra")
    assert get_overview(client, "A")["grades"][1:3] == [["Boa", 57], ["Extra", 143]]


def test_prices_terms_and_reasons_follow_workbench_rename_and_its_undo(root, client):
    log = create_log().start_lot("A").add_grade_counts(0, 28, 71)
    reason = Message("{feature} is at best grade {grade}", feature="x", grade="Extra")
    (piece_id,) = log.add_pieces(1, "Extra", reason=reason)
    directory = log.end_lot().save(root) / PRODUCT.name
    for grade in GRADES:
        (directory / grade).mkdir(parents=True)
    (directory / "grades.txt").write_text("\n".join(GRADES))
    (directory / layout.PRODUCT_FILE).write_bytes(product_file.encode_definition(PRODUCT))
    client.post("/lots/details", lot="A", changed={"agreed": [create_term(20, "Extra", "only")]})
    client.post("/lots/prices", lot="A", prices={"Stoppers": {"Extra": 300, "Superior": 100}})
    before = get_overview(client, "A")

    product = rename_product(find_product(root, PRODUCT.name), "Rolhas")
    rename_grade(product, "Extra", "Boa")
    rename_grade(product, "Superior", "Extra")
    lot = get_overview(client, "A")
    ((product_name, prices),) = lot["prices"]
    assert (product_name, prices[1:3]) == ("Rolhas", [["Boa", 300], ["Extra", 100]])
    assert lot["worth_per_thousand"] == before["worth_per_thousand"] == 158
    assert (lot["terms"][0]["grade"], lot["terms"][0]["counted"]) == ("Boa", 0.29)
    assert client.get("/lots/piece", piece=piece_id)["reason"].endswith("grade Boa")
    for _ in range(3):
        undo_last(root)
    assert get_overview(client, "A") == before


def test_merge_leaves_old_lot_and_combines_grades_of_mixed_lot(root, client):
    log = create_log().start_lot("A").add_grade_counts(40, 30, 20, 10)
    lot_id = log.lot
    log.end_lot().save(root)
    terms = [create_term(50, "Extra"), create_term(50, "Superior")]
    client.post("/lots/details", lot="A", changed={"agreed": terms})
    before = get_overview(client, "A")
    merged = rename_grades(PRODUCT, Superior="Extra")
    log.use_product(merged).save(root)
    assert get_overview(client, "A") == before
    log.start_lot("A", lot_id=lot_id).add_grade_counts(
        40, 50, 10, grades=merged.grade_names
    ).end_lot().save(root)
    lot = get_overview(client, "A")
    assert lot["grades"][:3] == [["Flor", 80], ["Extra", 100], ["1st", 20]]
    inside, at_edge = lot["terms"]
    # The 50 merged pieces may be on either side of the first term, and are all in the second.
    assert inside["low"] < inside["counted"] == 0.55 and inside["high"] > 0.8
    assert at_edge["counted"] == 0.9


def test_report_rejects_ambiguous_name_and_accepts_id(root):
    create_log(1).start_lot("Bale").add_grade_counts(3).end_lot().save(root)
    create_log(2, time_ms=NOON_MS + MONTH_MS).start_lot("bale").add_grade_counts(5).end_lot().save(
        root
    )
    first, second = list_lots([root])
    error_line = run_cork("report", root, "--lot", "Bale", status=2).error_line
    assert f"{second['lot_id']} ({second['date']} rig-2)" in error_line
    assert first["lot_id"] in error_line
    assert run_cork("report", root, "--lot", second["lot_id"], "--json").record["pieces"] == 5


def test_remove_command_is_undone_by_undo_command(root):
    log = create_log().start_lot("A")
    lot_id = log.lot
    log.add_pieces(4, "Flor", tray=log.add_event(TrayRecord(4, name="IMG_1")))
    log.add_pieces(1, "Extra", name="odd")
    log.end_lot().start_lot("A", lot_id=lot_id).add_grade_counts(20).end_lot().save(root)
    for options, expected in (("--tray", "img_1"), 21), (("--piece", "odd"), 20):
        run_cork("remove", root, "--lot", "A", *options)
        assert count_pieces(root) == [("A", expected)]
    assert render_report([root], ReportOptions()).facts["amended"] == 5
    assert (
        "no tray 'IMG_1'"
        in run_cork("remove", root, "--lot=A", "--tray=IMG_1", status=2).error_line
    )
    run_cork("remove", root, "--lot", "A", "--part", 2)
    assert count_pieces(root) == [("A", 0)]
    edits.remove_lot(root, "A")
    assert count_pieces(root) == []
    assert "Removed lot A" in run_cork("undo", root).stdout
    for _ in range(3):
        undo_last(root)
    assert count_pieces(root) == [("A", 25)]
    assert render_report([root], ReportOptions()).facts["amended"] == 0


def test_copy_without_hidden_files_counts_the_same(tmp_path):
    zipfile.ZipFile(FROZEN_DIRECTORY / "pull-folder-2.zip").extractall(tmp_path)
    root, copy = tmp_path / "pulled", tmp_path / "copy"
    assert any((root / ".withdrawn").iterdir())
    edits.remove_lot(root, "Fardo nº 1")
    shutil.copytree(root, copy, ignore=shutil.ignore_patterns(".*", "lots.json"))
    assert count_pieces(copy) == count_pieces(root) == [("Fotos 1", 2)]


@pytest.mark.parametrize(
    "name",
    [
        "log (Ana's conflicted copy 2027-01-08).sqlite",
        "log-LAPTOP-7.sqlite",
        "log.sync-conflict-20270108-101500-ABCDEFG.sqlite",
        "log.sqlite (1)",
    ],
)
def test_find_log_copies_goes_by_content(root, tmp_path, name):
    create_log(1).start_lot("A").add_grade_counts(3).end_lot().save(root)
    shutil.copy(root / "log.sqlite", root / "log 2.sqlite")
    (root / "log (2).sqlite").write_text("not a database")
    shutil.copy(create_log(2).save(tmp_path / "other") / "log.sqlite", root / name)
    assert find_log_copies(root) == [root / name]


def test_pull_merges_conflicted_copy_with_edits_of_both_sides(root, tmp_path):
    create_log(1).start_lot("A").add_grade_counts(3).end_lot().save(root)
    other = shutil.copytree(root, tmp_path / "other")
    edits.change_details(root, "A", {"party": "Silva"})
    edits.rename_lot(other, "A", "Renamed")
    create_log(2, time_ms=NOON_MS + 99).start_lot("B").add_grade_counts(5).end_lot().save(other)
    expected = list(list_lots([root, other]))
    copy = shutil.copy(other / "log.sqlite", root / "log (conflicted copy).sqlite")
    assert copy.name in run_cork("lots", root).error_line
    assert run_cork("pull", root, "--from", copy, "--json").record["pieces"] == 5
    assert list(list_lots([root])) == expected and find_log_copies(root) == []
    assert (count_pieces(root), expected[0]["party"]) == ([("Renamed", 3), ("B", 5)], "Silva")
    assert b"data:image/jpeg" in render_report([root], ReportOptions(["B"])).html
    assert merge_log_copy(root, copy) == 0


def test_merge_log_copy_of_format_2_brings_its_notes(root, tmp_path):
    zipfile.ZipFile(FROZEN_DIRECTORY / "pull-folder-2.zip").extractall(tmp_path)
    content = (copy := tmp_path / "pulled/log.sqlite").read_bytes()
    merge_log_copy(root, copy)
    assert copy.read_bytes() == content
    keys = "lot", "pieces", "party", "verdict", "worth_per_thousand"
    merged, migrated = (
        [[lot[k] for k in keys] for lot in list_lots([r])] for r in (root, copy.parent)
    )
    assert merged == migrated


class KilledError(BaseException):
    pass


@pytest.mark.parametrize("is_undo", [False, True])
@pytest.mark.parametrize("error", [KilledError(), OSError(errno.ENOSPC, "No space left on device")])
def test_lot_edit_and_undo_list_agree_after_failure_at_any_write(root, monkeypatch, error, is_undo):
    create_log().start_lot("A").add_grade_counts(3).end_lot().save(root)
    for failing_index in itertools.count():
        call_indices = itertools.count()
        trial_root = shutil.copytree(root, root.with_name(f"work-{failing_index}"))
        if is_undo:
            edits.rename_lot(trial_root, "A", "B")

        def inject_failure(function, call_indices=call_indices, failing_index=failing_index):
            def fail_once(*arguments):
                if next(call_indices) == failing_index:
                    raise error
                return function(*arguments)

            return fail_once

        with monkeypatch.context() as patch:
            for owner, name in [
                (journal, "write_atomically"),
                (journal, "rename_path"),
                (journal.Transaction, "commit_events"),
                (journal_steps.Events, "run"),
            ]:
                patch.setattr(owner, name, inject_failure(getattr(owner, name)))
            try:
                undo_last(trial_root) if is_undo else edits.rename_lot(trial_root, "A", "B")
                break
            except type(error):
                pass
        ((name, _),) = count_pieces(trial_root)
        assert name == ("B" if journal.get_latest_entries(trial_root)[0] else "A")
        if isinstance(error, OSError):
            assert name == ("B" if is_undo else "A")
    assert failing_index >= 5


def test_undo_names_store_that_is_full_or_replaced(root, monkeypatch):
    def raise_disk_full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    content = (
        create_log().start_lot("A").add_grade_counts(3).end_lot().save(root) / "log.sqlite"
    ).read_bytes()
    edits.rename_lot(root, "A", "B")
    with monkeypatch.context() as patch, pytest.raises(CorkError, match=r"log\.sqlite.*is full"):
        patch.setattr(journal_steps.EventStore, "set_reverted", raise_disk_full)
        undo_last(root)
    assert count_pieces(root) == [("B", 3)]
    (root / "log.sqlite").write_bytes(content)
    with pytest.raises(CorkError, match=r"log\.sqlite was changed"):
        undo_last(root)
