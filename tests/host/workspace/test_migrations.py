import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest

from cork_host import journal
from cork_host.lots.rendering import ReportOptions, list_lots, render_report
from cork_host.workspace import migrations
from cork_host.workspace.store import open_store
from cork_shared.core.errors import CorkError
from cork_shared.events.rig_log import open_read_only
from tests.support.event_logs import EventLogBuilder
from tests.support.paths import FROZEN_DIRECTORY


@pytest.fixture
def version_1(tmp_path):
    zipfile.ZipFile(FROZEN_DIRECTORY / "version-1.zip").extract("pulled/log.sqlite", tmp_path)
    return tmp_path / "pulled"


def check_report(folder):
    facts = render_report([folder], ReportOptions(["Fardo nº 1"])).facts
    assert facts["grades"] == {"Flor": 0, "Extra": 1, "Superior": 1}
    assert (facts["refused"], facts["corrected"], facts["origin"]) == (1, 1, "unknown")
    assert facts["diameter"]["24"]["mean"] == 24.05


def rows(folder, query):
    with closing(open_read_only(folder / "log.sqlite")) as database:
        return database.execute(query).fetchall()


def test_open_store_migrates_version_1_whole(version_1, tmp_path):
    events = rows(
        version_1, "SELECT boot, seq, time_ms, kind, json(body) FROM entries ORDER BY seq"
    )
    thumbnails = rows(version_1, "SELECT piece, head_a, head_b FROM thumbnails")
    cursors = rows(version_1, "SELECT * FROM cursors")
    check_report(version_1)
    assert rows(version_1, "PRAGMA user_version") == [(3,)]
    query = "SELECT session_id, seq, time_ms, kind, json(body) FROM events ORDER BY seq"
    assert rows(version_1, query)[: len(events)] == events
    assert rows(version_1, "SELECT * FROM cursors") == cursors
    with open_store(version_1) as store:
        for piece_id, *images in thumbnails:
            assert store.get_thumbnails(piece_id) == tuple(filter(None, images))
    schema = "SELECT sql FROM sqlite_master ORDER BY name"
    assert rows(version_1, schema) == rows(EventLogBuilder().save(tmp_path / "new"), schema)


@pytest.mark.parametrize(
    ("content", "complaint"), [("{", "mend it"), ('{"format": 2}', "later Corkgrade")]
)
def test_open_store_does_not_migrate_past_unreadable_notes(version_1, content, complaint):
    (version_1 / "lots.json").write_text(content)
    with pytest.raises(CorkError, match=complaint):
        check_report(version_1)
    assert (version_1 / "lots.json").read_text() == content
    assert rows(version_1, "PRAGMA user_version") == [(1,)]
    (version_1 / "lots.json").write_bytes(b"\xef\xbb\xbf{}")
    check_report(version_1)


def test_a_read_only_folder_of_version_1_is_reported_and_left_alone(version_1, monkeypatch):
    # File permissions do not stop the superuser, so SQLite itself is made to refuse.
    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3,
        "connect",
        lambda name, **options: (
            open_read_only(name) if name == version_1 / "log.sqlite" else connect(name, **options)
        ),
    )
    content = (version_1 / "log.sqlite").read_bytes()
    check_report(version_1)
    assert [path.read_bytes() for path in version_1.iterdir()] == [content]


def test_an_upgrade_that_is_cut_short_leaves_version_1(version_1, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(migrations, "import_legacy_notes", interrupt)
        check_report(version_1)
    assert rows(version_1, "PRAGMA user_version") == [(1,)]
    check_report(version_1)


def test_a_later_version_is_refused_and_left_alone(version_1):
    with closing(sqlite3.connect(version_1 / "log.sqlite")) as database:
        database.execute("PRAGMA user_version = 4")
    with pytest.raises(CorkError, match="later Corkgrade"), open_store(version_1, create=True):
        pass
    assert rows(version_1, "PRAGMA user_version") == [(4,)]


def test_a_folder_whose_path_holds_the_signs_of_an_address_is_reported(version_1, tmp_path):
    check_report(shutil.copytree(version_1, tmp_path / "50% of #1 São"))


def test_version_2_opens_whole(tmp_path):
    """Never regenerate the fixture. It holds a rig's lot, one from photos, and one undone."""
    zipfile.ZipFile(FROZEN_DIRECTORY / "pull-folder-2.zip").extractall(tmp_path)
    folder = tmp_path / "pulled"
    from_rig, from_photos = list_lots([folder])
    assert (from_rig["lot"], from_rig["origin"]) == ("Fardo nº 1", "sorted")
    assert from_rig["grades"] == {"Flor": 2, "Extra": 2, "Superior": 2}
    assert from_photos["grades"] == {"Flor": 1, "Extra": 0, "Superior": 1}
    assert (from_photos["party_is"], from_photos["worth_per_thousand"]) == ("customer", 300.25)
    report = render_report([folder], ReportOptions(["Fotos 1"]))
    assert (report.facts["verdict"], report.facts["lot_size"]) == ("fail", 2)
    assert b"Checked by: Controlo" in report.html and b"data:image/jpeg" in report.html
    assert from_rig["products"] == ["Rolhas 24"]


def test_open_store_reads_frozen_version_3(tmp_path):
    """Never regenerate the fixture. It holds every kind of the owner's events, and their undo list.

    Fardo had 13 pieces: a tray of 2 was removed, and a part of 2 became Resto, which Caixa joined.
    """
    zipfile.ZipFile(FROZEN_DIRECTORY / "pull-folder-3.zip").extractall(tmp_path)
    root = tmp_path / "pulled"
    first, second = list_lots([root])
    assert (first["lot"], first["grades"]) == ("Fardo", {"Ótima": 4, "Extra": 3, "Fraca": 2})
    assert (first["party_is"], first["origin"], first["verdict"]) == ("customer", "sorted", "fail")
    assert (second["lot"], second["pieces"], second["worth_per_thousand"]) == ("Resto", 5, 280)
    journal.redo_entry(root, journal.get_latest_entries(root)[1].id)
    assert render_report([root], ReportOptions(["Fardo 1"])).facts["lot_size"] == 9
    while entry := journal.get_latest_entries(root)[0]:
        journal.undo_entry(root, entry.id)
    lots = [(lot["lot"], lot["pieces"], lot["party"]) for lot in list_lots([root])]
    assert lots == [("Fardo", 13, None), ("Caixa", 3, None), ("Erro", 1, None)]
