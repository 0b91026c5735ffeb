"""Logs and exports of format 2 migrate whole, also where they are incomplete or damaged."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from cork_device.clock import Clock
from cork_device.storage.database import WritableLog, get_log_path
from cork_host.sync.exports import find_exports, open_export
from cork_shared.events.store import EventStore
from cork_shared.protocol.inventory import compute_file_key
from tests.support.paths import FROZEN_DIRECTORY
from tests.support.rigs import run_rig


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(FROZEN_DIRECTORY / "workspace/bb6fa0f.tar.xz", directory, filter="data")
    return directory


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def get_totals(state, photos):
    with run_rig(state, photos) as rig:
        status = rig.get_snapshot()
    return status.counts, status.samples, status.storage.unpulled_samples, status.alerts


@pytest.mark.parametrize("rig_name", ["rig-a", "rig-b"])
def test_migration_keeps_states_and_leaves_pictures_in_place(released, tmp_path, rig_name):
    path = get_log_path(shutil.copytree(released / rig_name, tmp_path / "state"))
    queries = [f"SELECT * FROM {table}" for table in ("samples", "thumbnails", "unsaved")]
    queries += [
        "SELECT rootpage FROM sqlite_master WHERE name IN ('samples', 'thumbnails') ORDER BY name",
        "SELECT rowid, lot, status, role, correction IS NULL, undone FROM pieces ORDER BY rowid",
    ]
    before = [execute(path, query) for query in queries]
    WritableLog(path, Clock()).close()
    assert [execute(path, query) for query in queries] == before


@pytest.mark.parametrize(
    "loss",
    [
        "DELETE FROM entries WHERE seq IN (SELECT seq FROM pieces WHERE lot IS NOT NULL)",
        "UPDATE entries SET body = body || ' '",
        "UPDATE entries SET boot = 'garbled' WHERE kind = 'piece'",
    ],
    ids=["evicted", "damaged", "unknown session"],
)
def test_migration_keeps_counts_of_lost_events(released, tmp_path, photos, loss):
    intact, lossy = (shutil.copytree(released / "rig-b", tmp_path / name) for name in "ab")
    execute(get_log_path(lossy), loss)
    expected = get_totals(intact, photos)
    assert (expected[0].total, expected[2]) == (3, 4)
    assert get_totals(lossy, photos) == expected


def test_migration_that_fails_leaves_format_2(released, tmp_path, monkeypatch):
    def dump_log():
        with closing(sqlite3.connect(path)) as database:
            return list(database.iterdump())

    path = get_log_path(shutil.copytree(released / "rig-b", tmp_path / "state"))
    before = dump_log()
    monkeypatch.setattr(EventStore, "rebuild_projections", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        WritableLog(path, Clock())
    assert dump_log() == before


def test_migration_keeps_samples_of_rig_that_a_restore_renamed(released, tmp_path, photos):
    original, renamed = (shutil.copytree(released / "rig-a", tmp_path / name) for name in "ab")
    sealed = json.loads((renamed / "inventory.json").read_bytes())
    sealed["inventory"]["rig"] = "restored"
    sealed["checksum"] = compute_file_key(json.dumps(sealed["inventory"], sort_keys=True).encode())
    (renamed / "inventory.json").write_text(json.dumps(sealed))
    expected = get_totals(original, photos)
    assert sum(expected[1].values()) == 13
    assert get_totals(renamed, photos) == expected


def test_open_export_leaves_format_2_unchanged(released):
    (path,) = find_exports(released / "stick")
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with open_export(path) as export:
        event_count = sum(len(export.entries(span, False)) for span in export.spans())
    assert [(event_count,)] == execute(path, "SELECT count(*) FROM entries")
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
