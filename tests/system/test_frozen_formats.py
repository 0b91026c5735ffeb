"""What a release stored must open whole in every later one. Never regenerate a fixture.

Each holds a rig's state folder with synthetic cork, and a backup. Version 1 has a pulled log too.
"""

import zipfile

import pytest

from cork_host.sync.backup import read_backup
from cork_host.sync.exports import find_exports, open_export
from cork_host.sync.pull import pull
from cork_host.workspace.lot_state import LotState
from cork_host.workspace.store import open_store
from cork_shared.events.schema import ReferenceCheck
from cork_shared.photos.discovery import find_pieces, read_frames
from tests.support.paths import FROZEN_DIRECTORY
from tests.support.rigs import connect_client, make_line, read_records, run_rig

# Status, the rig's grade, the final grade, undone, lot.
PIECES = [
    ("taught", "Extra", "Extra", False, None),
    ("graded", "Extra", "Extra", False, "Fardo nº 1"),
    ("graded", "Extra", "Superior", False, "Fardo nº 1"),
    ("graded", "Extra", "Extra", True, "Fardo nº 1"),
    ("refused", None, None, False, "Fardo nº 1"),
    ("graded", "Extra", "Extra", False, "Fardo nº 2"),
]


@pytest.fixture
def frozen(tmp_path):
    zipfile.ZipFile(FROZEN_DIRECTORY / "version-1.zip").extractall(tmp_path)
    return tmp_path


def check_history(folder):
    with open_store(folder) as store:
        pieces, parts = store.select_pieces("true"), LotState(store).parts
        pieces.sort(key=lambda piece: store.get_event(piece.id).seq)
        second, fifth = (store.get_record(pieces[index].id) for index in (1, 4))
        assert len(store.get_thumbnails(pieces[1].id)) == 2
        assert store.get_setup(second.setup).model.model_id == "36d622051316"
    assert [
        (p.status, p.grade, p.correction or p.grade, p.undone, p.lot and parts[p.lot].name)
        for p in pieces
    ] == PIECES
    assert (pieces[1].id, second.confidence) == ("53bd5f24ad05-000004", 0.9796)
    assert (second.diameter_um, second.ovality_um) == (24_050, 120)
    # A later `ClockSet` put its session's times right.
    assert parts[pieces[1].lot].clock_trusted
    assert "defect_area" in second.heads[1].values
    assert str(fifth.reason) == "the file is empty; copy it again"


def check_product(product):
    assert (product.name, product.bins, product.diameter_um) == ("Rolhas 24", (1, 1, 2), 24_000)
    assert product.list_file_keys() == ["36d622051316e188e902", "83bdd8ea9e292648cc2b"]


def test_a_rigs_state_opens_and_can_be_pulled(frozen, photos):
    with run_rig(frozen / "state", photos) as rig:
        now = rig.get_snapshot()
        pull(connect_client(make_line(rig)).log, frozen / "again")
    assert (now.alerts, now.lot.name, now.counts.total) == ((), "Fardo nº 2", 1)
    assert (now.fault, now.model.model_id) == (None, "36d622051316")
    check_product(now.product)
    check_history(frozen / "again")
    assert [len(read_frames(sample)) for sample in find_pieces([frozen / "again"])] == [2, 2]


def test_a_pulled_log_opens(frozen):
    check_history(frozen / "pulled")


def test_a_backup_opens(frozen):
    check_product(read_backup(frozen / "backup.zip").inventory.products[1])


def test_a_rig_and_a_backup_of_format_2_open(tmp_path, photos):
    zipfile.ZipFile(FROZEN_DIRECTORY / "version-2.zip").extractall(tmp_path)
    with run_rig(tmp_path / "state", photos) as rig:
        now = rig.get_snapshot()
        pull(connect_client(make_line(rig)).log, tmp_path / "pulled")
    product = now.product
    assert read_backup(tmp_path / "backup.zip").inventory.products[1] == product
    assert (now.alerts, now.fault, now.samples) == ((), None, {"Ótima": 1, "Superior": 0})
    assert (product.name, product.bins, product.in_trays) == ("Rolhas 24", (1, 2), True)
    assert product.model.grade_ids == tuple(product.grade_ids[index] for index in (0, 0, 1))
    assert now.recent[0].ended_lot.origin == "sorted"
    (check,) = (
        each for each in read_records(tmp_path / "state") if isinstance(each, ReferenceCheck)
    )
    assert str(check.summary) == "only 2 reference corks can be used"

    with open_store(tmp_path / "pulled") as store:
        pieces = store.select_pieces("lot IS NOT NULL ORDER BY position")
    in_lot = [(piece.final_grade, piece.undone, bool(piece.tray)) for piece in pieces]
    in_tray = "Superior", "Flor", "Extra", "Flor", "Extra"
    assert in_lot == [("Superior", False, False), *((grade, False, True) for grade in in_tray)]
    filed = {photo.parent.name for photo in (tmp_path / "pulled/Rolhas 24").glob("*/*_a.*")}
    assert filed == {"Ótima", "_reference", "_unsorted"}


def test_rig_backup_and_export_of_format_3_open(tmp_path, photos):
    """After 2 + 1 samples and a part of lot 7, the product was linked, renamed and merged."""
    zipfile.ZipFile(FROZEN_DIRECTORY / "version-3.zip").extractall(tmp_path)
    with run_rig(tmp_path / "state", photos) as rig:
        now = rig.get_snapshot()
    product = now.product
    assert read_backup(tmp_path / "backup.zip").inventory.products == now.products
    assert (now.alerts, now.fault, now.samples) == ((), None, {"Ótima": 3, "Superior": 0})
    assert (product.id, product.name, product.bins) == ("0123456789ab", "Rolhas", (1, 3))
    assert product.grade_ids[0] == "+".join(sorted(product.model.grade_ids[:2]))
    assert (now.lot.name, now.counts.total, now.storage.unpulled_samples) == ("7", 3, 3)
    assert now.lot.lot_id != now.lot.id
    with open_export(*find_exports(tmp_path / "stick")) as export:
        (span,) = export.spans()
        *exported, _clock_set = read_records(tmp_path / "state")
        assert [event.decode_record() for event, _ in export.entries(span)] == exported
        assert export.fetch_sample(span.boot, 2).state == "intact"
