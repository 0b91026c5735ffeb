"""Links the pieces of a lot that are readings of one physical cork, so that it counts once."""

import json
from collections.abc import Iterable, Sequence

from cork_shared.cork_index import CorkIndex, Reading
from cork_shared.events.schema import Event
from cork_shared.events.store import EventStore

# Of a piece that is neither refused nor held back for a poor picture, both heads were seen clearly.
_READINGS_QUERY = """
SELECT id, coalesce(cork, id), data, status != 'refused' AND abstain_kind IS NOT 'unlike'
FROM pieces JOIN descriptors USING (position) LEFT JOIN repeats USING (id) WHERE {}"""


class LotIndex(CorkIndex[str]):
    """The readings of some pieces of `store`. A cork has the id of its first piece."""

    def __init__(self, store: EventStore, part_ids: Iterable[str]) -> None:
        """Load the pieces of `part_ids`. Undone ones are included, since they may come back."""
        super().__init__()
        self._store = store
        # By row, as is `cork_ids`.
        self.piece_ids: list[str] = []
        condition = "lot IN (SELECT value FROM json_each(?))"
        for piece_id, cork_id, reading in self._select(condition, json.dumps(list(part_ids))):
            self.piece_ids.append(piece_id)
            self.add(cork_id, reading)

    def link_events(self, events: Sequence[Event]) -> dict[str, str]:
        """Return `link_pieces` for the pieces of one scene, which were just stored."""
        by_ids = "id IN (SELECT value FROM json_each(?))"
        return self.link_pieces(by_ids, json.dumps([event.id for event in events]))

    def link_pieces(self, where: str, *values: object) -> dict[str, str]:
        """Add the pieces that match `where`. Map the id of each repeat to that of its cork.

        They are not compared with each other, since they stood in one tray or were compared before.
        """
        pieces = self._select(where, *values)
        matches = self.find_matches([reading for _, _, reading in pieces])
        links = {}
        for (piece_id, cork_id, reading), match in zip(pieces, matches, strict=True):
            if match and self.cork_ids[match.row] != cork_id:
                links[piece_id] = self.cork_ids[match.row]
            self.piece_ids.append(piece_id)
            self.add(links.get(piece_id, cork_id), reading)
        return links

    def _select(self, where: str, *values: object) -> list[tuple[str, str, Reading]]:
        rows = self._store.database.execute(_READINGS_QUERY.format(where), values)
        return [
            (id_, cork_id, Reading(data, is_complete)) for id_, cork_id, data, is_complete in rows
        ]
