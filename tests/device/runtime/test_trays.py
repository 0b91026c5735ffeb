"""Trays on the rig: stored atomically, mapped for the panel, and never signaled to a bin."""

import io
import sqlite3

import pytest
from PIL import Image

from cork_device.storage.database import WritableLog
from cork_shared.core.errors import RequestRejectedError
from cork_shared.events.schema import Piece, TrayRecord
from cork_shared.protocol.requests import (
    Collect,
    CorrectPiece,
    CreateProduct,
    Flash,
    RevertEdit,
    StartCheck,
    StartLot,
    Teach,
    UndoRun,
    UndoTray,
)
from cork_shared.trays import tray as tray_module
from cork_shared.vision.features.print_detection import PRINTED_HEAD
from tests.support.rigs import RecordingSource, feed_pieces, read_records, run_rig, take_piece


@pytest.fixture
def source(reference_inputs):
    return RecordingSource(reference_inputs / "trays")


@pytest.fixture
def rig(state_directory, source, reference_inputs):
    with run_rig(state_directory, source) as rig:
        rig.execute(Flash((reference_inputs / "matched.cork").read_bytes()))
        yield rig


def list_tray_pieces(tray):
    return [cork.piece for cork in tray.corks if cork.piece]


def test_tray_is_logged_by_position_without_bin_signal(rig, source, state_directory):
    rig.execute(StartLot("7"))
    lines, snapshot = take_piece(rig).get_results(), rig.get_snapshot()
    assert [line["status"] for line in lines].count("reference") == 4
    assert [cork.place for cork in snapshot.tray.corks] == [line["place"] for line in lines]
    assert (snapshot.counts.total, source.signals) == (6, [("graded", None)])
    assert not any("not matched" in str(line["reason"]) for line in lines)

    *_, tray = (
        record for record in read_records(state_directory) if isinstance(record, TrayRecord)
    )
    logged = [record for record in read_records(state_directory) if isinstance(record, Piece)]
    assert (tray.pieces, len(tray.references)) == (6, 4)
    assert [(piece.name, piece.grade, piece.tray, piece.lot) for piece in logged] == [
        (line["piece"], line["grade"], snapshot.tray.id, snapshot.lot.id)
        for line in lines
        if line["status"] != "reference"
    ]
    assert Image.open(io.BytesIO(rig.get_tray_picture(snapshot.tray.id))).size == (1024, 768)
    assert snapshot.tray.height == 7500


def test_tray_write_failure_rolls_back_all_records(rig, source, state_directory, monkeypatch):
    append_now, rows = WritableLog.append_now, []

    def append_until_disk_full(*arguments):
        rows.append(append_now(*arguments))
        if len(rows) == 5:
            error = sqlite3.OperationalError("database or disk is full")
            error.sqlite_errorcode = sqlite3.SQLITE_FULL
            raise error
        return rows[-1]

    monkeypatch.setattr(WritableLog, "append_now", append_until_disk_full)
    (line,) = take_piece(rig).get_results()
    assert (line["status"], source.signals) == ("refused", [("refused", None)])
    assert (rig.get_snapshot().tray, rig.get_snapshot().counts.total) == (None, 0)
    assert not any(
        isinstance(record, Piece | TrayRecord) for record in read_records(state_directory)
    )


def test_undo_tray_is_reverted_with_its_corrections(rig):
    feed_pieces(rig, 2)
    tray = rig.get_snapshot().tray
    assert rig.execute(CorrectPiece(list_tray_pieces(tray)[0].id, "Superior")) is True
    before = rig.get_snapshot()
    assert (list_tray_pieces(before.tray)[0].final_grade, before.samples["Superior"]) == (
        "Superior",
        1,
    )

    assert [rig.execute(UndoTray(tray.id)) for _ in range(2)] == [6, 0]
    undone = rig.get_snapshot()
    assert (undone.counts.total, undone.samples["Superior"]) == (6, 0)
    rig.execute(RevertEdit(undone.last_undo.id))
    after = rig.get_snapshot()
    assert (after.counts, after.samples, after.tray) == (before.counts, before.samples, before.tray)

    feed_pieces(rig)
    with pytest.raises(RequestRejectedError, match="only the last tray"):
        rig.execute(UndoTray(tray.id))


def test_last_tray_keeps_map_and_undo_after_restart_and_lot_start(
    state_directory, source, reference_inputs
):
    with run_rig(state_directory, source) as rig:
        rig.execute(Flash((reference_inputs / "matched.cork").read_bytes()))
        take_piece(rig)
        tray = rig.get_snapshot().tray
    with run_rig(state_directory, reference_inputs / "trays") as rig:
        assert rig.get_snapshot().tray == tray
        rig.execute(StartLot("8"))
        assert rig.get_snapshot().tray == tray
        assert rig.execute(UndoTray(tray.id)) == 6


def count_printed(results):
    """Synthetic pores share one gray level, so the print check may refuse a synthetic cork."""
    count = sum(str(PRINTED_HEAD) in str(result["reason"]) for result in results)
    assert count <= 1
    return count


def test_teach_tray_excludes_model_references(rig):
    rig.execute(Teach("Extra"))
    expected = 12 - count_printed([*take_piece(rig).get_results(), *take_piece(rig).get_results()])
    assert (rig.get_snapshot().samples["Extra"], rig.execute(UndoRun())) == (expected, expected)


def test_collect_tray_excludes_local_references_without_model(state_directory, reference_inputs):
    with run_rig(state_directory, reference_inputs / "photos") as rig:
        rig.execute(CreateProduct("Stoppers", ("A", "B"), 24_000))
        rig.execute(Collect("reference"))
        feed_pieces(rig, 4)
    with run_rig(state_directory, reference_inputs / "trays") as rig:
        rig.execute(Collect("unsorted"))
        expected = 6 - count_printed(take_piece(rig).get_results())
        assert rig.get_snapshot().collected == {"reference": 4, "unsorted": expected}


def test_teach_refuses_tray_whose_camera_match_fails(state_directory, reference_inputs, tmp_path):
    (tmp_path / "grey").mkdir()
    for path in sorted((reference_inputs / "trays").iterdir())[:2]:
        with Image.open(path) as image:
            image.convert("L").convert("RGB").save(tmp_path / "grey" / path.name, quality=95)
    with run_rig(state_directory, tmp_path / "grey") as rig:
        rig.execute(Flash((reference_inputs / "matched.cork").read_bytes()))
        rig.execute(Teach("Extra"))
        (result,) = take_piece(rig).get_results()
        assert (result["status"], rig.get_snapshot().samples.get("Extra", 0)) == ("refused", 0)
        assert "the photo is grey" in result["reason"]


@pytest.fixture
def faint_rims(monkeypatch):
    detect_heads = tray_module.detect_heads
    monkeypatch.setattr(
        tray_module,
        "detect_heads",
        lambda frame: detect_heads(frame)._replace(has_low_contrast=True),
    )


@pytest.mark.parametrize("task", [Teach("Extra"), StartCheck()], ids=["teach", "check"])
def test_rig_refuses_tray_with_faint_rims(rig, faint_rims, task):
    rig.execute(task)
    (result,) = take_piece(rig).get_results()
    assert (result["status"], result["reason"]) == ("refused", str(tray_module.LOW_CONTRAST))


def test_correct_stores_no_sample_from_tray_with_faint_rims(rig, faint_rims):
    feed_pieces(rig)
    assert (
        rig.execute(CorrectPiece(list_tray_pieces(rig.get_snapshot().tray)[0].id, "Superior"))
        is False
    )
    assert not rig.get_snapshot().samples.get("Superior")
