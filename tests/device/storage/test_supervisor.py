"""A log that is full, damaged or cannot be written."""

import os
import random
import shutil
import sqlite3
import zipfile
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import pytest

from cork_device.clock import Clock
from cork_device.storage import database, queries, retention, supervisor
from cork_device.storage.database import get_log_path
from cork_host.sync.pull import pull
from cork_host.workspace.lot_state import LotState
from cork_host.workspace.store import open_store
from cork_shared.core.errors import RequestRejectedError, RigError
from cork_shared.protocol.requests import (
    CorrectPiece,
    DismissAlerts,
    EndLot,
    Flash,
    ResetCapture,
    Rollback,
    StartLot,
    Teach,
    Trigger,
)
from tests.support.paths import FROZEN_DIRECTORY
from tests.support.rigs import RecordingSource, connect_client, feed_pieces, make_line, run_rig

SMALL_CAP = 500_000


def feed_until_declined(rig):
    """Returns how many pieces were taken, and whether a warning came first."""
    taken, warned = 0, False
    while rig.get_snapshot().fault is None:
        warned |= supervisor.STORAGE_NEARLY_FULL in rig.get_snapshot().warnings
        taken += len(feed_pieces(rig))
        assert taken < 500
    return taken, warned


def test_a_full_log_stops_with_notice_and_loses_no_lot_or_sample(
    state_directory, photos, model_blobs, tmp_path
):
    with run_rig(state_directory, photos, SMALL_CAP) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        rig.execute(Teach("Flor"))
        feed_pieces(rig, 2)
        rig.execute(Teach(None))
        rig.execute(StartLot("7"))
        taken, warned = feed_until_declined(rig)
        assert warned
        with pytest.raises(RequestRejectedError, match="cork pull"):
            rig.execute(Trigger())

        pulled = pull(connect_client(make_line(rig)).log, tmp_path / "pulled")
        assert (pulled.pieces, pulled.samples) == (taken + 2, 2)
        feed_pieces(rig, 20)
        before = rig.get_snapshot()
        assert before.storage.used_bytes < SMALL_CAP
        assert before.samples["Flor"] == 2
    with run_rig(state_directory, photos, SMALL_CAP) as rig:
        assert rig.get_snapshot().counts == before.counts
        assert before.counts.total == taken + 20


def test_a_rig_that_is_never_pulled_drops_loose_pieces_and_says_so(
    state_directory, photos, model_blobs, tmp_path
):
    with run_rig(state_directory, photos, SMALL_CAP) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        rig.execute(StartLot("7"))
        feed_pieces(rig, 5)
        rig.execute(EndLot())
        feed_pieces(rig)
        rig.execute(CorrectPiece(rig.get_snapshot().recent[0].id, "Flor"))
        feed_pieces(rig, 150)
        assert rig.get_snapshot().alerts == (supervisor.PIECES_EVICTED,)
        storage = rig.get_snapshot().storage
        assert storage.used_bytes < SMALL_CAP
        pulled = pull(connect_client(make_line(rig)).log, tmp_path / "pulled")
    assert pulled.pieces == storage.unpulled_pieces
    assert pulled.samples == 1
    assert pulled.pieces == 156 - pulled.dropped < 156
    with open_store(tmp_path / "pulled") as store:
        (part,) = LotState(store).parts.values()
        assert len(store.select_pieces("lot = ?", part.id)) == part.pieces_taken == 5


def test_a_card_smaller_than_the_cap_counts_as_the_cap(
    state_directory, photos, model_blobs, monkeypatch
):
    usage = shutil.disk_usage(state_directory.parent)._replace(free=retention.RESERVE_BYTES // 2)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with run_rig(state_directory, photos) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        assert rig.get_snapshot().fault == supervisor.STORAGE_FULL


def test_a_piece_that_cannot_be_stored_is_not_accepted(state_directory, photos, model_blobs):
    station, now = RecordingSource(photos), [0.0]
    with run_rig(state_directory, station, clock=Clock(lambda: now[0])) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        feed_pieces(rig)
        rig._engine.execute_write(
            lambda recorder: recorder.log.database.execute("PRAGMA query_only = ON")
        )
        (result,) = feed_pieces(rig)
        assert (result["grade"], station.signals[-1]) == (None, ("refused", None))
        assert "cannot write to its SD card" in str(rig.get_snapshot().fault)
        assert (station.ready, rig.get_snapshot().counts.total) == (False, 1)

        rig._engine.execute_write(
            lambda recorder: recorder.log.database.execute("PRAGMA query_only = OFF")
        )
        now[0] += 5
        rig.execute(ResetCapture())
        assert feed_pieces(rig)[0]["grade"]


def test_the_rig_starts_on_a_full_disk_and_keeps_its_log(
    state_directory, photos, model_blobs, monkeypatch
):
    def full(_):
        error = sqlite3.OperationalError("database or disk is full")
        error.sqlite_errorcode = sqlite3.SQLITE_FULL
        raise error

    now, prepare = [0.0], database.WritableLog._prepare
    with run_rig(state_directory, photos) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        rig.execute(StartLot("7"))
    monkeypatch.setattr(
        database.WritableLog, "_prepare", lambda log: (full if log.path else prepare)(log)
    )
    with run_rig(state_directory, photos, clock=Clock(lambda: now[0])) as rig:
        with pytest.raises(RequestRejectedError, match="disk is full"):
            rig.execute(Trigger())
        monkeypatch.undo()
        now[0] += 5
        rig.execute(ResetCapture())
        assert (rig.get_snapshot().fault, rig.get_snapshot().lot.name) == (None, "7")


@pytest.mark.parametrize(
    "wreck",
    [
        lambda log: b"not a database" * 500,
        lambda log: log[: len(log) // 2],
        lambda log: log[:-8192] + b"\xa5" * 8192,
    ],
    ids=["overwritten", "cut off", "garbled pages"],
)
def test_a_damaged_log_is_set_aside_and_ids_stay_unique(
    state_directory, photos, model_blobs, wreck
):
    with run_rig(state_directory, photos) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        feed_pieces(rig, 12)
        old_ids = {piece.id for piece in rig.get_snapshot().recent}
    wrecked = wreck(get_log_path(state_directory).read_bytes())
    get_log_path(state_directory).write_bytes(wrecked)
    with run_rig(state_directory, photos) as rig:
        feed_pieces(rig)
        assert rig.get_snapshot().recent[0].id not in old_ids
    assert [path.read_bytes() for path in state_directory.glob("set-aside/log.*/log.sqlite")] == [
        wrecked
    ]
    with run_rig(state_directory, photos) as rig:
        assert rig.get_snapshot().alerts == (supervisor.LOG_DAMAGED,)
        rig.execute(DismissAlerts())
        assert rig.get_snapshot().alerts == ()


@pytest.mark.parametrize(
    "statement",
    ["SELECT missing FROM pieces", "INSERT INTO copied VALUES (NULL)", "SELECT ?", "NOT SQL"],
)
def test_log_health_keeps_valid_log_after_failed_statement(state_directory, photos, statement):
    def execute(recorder):
        with recorder.log.database as connection:
            connection.execute(statement)

    with run_rig(state_directory, photos) as rig:
        rig.execute(Teach("Flor"))
        feed_pieces(rig, 2)
        with pytest.raises(RequestRejectedError):
            rig._engine.execute_write(execute)
    with run_rig(state_directory, photos) as rig:
        assert (rig.get_snapshot().alerts, rig.get_snapshot().storage.unpulled_samples) == ((), 2)
    assert not list(state_directory.glob("set-aside/*"))


@pytest.mark.parametrize("error", [TypeError, ValueError, sqlite3.ProgrammingError])
def test_log_health_keeps_valid_log_after_bug_at_start(state_directory, photos, error):
    with run_rig(state_directory, photos) as rig:
        rig.execute(Teach("Flor"))
        feed_pieces(rig, 2)
    list_lots = queries.list_lots

    def fail_on_disk(log):
        if log.path:
            raise error("bug")
        return list_lots(log)

    with (
        mock.patch.object(queries, "list_lots", fail_on_disk),
        run_rig(state_directory, photos) as rig,
    ):
        assert "bug" in str(rig.get_snapshot().fault)
    with run_rig(state_directory, photos) as rig:
        assert (rig.get_snapshot().alerts, rig.get_snapshot().storage.unpulled_samples) == ((), 2)


@pytest.mark.parametrize(
    "corruption",
    [
        "ALTER TABLE pieces RENAME COLUMN grade TO grate",
        "PRAGMA user_version = 0",
        "UPDATE sessions SET last_seq = last_seq - 1",
        "UPDATE pieces SET grade = CAST(x'ff' AS TEXT)",
    ],
)
def test_log_health_quarantines_corruption_that_passes_integrity_check(
    state_directory, photos, corruption
):
    with run_rig(state_directory, photos) as rig:
        rig.execute(Teach("Flor"))
        feed_pieces(rig, 2)
    assert not supervisor.has_corrupt_content(get_log_path(state_directory))
    with closing(sqlite3.connect(get_log_path(state_directory))) as log, log:
        log.execute(corruption)
    assert not supervisor.has_corrupt_pages(get_log_path(state_directory))
    with run_rig(state_directory, photos) as rig:
        with suppress(RequestRejectedError):
            rig.execute(StartLot("7"))
        rig.execute(ResetCapture())
        assert supervisor.LOG_DAMAGED in rig.get_snapshot().alerts


def test_has_corrupt_content_accepts_released_log(tmp_path):
    with zipfile.ZipFile(FROZEN_DIRECTORY / "version-1.zip") as stored:
        path = Path(stored.extract("state/log/log.sqlite", tmp_path))
    assert not supervisor.has_corrupt_content(path)
    database.WritableLog(path, Clock()).close()
    assert not supervisor.has_corrupt_content(path)


def test_a_flipped_bit_that_sqlite_cannot_see_costs_one_record(state_directory, photos, tmp_path):
    with run_rig(state_directory, photos) as rig:
        rig.execute(Teach("Flor"))
        feed_pieces(rig, 3)
    with closing(sqlite3.connect(get_log_path(state_directory))) as log, log:
        log.execute("UPDATE events SET body = replace(body, 'Flor', 'Floz') WHERE seq = 2")
        log.execute("UPDATE samples SET head_a = head_b WHERE position = 3")
    with run_rig(state_directory, photos) as rig:
        pulled = pull(connect_client(make_line(rig)).log, tmp_path / "pulled")
    assert (pulled.damaged, pulled.missing, pulled.samples) == (2, 0, 1)


def test_a_damaged_model_never_grades_and_rollback_still_works(
    state_directory, photos, model_blobs
):
    with run_rig(state_directory, photos) as rig:
        rig.execute(Flash(model_blobs["simple"]))
        stored = state_directory / "files" / rig.execute(Flash(model_blobs["scaled"])).model.file
    stored.write_bytes(model_blobs["scaled"][:-1])
    with run_rig(state_directory, photos) as rig:
        assert rig.get_snapshot().model is None
        assert "was damaged and set aside" in str(rig.get_snapshot().alerts[0])
        rig.execute(Rollback())
        assert rig.get_snapshot().model.method == "simple"
        rig.execute(Flash(model_blobs["scaled"]))
        assert feed_pieces(rig)[0]["grade"]


def test_an_emptied_log_is_announced(state_directory, photos):
    with run_rig(state_directory, photos) as rig:
        assert rig.get_snapshot().alerts == ()
    get_log_path(state_directory).write_bytes(b"")
    with run_rig(state_directory, photos) as rig:
        assert rig.get_snapshot().alerts == (supervisor.LOG_MISSING,)


def test_no_flipped_bit_in_the_log_keeps_the_rig_from_grading(
    state_directory, photos, model_blobs, tmp_path
):
    # With no chance and no time in it, the log is the same on each run, and so are the flips.
    with (
        mock.patch("secrets.token_hex", lambda length: "5a" * length),
        run_rig(state_directory, photos, clock=Clock(lambda: 0, lambda: 0)) as rig,
    ):
        rig.execute(Flash(model_blobs["scaled"]))
        rig.execute(Teach("Flor"))
        feed_pieces(rig)
        rig.execute(Teach(None))
        rig.execute(StartLot("7"))
        feed_pieces(rig, 3)
    sound, chance = get_log_path(state_directory).read_bytes(), random.Random(1)
    # Pictures are most of the file, and damage to them is the least telling.
    pages = [sound[at : at + 4096] for at in range(0, len(sound), 4096)]
    places = [
        number * 4096 + at
        for number, page in enumerate(pages)
        if page.count(0) > 2000
        for at, byte in enumerate(page)
        if byte
    ]
    for case in range(int(os.environ.get("CORK_FLIPS", 10))):
        copy, flipped = shutil.copytree(state_directory, tmp_path / str(case)), bytearray(sound)
        for place in chance.sample(places, 3):
            flipped[place] ^= 1 << chance.randrange(8)
        get_log_path(copy).write_bytes(flipped)
        with run_rig(copy, photos) as rig:
            # The first piece may be the one to meet the damage.
            assert feed_pieces(rig, 2)[1]["grade"], case
            try:
                pull(connect_client(make_line(rig)).log, copy / "pulled")
            except RigError:
                rig.execute(ResetCapture())
                assert supervisor.LOG_DAMAGED in rig.get_snapshot().alerts, case
                pull(connect_client(make_line(rig)).log, copy / "pulled")
        shutil.rmtree(copy)
