"""The inspection loop: grading, signaling, lots, undos and corrections."""

import io
import shutil
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import pytest
from PIL import Image

from cork_device.acquisition.source import Capture, SourceState
from cork_device.clock import Clock
from cork_device.runtime.rig import Rig
from cork_device.storage.database import get_log_path
from cork_shared.core.errors import CorkError, InputRejectedError, RequestRejectedError, RigError
from cork_shared.core.message import Message
from cork_shared.protocol.requests import (
    CorrectPiece,
    CreateProduct,
    EndLot,
    Flash,
    GetResult,
    GetSequenceRanges,
    MarkSaved,
    ResetCapture,
    StartLot,
    Teach,
    Trigger,
    UndoPiece,
)
from tests.support.rigs import RecordingSource, feed_pieces, run_rig


def get_other_grade(rig, piece):
    return next(grade for grade in rig.get_snapshot().product.grades if grade != piece.grade)


def feed_until_status(rig, status):
    while feed_pieces(rig)[0]["status"] != status:
        assert rig.get_snapshot().counts.total < 18
    return rig.get_snapshot().recent[0]


def test_rig_without_model_reports_fault_until_flashed(state_directory, photos, model_blobs):
    source = RecordingSource(photos)
    with run_rig(state_directory, source) as rig:
        assert "no model" in str(rig.get_snapshot().fault)
        with pytest.raises(RequestRejectedError, match="no model"):
            rig.execute(Trigger())
        assert source.ready is False
        rig.execute(Flash(model_blobs["scaled"]))
        assert (rig.get_snapshot().fault, source.ready) == (None, True)
    assert source.closed


def test_loop_stores_result_before_signaling(state_directory, photos, model_blobs):
    stored = []

    class LogCheckingSource(RecordingSource):
        def signal_result(self, outcome, bin_number):
            with closing(sqlite3.connect(get_log_path(state_directory))) as log:
                stored.append(log.execute("SELECT count(*) FROM pieces").fetchone()[0])

    with run_rig(state_directory, LogCheckingSource(photos)) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        feed_pieces(rig, 3)
    assert stored == [1, 2, 3]


def test_loop_signals_bin_only_for_graded_piece(state_directory, photos, model_blobs):
    source, bins = RecordingSource(photos), {"Flor": 4, "Extra": 4, "Superior": 2}
    with run_rig(state_directory, source) as rig:
        rig.execute(CreateProduct("Stoppers", list(bins), 24_000, list(bins.values())))
        rig.execute(Flash(model_blobs["scaled"]))
        results = feed_pieces(rig, 18)
    assert source.signals == [
        (result["status"], bins[result["grade"]] if result["status"] == "graded" else None)
        for result in results
    ]
    assert {2, 4} <= {number for _, number in source.signals}


def test_loop_logs_rejected_capture_with_its_diameter(state_directory, photos, model_blobs):
    class RejectingSource(RecordingSource):
        def poll(self):
            capture = super().poll()
            rejection = InputRejectedError(Message("too small"))
            return capture and Capture(capture.frames, rejection, diameter_um=21_000, ovality_um=90)

    with run_rig(state_directory, RejectingSource(photos)) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        (result,), (piece,) = feed_pieces(rig), rig.get_snapshot().recent
        assert (result["piece"], result["grade"], result["reason"]) == (piece.id, None, "too small")
        assert (piece.status, piece.diameter_um) == ("refused", 21_000)
        assert rig.encode_head_picture(piece.id, 1)
        with pytest.raises(RequestRejectedError, match="refused"):
            rig.execute(CorrectPiece(piece.id, "Flor"))


def test_loop_rejects_trigger_during_fault(state_directory, photos):
    source = RecordingSource(photos)
    with run_rig(state_directory, source) as rig:
        source.trigger()
        assert "no model" in rig.execute(GetResult(1)).result["reason"]
    assert source.signals == [("refused", None)]


def test_run_raises_and_closes_source_after_camera_failure(state_directory, photos):
    source = RecordingSource(photos)
    source.get_state = lambda: SourceState("place", Message("the camera died"), needs_restart=True)
    with pytest.raises(RigError, match="the camera died"):
        Rig(state_directory, source, 10**9).run()
    assert source.closed


def test_replay_wraps_around_and_names_corrupt_photo(
    state_directory, photos, model_blobs, tmp_path
):
    directory = shutil.copytree(photos / "Flor", tmp_path / "replay")
    broken = min(directory.iterdir())
    broken.write_bytes(broken.read_bytes()[:500])
    with run_rig(state_directory, directory) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        results = feed_pieces(rig, 8)
    assert results[0]["status"] == "refused"
    assert str(broken) in results[0]["reason"]
    assert results[6:] == results[:2]


def test_correction_moves_count_and_undo_removes_it(rig):
    piece = feed_until_status(rig, "graded")
    before, grade = rig.get_snapshot().counts, get_other_grade(rig, piece)
    assert rig.execute(CorrectPiece(piece.id, grade)) is True
    moved = {piece.grade: before.grades[piece.grade] - 1, grade: before.grades[grade] + 1}
    assert rig.get_snapshot().counts == replace(before, grades=before.grades | moved, corrected=1)
    assert rig.get_snapshot().samples[grade] == 1

    for _ in range(2):  # The request is idempotent.
        rig.execute(UndoPiece())
    after = rig.get_snapshot()
    assert (after.counts.total, after.counts.corrected) == (before.total - 1, 0)
    assert not any(after.samples.values())


def test_lot_and_counts_persist_across_restart(state_directory, photos, model_blobs):
    with run_rig(state_directory, photos) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        feed_pieces(rig, 2)
        rig.execute(StartLot("  Fardo   nº 7 "))
        feed_pieces(rig, 5)
        last, previous = rig.get_snapshot().recent[:2]
        rig.execute(UndoPiece(previous.id))
        rig.execute(CorrectPiece(last.id, get_other_grade(rig, last)))
        before = rig.get_snapshot()
    with run_rig(state_directory, photos) as rig:
        after = rig.get_snapshot()
        assert (after.lot.name, after.counts.total) == ("Fardo nº 7", 4)
        assert (after.lot, after.counts, after.recent) == (before.lot, before.counts, before.recent)
        assert Image.open(io.BytesIO(rig.encode_head_picture(last.id, 1))).format == "JPEG"
        # The restart dropped its frames, so the grade is logged without a sample.
        assert rig.execute(CorrectPiece(after.recent[2].id, "Flor")) is False
        with pytest.raises(RequestRejectedError, match="still open"):
            rig.execute(StartLot("another"))
        rig.execute(EndLot())
    with run_rig(state_directory, photos) as rig:
        assert rig.get_snapshot().lot is None


def test_incremental_sample_counts_equal_recount_at_start(state_directory, photos, model_blobs):
    def get_counts(snapshot):
        return snapshot.samples, snapshot.last_run, snapshot.storage.unpulled_samples

    with run_rig(state_directory, photos) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        for grade in "Flor", None, "Extra":
            rig.execute(Teach(grade))
            feed_pieces(rig, 2)
            if grade == "Flor":
                rig.execute(UndoPiece())
                rig.execute(MarkSaved(rig.execute(GetSequenceRanges())))
        taught, _, graded, *_ = rig.get_snapshot().recent
        for piece, grade in (graded, "Flor"), (graded, "Superior"), (taught, "Flor"):
            rig.execute(CorrectPiece(piece.id, grade))
        feed_pieces(rig)
        running = get_counts(rig.get_snapshot())
    assert running[0] == {"Flor": 2, "Extra": 2, "Superior": 1}
    with run_rig(state_directory, photos) as rig:
        assert get_counts(rig.get_snapshot()) == running


def test_throughput_covers_last_minute(state_directory, photos, model_blobs):
    now_s = [0.0]
    with run_rig(state_directory, photos, clock=Clock(monotonic=lambda: now_s[0])) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        for _ in range(10):
            feed_pieces(rig)
            now_s[0] += 3
        rig.execute(ResetCapture())
        assert rig.get_snapshot().pieces_per_minute == 20
        now_s[0] += 60
        rig.execute(ResetCapture())
        assert rig.get_snapshot().pieces_per_minute == 0


def test_grading_continues_during_slow_requests(rig, model_blobs, monkeypatch):
    from cork_device.storage import products

    verifying, resume, verify = threading.Event(), threading.Event(), products.verify_model
    monkeypatch.setattr(
        products, "verify_model", lambda b: (verifying.set(), resume.wait(), verify(b))[-1]
    )
    old = rig.get_snapshot().model
    flashing = threading.Thread(target=rig.execute, args=[Flash(model_blobs["simple"])])
    flashing.start()
    try:
        verifying.wait()
        with rig._engine.log.open_reader() as reader:
            reader.database.execute("BEGIN")
            reader.list_ranges()
            assert all(feed_pieces(rig, 3))
        assert rig.get_snapshot().model == old
    finally:
        resume.set()
        flashing.join()
    assert rig.get_snapshot().model.method == "simple"


def test_rig_rejects_locked_state_directory(rig, state_directory, photos):
    with pytest.raises(CorkError, match="another rig is running"):
        Rig(state_directory, RecordingSource(photos), 10**9)
