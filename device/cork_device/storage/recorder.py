"""Writes pieces, lots and the operator's edits to the log.

Each write precedes its change in memory, so a failed one changes nothing.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from cork_device.storage import queries
from cork_device.storage.database import WritableLog
from cork_device.storage.queries import LotHistory, ProductResolver, RunningCounts
from cork_shared.core.errors import RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.events.from_result import SceneRecords, append_scene
from cork_shared.events.repeats import LotIndex
from cork_shared.events.schema import (
    EVENT_ID_PATTERN,
    Correction,
    Event,
    LotEnd,
    LotStart,
    Origin,
    Piece,
    Record,
    Revert,
    Setup,
    TrayRecord,
    Undo,
    parse_event_id,
)
from cork_shared.events.state import PieceState
from cork_shared.events.store import EncodedImages, compute_checksum, to_head_columns
from cork_shared.events.tray_map import get_map_geometry
from cork_shared.products import ProductDefinition
from cork_shared.protocol.inventory import Inventory
from cork_shared.protocol.status import (
    EarlierLot,
    LastUndo,
    LotPart,
    RecentPiece,
    TeachingRun,
    TrayCork,
    TrayMap,
)
from cork_shared.util.names import normalize_name

RECENT_PIECE_COUNT = 12
# In events: how far back the recent pieces and the last undo are looked for.
_SEARCH_DEPTH = 5000
# If teaching was switched off or to another grade, and back within this time, it was a stray tap.
_STRAY_TAP_MS = 120_000
# A lot's name continues it for this long after it ended.
_RECENT_LOT_MS = 7 * 24 * 3600 * 1000
_EARLIER_READING_QUERY = """
SELECT 1 FROM repeats CROSS JOIN pieces USING (id)
WHERE cork = (SELECT cork FROM repeats WHERE id = ?) AND position < ? AND NOT undone"""


class Recorder:
    def __init__(self, log: WritableLog, product: ProductDefinition) -> None:
        self.log = log
        self.resolver = ProductResolver(log)
        self._setup: tuple[Setup, str] | None = None
        self._appended_once: Sequence[Record] = ()
        # The open lot's corks. With None, the next scene loads them.
        self._index: LotIndex | None = None
        # Newest first.
        self.recent: tuple[RecentPiece, ...] = ()
        # If the product's last piece stood in a tray: that tray's pieces by id, and its map.
        self.tray: dict[str, RecentPiece] = {}
        self.tray_map: TrayMap | None = None
        self._advice_by_tray: dict[str | None, Message | None] = {}
        self.last_run: TeachingRun | None = None
        self.last_undo: LastUndo | None = None
        self.select_product(product)

    def select_product(self, product: ProductDefinition) -> None:
        self.product = product
        self._is_run_open = False
        self._run_paused_ms: int | None = None
        self._reload()

    def append(self, record: Record) -> Event:
        with self.log.database:
            return self.log.append_now(record)

    def append_once(self, records: Sequence[Record]) -> None:
        """Append `records` of one edit, unless the log has the last of them already.

        The inventory offers them until it hears that they are logged, also after a power cut.
        """
        if not records or records == self._appended_once:
            return
        logged = self.log.list_records(type(records[-1]))
        if not logged or logged[-1][1] != records[-1]:
            self._append_product_records(records)
        self._appended_once = records

    def link_migrated_products(self, inventory: Inventory) -> None:
        links = {link.source_id: link for link in self.resolver.iter_migration_links(inventory)}
        if links:
            self._append_product_records(list(links.values()))

    def get_or_append_setup(self, setup: Setup) -> str:
        if self._setup is None or self._setup[0] != setup:
            with self.log.begin_unsynced():
                event = self.log.append_now(setup)
            self._setup = setup, event.id
        return self._setup[1]

    def add_scene(
        self, records: SceneRecords, samples: Sequence[EncodedImages]
    ) -> list[RecentPiece]:
        """Store one piece or a whole tray, and the sample of each taught piece.

        On return all of it is on the disk.
        """
        first_position, run = self.log.get_last_seq() + 1, self._get_continued_run(records.pieces)
        # After a failed write, the index would hold pieces that the log does not.
        index, self._index = self._index or LotIndex(self.log, self._open_part_ids), None
        with self.log.database:
            events = append_scene(records, self.log.append_now)
            if any(piece.descriptors for piece in records.pieces):
                clock = self.log.clock
                self.log.append_repeats(
                    index.link_events(events), clock.get_time_ms(), clock.is_trusted
                )
            for event, piece, sample in zip(events, records.pieces, samples, strict=True):
                if piece.status == "taught":
                    run = run or TeachingRun(event.id, piece.grade or "", 0, piece.role)
                    run = replace(run, count=run.count + 1)
                    self.add_sample(event.seq, event.seq, sample)
                    query = "INSERT INTO teaching_runs VALUES (?, ?)"
                    self.log.database.execute(query, (event.seq, run.id))
        self._index = index
        states = self.log.select_pieces("position >= ? ORDER BY position", first_position)
        self.totals.add_pieces(states)
        added = list(map(self._describe_piece, states, records.pieces))
        self.recent = (*reversed(added), *self.recent)[:RECENT_PIECE_COUNT]
        self._advice_by_tray = {piece.tray: records.advice for piece in added[:1]}
        self._set_tray(added if records.tray else [])
        if run:
            self.last_run, self._is_run_open, self._run_paused_ms = run, True, None
        elif any(piece.status != "refused" for piece in added):
            self._is_run_open = False
        return added

    def add_sample(self, position: int, event_position: int, sample: EncodedImages) -> None:
        """Store the sample of the piece at `position`. Call it inside a transaction."""
        self.log.database.execute(
            "INSERT INTO samples VALUES (?, ?, ?, ?, ?)",
            (position, event_position, compute_checksum(*sample), *to_head_columns(sample)),
        )
        query = "INSERT INTO unsaved VALUES (?, ?, 0)"
        self.log.database.execute(query, (position, event_position))

    def add_thumbnails(self, thumbnails: dict[str, EncodedImages]) -> None:
        with self.log.begin_unsynced():
            for event_id, images in thumbnails.items():
                self.log.put_thumbnails(event_id, images)

    def select_pieces(self, where: str, *values: object) -> list[RecentPiece]:
        """Return the pieces that match the SQL clause `where`, if their events are still held."""
        return [
            self._describe_piece(state, piece)
            for state in self.log.select_pieces(where, *values)
            if isinstance(piece := self.log.get_record(state.id), Piece)
        ]

    def list_reference_corks(self) -> list[str]:
        """Return the ids of the product's reference corks that were taught on this rig."""
        states = self.log.select_pieces(
            "position IN (SELECT position FROM teaching_runs) AND role = 'reference' AND NOT undone"
        )
        return [state.id for state in states if self._is_of_product(state.setup)]

    @contextmanager
    def begin_edit(self, piece_ids: Sequence[str]) -> Iterator[None]:
        """Open a transaction that edits the pieces with `piece_ids`."""
        positions = [parse_event_id(piece_id)[1] for piece_id in piece_ids]
        first, last = min(positions), max(positions)
        with self.totals.track_edit(first, last), self.log.database:
            yield
        self._reload_recent()
        if tray_positions := [parse_event_id(piece_id)[1] for piece_id in self.tray]:
            bounds = max(first, tray_positions[0]), min(last, tray_positions[-1])
            changed = self.select_pieces("position BETWEEN ? AND ?", *bounds)
            self._set_tray([*self.tray.values(), *changed])

    def switch_teaching(self) -> None:
        now_ms = self.log.clock.get_time_ms()
        if self._run_paused_ms is None:
            self._run_paused_ms = now_ms
        elif not 0 <= now_ms - self._run_paused_ms <= _STRAY_TAP_MS:
            self._is_run_open = False

    def find_lot(self, name: str) -> EarlierLot | None:
        """Return the picked product's latest lot called `name`."""
        # Read again, since setting the clock also puts right the times of this session's lots.
        self._lots = queries.list_lots(self.log)
        for lot in reversed(self._lots):
            start, part = lot.start, lot.parts[-1]
            if normalize_name(start.name) == normalize_name(name) and (
                self.resolver.is_same_product(start.product_id, self.product.id)
                if start.product_id
                else start.product == self.product.name
            ):
                return EarlierLot(part.lot_id, part.name, lot.piece_count, self._is_recent(lot))
        return None

    def start_lot(self, name: str, origin: Origin | None, lot_id: str | None) -> None:
        """Start a part of lot `lot_id`, or with None a new lot."""
        self.append(LotStart(name, self.product.name, origin, lot_id, self.product.id))
        self._is_run_open = False
        self._reload()

    def end_lot(self, part: LotPart) -> None:
        piece_count = self.log.select_value("SELECT count(*) FROM pieces WHERE lot = ?", part.id)
        self.append(LotEnd(part.id, piece_count))
        self._reload()

    def list_part_ids(self) -> list[str]:
        """Return the ids of all the parts of the open lot."""
        return [part.id for part in self._lots[-1].parts] if self.lot else []

    def get_first_recent_lot_position(self) -> int:
        """Return the position from which on pieces may be of a lot that is open or recent."""
        part_ids = (lot.parts[0].id for lot in self._lots if lot.is_open or self._is_recent(lot))
        return min((parse_event_id(id_)[1] for id_ in part_ids), default=self.log.get_last_seq())

    def _is_recent(self, lot: LotHistory) -> bool:
        """Without a trusted clock, only the rig's last lot is."""
        if self.log.clock.is_trusted and lot.last_time_ms is not None:
            return abs(self.log.clock.get_time_ms() - lot.last_time_ms) <= _RECENT_LOT_MS
        # The guess of a rig without a clock lags, so it never overstates the time that has passed.
        elapsed_ms = self.log.clock.get_time_ms() - lot.last_time_ms if lot.last_time_ms else 0
        return lot is self._lots[-1] and elapsed_ms <= _RECENT_LOT_MS

    def _append_product_records(self, records: Sequence[Record]) -> None:
        with self.log.database:
            for record in records:
                self.log.append_now(record)
        self.resolver = ProductResolver(self.log)
        self._reload()

    def _is_of_product(self, setup_id: str) -> bool:
        return self.resolver.is_of_product(setup_id, self.product)

    def _get_present_name(self, setup_id: str, name: str | None) -> str | None:
        return name and (self.resolver.get_present_name(setup_id, name, self.product) or name)

    def _describe_piece(self, state: PieceState, piece: Piece) -> RecentPiece:
        ended_lot = None
        if state.lot and state.lot not in self._open_part_ids:
            ended_lot = self._parts.get(state.lot) or LotPart(state.lot, "?", 0, None, state.lot)
        return RecentPiece(
            state.id,
            piece.status,
            self._get_present_name(state.setup, state.grade),
            piece.confidence,
            piece.reason,
            piece.bin,
            piece.diameter_um,
            piece.ovality_um,
            state.time_ms,
            self._get_present_name(state.setup, state.correction),
            bool(state.undone),
            self._get_present_name(state.setup, state.final_grade),
            piece.role,
            state.tray,
            piece.place,
            ended_lot,
            state.last_edit,
            piece.better_head,
            seen_before=bool(
                self.log.select_value(_EARLIER_READING_QUERY, state.id, state.position)
            ),
        )

    def _get_continued_run(self, pieces: Sequence[Piece]) -> TeachingRun | None:
        run = self.last_run if self._is_run_open else None
        labels = {(p.grade or "", p.role) for p in pieces if p.status == "taught"}
        return run if run and labels == {(run.grade, run.role)} else None

    def _reload(self) -> None:
        lots = self._lots = queries.list_lots(self.log)
        self._parts = {part.id: part for lot in lots for part in lot.parts}
        self.lot = lots[-1].parts[-1] if lots and lots[-1].is_open else None
        self._open_part_ids = self.list_part_ids()
        self._index = None
        self.totals = RunningCounts(self.log, self.resolver, self.product, self._open_part_ids)
        self._reload_recent()
        pieces = []
        if self.recent and (tray_id := self.recent[0].tray):
            where = "position > ? AND tray = ? ORDER BY position"
            pieces = self.select_pieces(where, parse_event_id(tray_id)[1], tray_id)
        self._set_tray(pieces)

    def _set_tray(self, pieces: Sequence[RecentPiece]) -> None:
        """Make `pieces` the last tray. Of several with one id, the last counts."""
        self.tray, self.tray_map = {piece.id: piece for piece in pieces}, None
        tray_id = pieces[0].tray if pieces else None
        if tray_id and isinstance(record := self.log.get_record(tray_id), TrayRecord):
            by_position = {piece.place: piece for piece in self.tray.values()}
            height, circles = get_map_geometry(record, by_position)
            corks = (
                TrayCork(position, circle, by_position.get(position))
                for position, circle in circles.items()
                if position in by_position or position in record.references
            )
            self.tray_map = TrayMap(
                tray_id, height, tuple(corks), self._advice_by_tray.get(tray_id)
            )

    def _reload_recent(self) -> None:
        min_position = self.log.get_last_seq() - _SEARCH_DEPTH
        query = "SELECT id, setup FROM pieces WHERE position > ? ORDER BY position DESC"
        rows = self.log.database.execute(query, (min_position,))
        piece_ids = (piece_id for piece_id, setup_id in rows if self._is_of_product(setup_id))
        self.recent = tuple(
            piece
            for piece_id in list(islice(piece_ids, RECENT_PIECE_COUNT))
            for piece in self.select_pieces("id = ?", piece_id)
        )
        rows.close()
        self.last_run = self._find_last_run()
        self.last_undo = self._find_last_undo(min_position)

    def _find_last_run(self) -> TeachingRun | None:
        """Return None once it is undone, so that a second tap cannot undo the run before it."""
        rows = self.log.database.execute(
            "SELECT run, setup FROM teaching_runs CROSS JOIN pieces USING (position)"
            " ORDER BY teaching_runs.position DESC"
        )
        run_id = next((run for run, setup_id in rows if self._is_of_product(setup_id)), None)
        rows.close()
        states = _list_run_samples(self.log, run_id) if run_id else []
        return self._describe_run(str(run_id), states[0], len(states)) if states else None

    def _describe_run(self, run_id: str, first: PieceState, count: int) -> TeachingRun:
        grade = self._get_present_name(first.setup, first.correction or first.grade)
        return TeachingRun(run_id, grade or "", count, None if grade else first.role)

    def _find_last_undo(self, min_position: int) -> LastUndo | None:
        """Return None once it is reverted, so that a second tap cannot revert the one before."""
        query = "SELECT max(position) FROM replicas WHERE kind = 'undo' AND position > ?"
        position = self.log.select_value(query, min_position)
        for event in self.log.select_events("position = ?", position):
            if isinstance(undo := event.decode_record(), Undo):
                state = self.log.get_piece(undo.pieces[0])
                if state and state.last_edit == event.id and self._is_of_product(state.setup):
                    count, is_sample = len(undo.pieces), state.status == "taught"
                    run = self._describe_run(state.id, state, count) if is_sample else None
                    for piece in self.select_pieces("id = ?", state.id):
                        return LastUndo(event.id, count, piece.ended_lot, run)
        return None


STALE_REQUEST = Message("this has changed on another screen; look again")
_UNSURE_PAGE_SIZE = 48


def get_editable_piece(recorder: Recorder, piece_id: str | None) -> RecentPiece:
    """A recent piece, one of the last tray, or any that is counted. By default the last piece."""
    for piece in *recorder.recent, *recorder.tray.values():
        if piece_id in (None, piece.id):
            return piece
    if piece_id and re.fullmatch(EVENT_ID_PATTERN, piece_id):
        where, values = recorder.totals.get_filter()
        for piece in recorder.select_pieces(f"{where} AND id = ?", *values, piece_id):
            return piece
    raise RequestRejectedError(
        Message("only the last few pieces and those of the open lot can be changed")
    )


def list_unresolved_pieces(recorder: Recorder, before: str | None) -> list[RecentPiece]:
    where, values = recorder.totals.get_filter()
    return recorder.select_pieces(
        f"{where} AND position < ? AND status = 'unsure' AND correction IS NULL"
        " AND NOT undone ORDER BY position DESC LIMIT ?",
        *values,
        parse_event_id(before)[1] if before else recorder.log.get_last_seq() + 1,
        _UNSURE_PAGE_SIZE,
    )


def correct_piece(
    recorder: Recorder,
    piece: RecentPiece,
    grade: str,
    sample: EncodedImages,
    confirmed_lot_id: str | None,
) -> bool:
    """Returns whether the piece is a sample now."""
    log, position = recorder.log, parse_event_id(piece.id)[1]
    if piece.undone or piece.status == "refused":
        raise RequestRejectedError(
            Message("a refused or undone piece takes no grade; show it again")
        )
    if piece.role == "reference":
        raise RequestRejectedError(
            Message("a reference cork takes no grade; undo it if it is the wrong cork")
        )
    state = log.get_piece(piece.id)
    if not (
        name := state and recorder.resolver.get_setup_name(state.setup, grade, recorder.product)
    ):
        raise RequestRejectedError(
            Message("the product's grades have changed since; show the piece again")
        )
    is_sample = bool(log.select_value("SELECT 1 FROM samples WHERE position = ?", position))
    if piece.correction == grade:
        return is_sample
    ended_lot = _require_confirmation(piece.ended_lot, confirmed_lot_id)
    with recorder.begin_edit([piece.id]):
        event = log.append_now(Correction(piece.id, name, is_sample or bool(sample), ended_lot))
        if sample and not is_sample:
            recorder.add_sample(position, event.seq, sample)
    return is_sample or bool(sample)


def undo_pieces(
    recorder: Recorder, pieces: Sequence[RecentPiece], confirmed_lot_id: str | None
) -> int:
    """Of one piece or one tray. Returns how many were not undone already."""
    ids = [piece.id for piece in pieces if not piece.undone]
    return (
        _append_undo(recorder, ids, _require_confirmation(pieces[0].ended_lot, confirmed_lot_id))
        if ids
        else 0
    )


def undo_run(recorder: Recorder, run: str) -> int:
    states = _list_run_samples(recorder.log, run)
    return _append_undo(recorder, [state.id for state in states], None)


def _list_run_samples(log: WritableLog, run_id: str) -> list[PieceState]:
    """Return the pieces of run `run_id`, without those that were moved to another grade."""
    states = log.list_run_pieces(run_id)
    return [state for state in states if state.correction in (None, state.grade)]


def revert_edit(recorder: Recorder, edit_id: str, confirmed_lot_id: str | None) -> None:
    match recorder.log.get_record(edit_id):
        case Undo(pieces) if recorder.last_undo and recorder.last_undo.id == edit_id:
            _revert_undo(
                recorder,
                edit_id,
                pieces,
                _require_confirmation(recorder.last_undo.ended_lot, confirmed_lot_id),
            )
        case Undo(pieces):
            piece = _get_piece_last_edited_by(recorder, edit_id, pieces[-1])
            _revert_undo(
                recorder, edit_id, pieces, _require_confirmation(piece.ended_lot, confirmed_lot_id)
            )
        case Correction(piece_id):
            piece = _get_piece_last_edited_by(recorder, edit_id, piece_id)
            _revert_correction(
                recorder, edit_id, piece, _require_confirmation(piece.ended_lot, confirmed_lot_id)
            )
        case _:
            raise RequestRejectedError(STALE_REQUEST)


def _get_piece_last_edited_by(recorder: Recorder, change: str, piece_id: str) -> RecentPiece:
    if (piece := get_editable_piece(recorder, piece_id)).last_change != change:
        raise RequestRejectedError(STALE_REQUEST)
    return piece


def _require_confirmation(ended_lot: LotPart | None, confirmed_lot_id: str | None) -> str | None:
    """The id of the ended lot that is about to change, once the operator has agreed to it."""
    if ended_lot and ended_lot.id != confirmed_lot_id:
        raise RequestRejectedError(
            Message(
                "lot {lot} has ended, and its report may have been sent; "
                "confirm that you want to change it",
                lot=ended_lot.name,
            )
        )
    return ended_lot.id if ended_lot else None


def _append_undo(recorder: Recorder, ids: Sequence[str], ended_lot: str | None) -> int:
    """The samples stay in the log, so that the undo can be taken back."""
    with recorder.begin_edit(ids):
        recorder.log.append_now(Undo(tuple(ids), ended_lot))
    return len(ids)


def _revert_undo(
    recorder: Recorder, change: str, ids: tuple[str, ...], ended_lot: str | None
) -> None:
    with recorder.begin_edit(ids):
        event = recorder.log.append_now(Revert(change, ids, ended_lot))
        recorder.log.database.executemany(
            "UPDATE unsaved SET since = ? WHERE position = ?",
            [(event.seq, parse_event_id(piece_id)[1]) for piece_id in ids],
        )


def _revert_correction(
    recorder: Recorder, change: str, piece: RecentPiece, ended_lot: str | None
) -> None:
    log = recorder.log
    with recorder.begin_edit([piece.id]):
        log.append_now(Revert(change, (piece.id,), ended_lot))
        if (state := log.get_piece(piece.id)) and not state.is_sample:
            for table in "samples", "unsaved":
                log.database.execute(f"DELETE FROM {table} WHERE position = ?", (state.position,))
