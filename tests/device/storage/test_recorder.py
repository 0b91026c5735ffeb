"""Lots, teaching runs and the operator's edits in the rig's log."""

import random
import threading
from collections import Counter
from dataclasses import replace

import pytest

from cork_device.calibration.file_format import CalibrationReply
from cork_device.clock import Clock
from cork_shared.core.errors import RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import Correction, Revert, Undo
from cork_shared.protocol import requests as ask
from cork_shared.protocol.requests import CreateProduct, EndLot, FindLot, Flash, StartLot, Teach
from cork_shared.protocol.status import CANCEL_STEP
from tests.support.rigs import RecordingSource, build_edit, feed_pieces, read_records, run_rig


class Doubting(RecordingSource):
    def poll(self):
        capture = super().poll()
        return capture and replace(capture, abstain_reason=Message("look again"))


def test_an_ended_lot_changes_only_when_it_is_named_and_the_log_shows_it(rig, state_directory):
    rig.execute(ask.StartLot("Bale 7", "sorted"))
    feed_pieces(rig, 2)
    lot = rig.get_snapshot().lot
    rig.execute(ask.EndLot())
    rig.execute(ask.StartLot("Bale 8"))
    feed_pieces(rig)
    own, old, older = rig.get_snapshot().recent
    assert (own.ended_lot, old.ended_lot, lot.origin) == (None, lot, "sorted")

    def only_when_named(request):
        for named in None, rig.get_snapshot().lot.id:
            with pytest.raises(RequestRejectedError, match="lot Bale 7 has ended"):
                rig.execute(request(named))
        rig.execute(request(lot.id))

    only_when_named(lambda named: ask.CorrectPiece(old.id, "Flor", named))
    only_when_named(lambda named: ask.UndoPiece(older.id, named))
    only_when_named(lambda named: ask.RevertEdit(rig.get_snapshot().last_undo.id, named))
    assert [(type(each), each.ended_lot) for each in read_records(state_directory)[-3:]] == [
        (Correction, lot.id),
        (Undo, lot.id),
        (Revert, lot.id),
    ]
    assert rig.get_snapshot().counts.total == 1


def test_any_unsure_piece_of_the_open_lot_can_be_settled(state_directory, photos, model_blobs):
    with run_rig(state_directory, Doubting(photos)) as rig:
        rig.execute(ask.Flash(model_blobs["scaled"]))
        feed_pieces(rig)
        rig.execute(ask.StartLot("7"))
        feed_pieces(rig, 50)
        page = rig.execute(ask.ListUnsurePieces())
        _, first = rig.execute(ask.ListUnsurePieces(before=page[-1].id))
        assert rig.encode_head_picture(first.id, 1)
        rig.execute(ask.CorrectPiece(first.id, "Flor"))
        assert (rig.get_snapshot().counts.unsure, rig.get_snapshot().counts.grades["Flor"]) == (
            49,
            1,
        )
        assert len(rig.execute(ask.ListUnsurePieces(before=page[-1].id))) == 1
        rig.execute(ask.RevertEdit(rig.execute(ask.GetPiece(first.id)).last_change))
        assert rig.execute(ask.GetPiece(first.id)) == first


def test_a_correction_is_taken_back_once_and_its_sample_goes_with_the_last(rig):
    feed_pieces(rig)
    before = rig.get_snapshot()
    for grade in "Flor", "Superior":
        rig.execute(ask.CorrectPiece(before.recent[0].id, grade))
    tap = ask.RevertEdit(rig.get_snapshot().recent[0].last_change)
    rig.execute(tap)
    with pytest.raises(RequestRejectedError, match="changed"):
        rig.execute(tap)
    assert +Counter(rig.get_snapshot().samples) == {"Flor": 1}
    rig.execute(ask.RevertEdit(rig.get_snapshot().recent[0].last_change))
    after = rig.get_snapshot()
    assert (after.recent, after.counts, after.samples) == (
        before.recent,
        before.counts,
        before.samples,
    )
    assert after.storage.unpulled_samples == 0


def test_an_undone_run_comes_back_with_its_pictures_even_after_a_restart(state_directory, photos):
    with run_rig(state_directory, photos) as rig:
        rig.execute(ask.Teach("Flor"))
        feed_pieces(rig, 14)
        run = rig.get_snapshot().last_run
        rig.execute(ask.UndoRun())
        rig.execute(ask.MarkSaved(rig.execute(ask.GetSequenceRanges())))
    with run_rig(state_directory, photos) as rig:
        rig.execute(ask.RevertEdit(rig.get_snapshot().last_undo.id))
        now = rig.get_snapshot()
        assert (now.last_run, now.last_undo, now.storage.unpulled_samples) == (run, None, 14)
        boot, seq = run.id.split("-")
        assert len(rig.execute(ask.GetSample(boot, int(seq))).parts) == 2


def test_the_running_counts_agree_with_the_records_after_any_changes(rig, state_directory):
    chance = random.Random(3)
    rig.execute(ask.StartLot("7"))
    feed_pieces(rig, 6)
    for _ in range(60):
        piece = chance.choice(rig.get_snapshot().recent)
        options = [ask.UndoPiece(piece.id)]
        options += (
            [] if piece.undone else [ask.CorrectPiece(piece.id, g) for g in ("Flor", "Extra")]
        )
        options += [ask.RevertEdit(piece.last_change)] * 2 if piece.last_change else []
        rig.execute(chance.choice(options))

    now, edits = rig.get_snapshot(), {}
    session_id = now.lot.id.split("-")[0]
    for seq, record in enumerate(read_records(state_directory), 1):
        if isinstance(record, Revert):
            del edits[record.entry]
        elif isinstance(record, Correction | Undo):
            edits[f"{session_id}-{seq:06}"] = record
    finals, samples = Counter(), Counter()
    for piece in now.recent:
        undos = [id_ for id_, edit in edits.items() if piece.id in getattr(edit, "pieces", ())]
        corrections = [id_ for id_, edit in edits.items() if getattr(edit, "piece", 0) == piece.id]
        assert piece.last_change == [None, *corrections, *undos][-1]
        if corrections and not undos:
            finals[edits[corrections[-1]].grade] += 1
            samples[edits[corrections[-1]].grade] += 1
        elif not undos:
            finals[piece.grade if piece.status == "graded" else None] += 1
    assert finals.pop(None, 0) == now.counts.unsure
    assert (finals, samples) == (Counter(now.counts.grades), Counter(now.samples))


def test_a_stray_tap_does_not_split_a_teaching_run_but_a_pause_does(state_directory, photos):
    now = [0.0]
    with run_rig(state_directory, photos, clock=Clock(lambda: now[0])) as rig:
        rig.execute(ask.Teach("Flor"))
        for count, stray in enumerate([None, "Extra", "Flor"], 1):
            now[0] += 600
            rig.execute(ask.Teach(stray))
            now[0] += 5
            rig.execute(ask.Teach("Flor"))
            feed_pieces(rig)
            assert rig.get_snapshot().last_run.count == count
        rig.execute(ask.Teach(None))
        now[0] += 600
        rig.execute(ask.Teach("Flor"))
        feed_pieces(rig)
        assert rig.get_snapshot().last_run.count == 1


def test_a_question_acts_only_on_what_it_named(rig, model_blobs):
    rig.execute(ask.Flash(model_blobs["simple"]))
    rig.execute(ask.StartLot("7"))
    rig.execute(ask.Teach("Flor"))
    feed_pieces(rig)
    seen = rig.get_snapshot()
    feed_pieces(rig)
    rig.execute(ask.Flash(model_blobs["neural"]))
    rig.execute(ask.EndLot())
    rig.execute(ask.StartLot("8"))
    for request in (
        ask.Rollback(to=seen.product.previous_model.model_id),
        ask.EndLot(seen.lot.id),
        ask.UndoRun(seen.last_run.id, seen.last_run.count),
    ):
        with pytest.raises(RequestRejectedError, match="changed on another screen"):
            rig.execute(request)


def test_cancelling_during_the_last_step_stores_no_calibration(state_directory, photos):
    station, measuring, go_on = RecordingSource(photos), threading.Event(), threading.Event()

    def calibrate(step, _):
        measuring.set()
        go_on.wait()
        return CalibrationReply(True, Message("done"), {}, None if step == CANCEL_STEP else b"new")

    def cancel():
        measuring.wait()
        threading.Thread(target=rig.execute, args=[ask.Calibrate(CANCEL_STEP)]).start()
        while not rig._context.cancellation_count:
            go_on.wait(0.01)
        go_on.set()

    station.calibrate = calibrate
    with run_rig(state_directory, station) as rig:
        threading.Thread(target=cancel).start()
        with pytest.raises(RequestRejectedError, match="cancelled"):
            rig.execute(ask.Calibrate("scale"))
        rig.execute(ask.Calibrate(CANCEL_STEP))
        assert rig.get_snapshot().product.calibration is None


DAY_S = 24 * 3600


def grade_part(rig, name, mode="auto", piece_count=0):
    """Return the id of the lot that the part joined."""
    rig.execute(StartLot(name, mode=mode))
    feed_pieces(rig, piece_count)
    lot_id = rig.get_snapshot().lot.lot_id
    rig.execute(EndLot())
    return lot_id


@pytest.mark.parametrize(
    ("day_count", "mode", "is_continued"),
    [(6, "auto", True), (30, "auto", False), (0, "new", False), (30, "continue", True)],
)
def test_start_lot_continues_by_age_or_mode(state_directory, photos, day_count, mode, is_continued):
    now_s = [0.0]
    with run_rig(state_directory, photos, clock=Clock(lambda: now_s[0], lambda: 0)) as rig:
        first_id = grade_part(rig, "Bale 7")
        grade_part(rig, "Bale 8")
        rig.set_clock(1_800_000_000_000)
        assert rig.execute(FindLot("bale 7")).is_recent
        now_s[0] += day_count * DAY_S
        assert (grade_part(rig, "bale 7", mode) == first_id) == is_continued


def test_start_lot_continues_only_last_lot_without_clock(empty_rig):
    first_id, second_id = grade_part(empty_rig, "7"), grade_part(empty_rig, "8")
    assert grade_part(empty_rig, "8") == second_id
    assert grade_part(empty_rig, "7") != first_id


def test_start_lot_follows_product_by_id(empty_rig):
    lot_id = grade_part(empty_rig, "7")
    empty_rig.execute(build_edit(empty_rig, "Rolhas"))
    assert grade_part(empty_rig, "7") == lot_id
    empty_rig.execute(CreateProduct("Cork", ("A", "B"), 24_000))
    with pytest.raises(RequestRejectedError, match="no lot 7 of product Cork"):
        empty_rig.execute(StartLot("7", mode="continue"))
    assert grade_part(empty_rig, "7") != lot_id


def test_counts_cover_all_parts_under_present_names(state_directory, photos, model_blobs):
    with run_rig(state_directory, photos) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        rig.execute(StartLot("7"))
        feed_pieces(rig, 4)
        before = rig.get_snapshot().counts
        rig.execute(EndLot())
        feed_pieces(rig)
        rig.execute(build_edit(rig, grades={"A": ["Flor"], "B": ["Extra"], "C": ["Superior"]}))
        assert rig.execute(StartLot("7")).piece_count == 4
    with run_rig(state_directory, photos) as rig:
        assert rig.get_snapshot().counts.grades == dict(
            zip("ABC", before.grades.values(), strict=True)
        )
        feed_pieces(rig)
        assert rig.get_snapshot().counts.total == 5


def test_counts_skip_piece_refused_while_teaching(state_directory, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for side in "ab":
        (photos / f"empty_{side}.jpg").touch()
    with run_rig(state_directory, photos) as rig:
        rig.execute(StartLot("7"))
        rig.execute(Teach("Flor"))
        assert feed_pieces(rig)[0]["status"] == "refused"
        assert rig.get_snapshot().counts.total == 0
