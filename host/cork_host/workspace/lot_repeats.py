"""Links the corks that two writers have each counted, once their parts belong to one lot.

The search needs the compiled kernels, so it is imported only when there is something to compare.
"""

import json
from collections.abc import Iterable, Sequence

from cork_host.workspace.lot_state import Lot, LotPart, LotState
from cork_host.workspace.store import WorkspaceStore, get_time_ms

_IN_PARTS = "lot IN (SELECT value FROM json_each(?))"


def link_joined_lots(store: WorkspaceStore, lot: Lot, other: Lot) -> int:
    """Store which pieces of `other` show a cork of `lot`. Return the count of common corks."""
    links = _find_links(store, lot.part_ids, other.part_ids)
    store.append_repeats(links, get_time_ms())
    repeat_counts = [
        len(store.list_repeat_ids(_IN_PARTS, json.dumps(part_ids)))
        for part_ids in (lot.part_ids + other.part_ids, lot.part_ids, other.part_ids)
    ]
    return repeat_counts[0] - sum(repeat_counts[1:])


def link_lots_temporarily(store: WorkspaceStore, lots: Sequence[Lot]) -> None:
    """Make this connection, which may be read-only, count a cork of several `lots` once."""
    for index, lot in enumerate(lots[1:], 1):
        earlier_ids = [part_id for earlier in lots[:index] for part_id in earlier.part_ids]
        if links := _find_links(store, earlier_ids, lot.part_ids):
            # A temporary table hides the stored one of the same name.
            store.database.execute(
                "CREATE TEMP TABLE IF NOT EXISTS repeats AS SELECT * FROM main.repeats WHERE 0"
            )
            store.database.execute("CREATE UNIQUE INDEX IF NOT EXISTS temp.ids ON repeats (id)")
            store.database.execute("CREATE INDEX IF NOT EXISTS temp.corks ON repeats (cork)")
            store.database.execute("INSERT OR IGNORE INTO temp.repeats SELECT * FROM main.repeats")
            store.project_repeats(links.items())


def link_received_pieces(store: WorkspaceStore, after_position: int) -> None:
    """Link the pieces after `after_position` to those of their lot that their writer never saw."""
    query = "SELECT DISTINCT +lot FROM pieces WHERE position > ?"
    part_ids = {part_id for (part_id,) in store.database.execute(query, (after_position,))}

    def get_writer(part: LotPart) -> tuple[str, str]:
        """Any copy of the workspace may have written a part from photos."""
        piece = store.get_first_piece(part.id)
        is_from_photos = store.select_value("SELECT 1 FROM photos WHERE lot = ?", part.id)
        rig = store.require_setup(piece.setup).rig if piece and not is_from_photos else part.id
        return part.member_id, rig

    for lot in LotState(store).lots.values() if part_ids else ():
        for part in (part for part in lot.parts if part.id in part_ids):
            writer = get_writer(part)
            unseen_ids = [other.id for other in lot.parts if get_writer(other) != writer]
            links = _find_links(store, unseen_ids, [part.id], after_position)
            store.append_repeats(links, get_time_ms())


def _find_links(
    store: WorkspaceStore,
    known_part_ids: Sequence[str],
    part_ids: Iterable[str],
    after_position: int = 0,
) -> dict[str, str]:
    if not known_part_ids:
        return {}
    from cork_shared.events.repeats import LotIndex

    where = f"{_IN_PARTS} AND position > ?"
    index = LotIndex(store, known_part_ids)
    return index.link_pieces(where, json.dumps(list(part_ids)), after_position)
