"""Nothing counts as pulled, and nothing is dropped, unless a laptop has really saved it."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest

from cork_device.storage import database, supervisor
from cork_device.storage.database import get_log_path
from cork_device.storage.export import export_log
from cork_host.sync.backup import create_backup, restore_backup
from cork_shared.core.errors import CorkError, RequestRejectedError
from cork_shared.events.rig_log import (
    Receipt,
    RigLog,
    get_export_rig,
    open_read_only,
    read_receipt,
    write_receipt,
)
from cork_shared.events.schema import LotStart, Setup, parse_event_id
from cork_shared.protocol import requests as ask
from cork_shared.util.typed_json import to_builtins
from tests.support.paths import FROZEN_DIRECTORY
from tests.support.rigs import connect_client, feed_pieces, make_line, read_records, run_rig

# Any log is over this, so the rig drops all that it may.
TINY_CAP = 1000


def teach(rig, count, request=None):
    rig.execute(request or ask.Teach("Flor"))
    feed_pieces(rig, count)
    return [piece.id for piece in reversed(rig.get_snapshot().recent[:count])]


def damage(state, *statements):
    with closing(sqlite3.connect(get_log_path(state))) as log, log:
        for statement in statements:
            log.execute(statement)


def states_after_tidying(state, photos, ids):
    with run_rig(state, photos, TINY_CAP) as rig:
        while rig.get_snapshot().fault != supervisor.STORAGE_FULL:
            rig.execute(ask.ResetCapture())
        return [rig.execute(ask.GetSample(*parse_event_id(each))).value for each in ids]


def samples_on(stick):
    found = set()
    for export in stick.glob("*.corklog"):
        with closing(open_read_only(export)) as log:
            found |= set(log.execute("SELECT id FROM samples JOIN pieces USING (position)"))
    return len(found)


def test_a_sample_that_the_laptop_did_not_save_stays(state_directory, photos):
    with run_rig(state_directory, photos) as rig:
        ids = teach(rig, 3)
        rig.execute(ask.MarkSaved(rig.execute(ask.GetSequenceRanges()), (ids[1],)))
        assert rig.get_snapshot().storage.unpulled_samples == 1
    assert states_after_tidying(state_directory, photos, ids) == ["gone", "intact", "gone"]


def test_receipt_of_format_1_frees_only_what_its_laptop_could_fetch(
    state_directory, photos, tmp_path
):
    with run_rig(state_directory, photos) as rig:
        ids = teach(rig, 2) + teach(rig, 1, ask.Collect("unsorted"))
    with run_rig(state_directory, photos) as rig:
        ids += teach(rig, 1)
        receipt = {"pulled": to_builtins(rig.execute(ask.GetSequenceRanges()))}
        (tmp_path / "old.receipt").write_text(json.dumps(receipt))
        rig.export(tmp_path)
    damage(
        state_directory,
        "UPDATE samples SET head_a = head_b WHERE position = 3",
        "UPDATE events SET body = body || ' ' WHERE position = 5",
        "UPDATE replicas SET body = body || ' ' WHERE position = 5",
    )
    assert states_after_tidying(state_directory, photos, ids) == [
        "gone",
        "damaged",
        "intact",
        "intact",
    ]


def test_a_flipped_bit_in_a_setup_or_a_lots_start_costs_nothing(
    state_directory, photos, model_blobs
):
    with run_rig(state_directory, photos) as rig:
        rig.execute(ask.Flash(model_blobs["scaled"]))
        rig.execute(ask.StartLot("Bale 7"))
        feed_pieces(rig)
    sound = read_records(state_directory)
    assert [type(each) for each in sound[:2]] == [LotStart, Setup]
    damage(state_directory, "UPDATE events SET body = replace(body, 'Cork', 'Bork')")
    with run_rig(state_directory, photos) as rig:
        assert (rig.get_snapshot().lot.name, read_records(state_directory)) == ("Bale 7", sound)


def test_restored_and_cloned_rigs_never_overwrite_each_others_exports(tmp_path, photos):
    (stick := tmp_path / "stick").mkdir()
    with run_rig(tmp_path / "first", photos) as rig:
        teach(rig, 3)
        backup = create_backup(connect_client(make_line(rig)), rig.get_snapshot())
        assert get_export_rig(rig.export(stick)) == rig.get_snapshot().rig
    shutil.copytree(tmp_path / "first", tmp_path / "clone")
    for total, card in enumerate(["new card", "second rig", "clone", "first"], 4):
        with run_rig(tmp_path / card, photos) as rig:
            restore_backup(connect_client(make_line(rig)), backup)
            teach(rig, 1)
            rig.export(stick)
        assert samples_on(stick) == total
    # The first export is whole within the clone's, so it is gone.
    assert len(list(stick.iterdir())) == 4


def test_an_earlier_export_stays_if_the_card_has_since_damaged_one_of_its_samples(
    state_directory, photos, tmp_path
):
    (stick := tmp_path / "stick").mkdir()
    with run_rig(state_directory, photos) as rig:
        teach(rig, 2)
        sound = rig.export(stick).read_bytes()
        damage(state_directory, "UPDATE samples SET head_a = head_b WHERE position = 2")
        rig.export(stick)
    assert [path.read_bytes() == sound for path in sorted(stick.iterdir())].count(True) == 1
    assert len(list(stick.iterdir())) == 2


def test_a_copy_counts_as_copied_and_only_a_receipt_as_pulled(state_directory, photos, tmp_path):
    def waiting(rig):
        storage = rig.get_snapshot().storage
        return storage.uncopied_pieces, storage.uncopied_samples, storage.unpulled_samples

    (stick := tmp_path / "stick").mkdir()
    with run_rig(state_directory, photos) as rig:
        ids = teach(rig, 3)
        assert waiting(rig) == (3, 3, 3)
        export = rig.export(stick)
        assert waiting(rig) == (0, 0, 3)
        with closing(open_read_only(export)) as log:
            (span,) = RigLog(log).list_ranges()
        write_receipt(export, [span], unsaved=ids[1:2])
        assert read_receipt(export.with_suffix(".receipt")) == Receipt((), (span,), (ids[1],))
        teach(rig, 1)
        assert waiting(rig) == (1, 1, 4)
        later = export_log(
            get_log_path(state_directory), "rig", stick
        )  # As `cork-rig export` does.
        rig.execute(ask.GetSequenceRanges())
        assert (waiting(rig), list(stick.iterdir())) == ((0, 0, 2), [later])


def test_a_log_of_a_later_version_is_left_alone(state_directory, photos, tmp_path):
    with run_rig(state_directory, photos) as rig:
        teach(rig, 1)
    damage(state_directory, "PRAGMA user_version = 4")
    later = get_log_path(state_directory).read_bytes()
    with run_rig(state_directory, photos) as rig:
        assert (rig.get_snapshot().fault, rig.get_snapshot().alerts) == (database.LATER_FORMAT, ())
        for attempt in lambda: rig.execute(ask.GetSequenceRanges()), lambda: rig.export(tmp_path):
            with pytest.raises(RequestRejectedError, match="later version"):
                attempt()
    assert get_log_path(state_directory).read_bytes() == later
    assert not (state_directory / "set-aside").exists()


def test_an_inventory_of_a_later_version_is_left_alone(state_directory, photos):
    with run_rig(state_directory, photos):
        pass
    later = (state_directory / "inventory.json").read_text().replace('"format": 3', '"format": 4')
    for copy in state_directory.glob("inventory*"):
        copy.write_text(later)
    with pytest.raises(CorkError, match="later version"), run_rig(state_directory, photos):
        pass
    assert [copy.read_text() for copy in state_directory.glob("inventory*")] == [later] * 2


def test_a_log_of_format_1_is_upgraded_and_goes_on(tmp_path, photos):
    zipfile.ZipFile(FROZEN_DIRECTORY / "version-1.zip").extractall(tmp_path)
    before = read_records(tmp_path / "state")
    with run_rig(tmp_path / "state", photos) as rig:
        corrected = next(piece for piece in rig.get_snapshot().recent if piece.correction)
        lot = corrected.ended_lot
        assert lot.name == "Fardo nº 1"
        rig.execute(ask.CorrectPiece(corrected.id, "Flor", lot.id))
        rig.execute(ask.RevertEdit(rig.execute(ask.GetPiece(corrected.id)).last_change, lot.id))
        assert rig.execute(ask.GetPiece(corrected.id)) == corrected
        assert rig.get_snapshot().samples == {"Flor": 0, "Extra": 1, "Superior": 1}
    assert read_records(tmp_path / "state")[: len(before)] == before
