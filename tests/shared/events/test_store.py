import random
import sqlite3
from contextlib import closing

import pytest

from cork_shared.events.schema import Correction, LotStart, Piece, Setup, Undo
from cork_shared.events.store import DAMAGED_KIND, SCHEMA, EventStore
from cork_shared.util.migrations import execute_script

SETUP = Setup("rig-1", "Cork", ("Flor", "Extra"), 24_000, None, None)


@pytest.fixture
def create_store(request):
    def create():
        database = sqlite3.connect(":memory:")
        request.addfinalizer(database.close)
        execute_script(database, SCHEMA)
        return EventStore(database)

    return create


def add_lot(store, statuses):
    lot_id = store.append(LotStart("Bale", "Cork"), 0).id
    setup_id = store.append(SETUP, 0).id
    pieces = (Piece(setup_id, status, "Flor", lot=lot_id) for status in statuses)
    return lot_id, [store.append(piece, 0).id for piece in pieces]


def list_states(store):
    return [piece._replace(position=0) for piece in store.select_pieces("1 ORDER BY id")]


def test_count_pieces_applies_corrections_and_undos(create_store):
    store = create_store()
    lot_id, piece_ids = add_lot(store, ["graded"] * 3 + ["unsure"] * 2 + ["refused", "taught"])
    store.append(Correction(piece_ids[0], "Extra", False), 0)
    store.append(Undo((piece_ids[1],)), 0)
    store.append(Correction(piece_ids[3], "Extra", False), 0)
    counts = store.count_pieces("lot = ?", lot_id)
    assert counts.count_by_grade(lambda _, grade: grade) == {"Flor": 1, "Extra": 2}
    assert (counts.piece_count, counts.unsure_count, counts.refused_count) == (5, 1, 1)
    assert (counts.corrected_count, counts.resolved_count) == (1, 1)


def test_set_reverted_is_idempotent_and_reversible(create_store):
    store = create_store()
    _, (piece_id,) = add_lot(store, ["graded"])
    undo_id = store.append(Undo((piece_id,)), 0).id
    for is_reverted in True, True, False, False, True:
        store.set_reverted([undo_id], is_reverted, 0)
        assert store.get_piece(piece_id).undone != is_reverted
    assert len(store.list_piece_edits(piece_id)) == 4


def test_owner_correction_overrides_later_operator_correction(create_store):
    store = create_store()
    _, (piece_id,) = add_lot(store, ["unsure"])
    store.append(Correction(piece_id, "Extra", False, by_owner=True), 0)
    store.append(Correction(piece_id, "Flor", True), 0)
    piece = store.get_piece(piece_id)
    assert (piece.final_grade, piece.is_sample) == ("Extra", True)


@pytest.mark.parametrize("seed", range(5))
def test_merge_converges_in_any_order(create_store, seed):
    rng = random.Random(seed)
    first, second, shuffled = create_store(), create_store(), create_store()
    _, piece_ids = add_lot(first, ["graded"] * 4)
    first.put_thumbnails(piece_ids[0], (b"a", b"b"))
    second.merge(first)
    for store in rng.choices([first, second], k=30):
        piece_id, grade = rng.choice(piece_ids), rng.choice(SETUP.grades)
        event = store.append(rng.choice([Undo((piece_id,)), Correction(piece_id, grade, False)]), 0)
        store.set_reverted([event.id], rng.random() < 0.6, 0)
    first.merge(second)
    second.merge(first)
    events = first.select_events("1")
    for event in rng.sample(events, len(events)):
        shuffled.insert(event)
    assert list_states(first) == list_states(second) == list_states(shuffled)
    assert second.get_thumbnails(piece_ids[0]) == (b"a", b"b")
    assert first.merge(second) == 0


def test_damaged_event_is_read_from_replica_or_marked(create_store):
    store = create_store()
    lot_id, (piece_id,) = add_lot(store, ["graded"])
    store.database.execute("UPDATE events SET kind = 'x' || kind")
    assert [event.id for event, _ in store.list_records(LotStart)] == [lot_id]
    assert store.get_event(piece_id).kind == DAMAGED_KIND


def test_rebuild_projections_restores_pieces(create_store):
    store = create_store()
    _, piece_ids = add_lot(store, ["graded", "unsure"])
    store.append(Correction(piece_ids[1], "Extra", True), 0)
    expected = store.select_pieces("1"), store.list_ranges()
    for table in "pieces", "piece_edits", "sessions", "replicas":
        with closing(store.database.cursor()) as cursor:
            cursor.execute(f"DELETE FROM {table}")
    store.rebuild_projections()
    assert (store.select_pieces("1"), store.list_ranges()) == expected
