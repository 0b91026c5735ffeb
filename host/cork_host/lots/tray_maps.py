"""A stored tray as the picking screen shows it, and the bin that each grade is picked into."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from cork_host.journal import lock_workspace
from cork_host.lots.counts import LotSummary
from cork_host.lots.edits import iter_pieces_with_summary
from cork_host.lots.repository import LotRepository, open_repository
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import Piece, Setup, TrayRecord
from cork_shared.events.state import PieceState
from cork_shared.events.tray_map import get_map_geometry
from cork_shared.util.files import write_atomically

# In the workspace: the picking progress, and the phone's job with its first photo.
PICKING_DIRECTORY = ".cork-picking"
# Unlike that directory, this is part of a backup.
_BINS_FILE = ".bins.json"
MAX_BIN = 99
BinNumber = Annotated[int, msgspec.Meta(ge=1, le=MAX_BIN)]
# Bin numbers by product id and grade id.
_StoredBins = dict[str, dict[str, BinNumber]]


class _StoredTray(NamedTuple):
    record: TrayRecord
    pieces: list[PieceState]
    setup: Setup
    summary: LotSummary


def load_tray_map(root: Path, tray_id: str) -> dict[str, Any]:
    """Return the JSON of tray `tray_id`: `MapTray` in tray-map.js, and `bins` by grade name."""
    with open_repository([root]) as repository:
        tray = _load_tray(repository, tray_id)
        records = [repository.store.get_record(state.id) for state in tray.pieces]

    def get_name(grade: str | None) -> str | None:
        return grade and tray.summary.get_grade_name(tray.setup, grade)

    pieces = {
        record.place: {
            "id": state.id,
            "status": state.status,
            "undone": bool(state.undone),
            "grade": get_name(state.grade),
            "final_grade": get_name(state.final_grade),
            "reason": tray.summary.rename_message(tray.setup, record.reason),
            "rejection": state.rejection,
            "better_head": record.better_head,
        }
        for state, record in zip(tray.pieces, records, strict=True)
        if isinstance(record, Piece)
    }
    height, circles = get_map_geometry(tray.record, pieces)
    stored_bins = _read_bins(root).get(tray.summary.definitions[tray.setup].id, {})
    grades = enumerate(dict.fromkeys(tray.summary.scales[tray.setup].values()), 1)
    return {
        "id": tray_id,
        "height": height,
        "corks": [
            {"place": position, "circle": circle, "piece": pieces.get(position)}
            for position, circle in circles.items()
            if position in pieces or position in tray.record.references
        ],
        "bins": [(grade.name, stored_bins.get(grade.id, rank)) for rank, grade in grades],
    }


def save_bins(root: Path, tray_id: str, bins: Mapping[str, int]) -> None:
    """Store `bins`, by the grade names of tray `tray_id`, for every tray of its product."""
    with open_repository([root]) as repository:
        tray = _load_tray(repository, tray_id)
    grades = tray.summary.scales[tray.setup].values()
    with lock_workspace(root):
        stored = _read_bins(root)
        stored.setdefault(tray.summary.definitions[tray.setup].id, {}).update(
            {grade.id: bins[grade.name] for grade in grades if grade.name in bins}
        )
        write_atomically(root / _BINS_FILE, msgspec.json.encode(stored))


def _list_tray_pieces(repository: LotRepository, tray_id: str) -> list[PieceState]:
    position = repository.store.find_position(tray_id)
    return repository.store.select_pieces(
        "position > ? AND tray = ? ORDER BY position", position, tray_id
    )


def _load_tray(repository: LotRepository, tray_id: str) -> _StoredTray:
    record, pieces = repository.store.get_record(tray_id), _list_tray_pieces(repository, tray_id)
    is_counted = pieces and repository.get_lot_of_part(pieces[0].lot)
    if not (isinstance(record, TrayRecord) and is_counted) or all(p.undone for p in pieces):
        raise InputRejectedError(Message("this tray was removed from its lot"))
    setup = repository.store.require_setup(pieces[0].setup)
    _, summary = next(iter_pieces_with_summary(repository, [pieces[0].id]))
    return _StoredTray(record, pieces, setup, summary)


def _read_bins(root: Path) -> _StoredBins:
    path = root / _BINS_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=_StoredBins)
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError:
        message = Message("the file {name} is damaged; delete it", name=str(path))
        raise InputRejectedError(message) from None
