"""Lots that are graded from photos."""

import csv
import os
import shutil
from collections import Counter

import pytest

from cork_host import journal
from cork_host.lots import edits
from cork_host.lots.evidence import find_photos
from cork_host.lots.photo_lots import PhotoScene, store_photo_lot, store_tray, store_tray_evidence
from cork_host.lots.rendering import ReportOptions, list_lots, render_report
from cork_host.synthetic.trays import write_tray
from cork_host.training.model_file import read_model
from cork_host.workspace.store import open_store
from cork_shared.core.errors import CorkError
from cork_shared.pipeline import Grader
from cork_shared.scene import PieceResult, Scene
from tests.support.command_line import run_cork
from tests.support.event_logs import EventLogBuilder
from tests.support.trays import render_tray

FLOR_PIECE = PieceResult("graded", 0, "Flor", 0.9)


def grade_into_lot(model, root, lot, *paths, status=0):
    return run_cork("grade", model, *paths, "--lot", lot, "--into", root, "--json", status=status)


def test_store_photo_lot_skips_duplicate_digest(model, dataset, tmp_path):
    root, copies = tmp_path / "work", shutil.copytree(dataset / "Flor", tmp_path / "copies")
    for photo in list(copies.iterdir()):
        photo.rename(copies / f"again-{photo.name}")
    graded = grade_into_lot(model, root, "Bale", dataset / "Flor", copies).records[:12]
    edits.rename_lot(root, "Bale", "Fardo")
    grade_into_lot(model, root, "fardo", copies, dataset / "Extra")
    grade_into_lot(model, root, "Other", copies)
    lots = run_cork("lots", root, "--json").records
    assert [(lot["lot"], lot["pieces"], lot["open"]) for lot in lots] == [
        ("Fardo", 24, False),
        ("Other", 12, False),
    ]
    assert {grade: count for grade, count in lots[1]["grades"].items() if count} == Counter(
        record["grade"] for record in graded if record["status"] == "graded"
    )
    with open_store(root) as store:
        assert {len(store.get_thumbnails(piece.id)) for piece in store.select_pieces("1")} == {2}


def test_store_photo_lot_supports_undo_and_redo(model, tmp_path):
    (photo := tmp_path / "piece.png").write_bytes(b"any")
    piece = PhotoScene("piece", [photo], Scene((FLOR_PIECE,)), [()])
    root, trained = (
        EventLogBuilder()
        .start_lot("From a rig")
        .add_grade_counts(3)
        .end_lot()
        .save(tmp_path / "work"),
        read_model(model)[1],
    )

    def count_pieces():
        everything = render_report([root], ReportOptions(everything=True, with_csv=True))
        assert everything.csv.count(b"\n") == everything.facts["pieces"] + 1
        return everything.facts["pieces"], [lot["pieces"] for lot in list_lots([root])]

    store_photo_lot(root, "Bale", trained, [piece])
    assert count_pieces() == (4, [3, 1])
    journal.undo_entry(root, journal.get_latest_entries(root)[0].id)
    assert count_pieces() == (3, [3])
    journal.redo_entry(root, journal.get_latest_entries(root)[1].id)
    assert count_pieces() == (4, [3, 1])
    journal.undo_entry(root, journal.get_latest_entries(root)[0].id)
    assert store_photo_lot(root, "Bale", trained, [piece]).added_count == 1
    assert count_pieces() == (4, [3, 1])


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such name")
def test_csv_escapes_control_characters_in_file_name(model, dataset, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for side, photo in zip("ab", sorted((dataset / "Flor").iterdir()), strict=False):
        shutil.copy(photo, photos / f"x\x1b[2J\r\n\x07_{side}{photo.suffix}")
    grade_into_lot(model, tmp_path / "work", "Bale", photos)
    run_cork(
        "report", tmp_path / "work", "-o", tmp_path / "lot.html", "--csv", tmp_path / "lot.csv"
    )
    (row,) = csv.DictReader((tmp_path / "lot.csv").read_text("utf-8-sig").splitlines())
    assert row["Piece"] == r"x\x1b[2J\r\n\x07"


def test_store_photo_lot_continues_only_recent_lot_by_default(model, tmp_path):
    root, trained = (
        EventLogBuilder().start_lot("Bale").add_grade_counts(3).end_lot().save(tmp_path / "work"),
        read_model(model)[1],
    )

    def add_piece(number, lot_key="Bale", mode="auto"):
        (photo := tmp_path / f"{number}.png").write_bytes(bytes([number]))
        scene = PhotoScene("piece", [photo], Scene((FLOR_PIECE,)), [()])
        return store_photo_lot(root, lot_key, trained, [scene], mode=mode)

    first, second = add_piece(1), add_piece(2)
    assert first.lot_id == second.lot_id
    assert "a new lot" in str(first.message) and "continues" in str(second.message)
    third = add_piece(3, mode="new")
    with pytest.raises(CorkError, match=third.lot_id):
        add_piece(4)
    add_piece(4, third.lot_id)
    assert [lot["pieces"] for lot in list_lots([root])] == [3, 2, 2]


def test_undone_photos_stay_undone_in_copy_without_hidden_files(model, tmp_path):
    root, trained = tmp_path / "work", read_model(model)[1]
    for piece_count in 100, 73:
        (photo := tmp_path / f"{piece_count}.png").write_bytes(bytes([piece_count]))
        scenes = [
            PhotoScene(f"piece {index}", [photo, f"missing {index}"], Scene((FLOR_PIECE,)), [()])
            for index in range(piece_count)
        ]
        store_photo_lot(root, "Bale", trained, scenes)
    assert [lot["pieces"] for lot in list_lots([root])] == [173]
    journal.undo_entry(root, journal.get_latest_entries(root)[0].id)
    copy = shutil.copytree(root, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    assert [lot["pieces"] for lot in list_lots([copy])] == [100]


def test_store_tray_numbers_trays_in_one_part_and_stores_evidence(model, tmp_path):
    root, trained = tmp_path / "work", read_model(model)[1]
    trays = [render_tray(seed=seed) for seed in (0, 1)]
    files = [write_tray(tmp_path / str(index), tray) for index, tray in enumerate(trays)]
    scenes = [Grader(trained).grade(tray.frames) for tray in trays]
    stored = [
        store_tray(root, "Bale", trained, scenes[index], files[index], defer_evidence=index == 1)
        for index in (0, 1, 0)
    ]
    assert [(part.added_count, part.trays[0].number) for part in stored] == [
        (19, 1),
        (19, 2),
        (0, 1),
    ]
    store_tray_evidence(root, stored[1].trays[0].id, trained, scenes[1], files[1])
    with open_store(root) as store:
        assert len({piece.lot for piece in store.select_pieces("1")}) == 1
        assert all(store.get_thumbnails(piece.id) for piece in store.select_pieces("1"))
        for part, originals in zip(stored, files, strict=False):
            copies = find_photos(root, store.get_record(part.trays[0].id).photos)
            assert [path.read_bytes() for path in copies] == [p.read_bytes() for p in originals]
    assert [lot["pieces"] for lot in list_lots([root])] == [38]
