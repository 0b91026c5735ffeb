"""Selects the heads that show a lot's defects in its report, from the events alone."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from cork_host.workspace.store import WorkspaceStore
from cork_shared.events.schema import Piece
from cork_shared.events.state import PieceState

# Only the latest pieces are read: a full rig drops the thumbnails of old ones.
_MAX_CANDIDATE_COUNT = 60


class DefectExample(NamedTuple):
    size_um: int
    piece_id: str
    head_index: int


def group_by_defect(pieces: Iterable[PieceState]) -> dict[str, list[str]]:
    """Return the ids of the `pieces` that have each type of defect."""
    ids_by_type = defaultdict[str, list[str]](list)
    for piece in pieces:
        for defect_type in (piece.defects or "").split():
            ids_by_type[defect_type].append(piece.id)
    return ids_by_type


def select_examples(
    store: WorkspaceStore, piece_ids: list[str], defect_type: str
) -> list[DefectExample]:
    """Return the heads with the largest, the median and the smallest defect of `defect_type`."""
    examples = []
    for piece_id in piece_ids[-_MAX_CANDIDATE_COUNT:]:
        if isinstance(record := store.get_record(piece_id), Piece):
            for index, head in enumerate(record.heads):
                if sizes_um := [d.size_um for d in head.defects or () if d.type == defect_type]:
                    examples.append(DefectExample(max(sizes_um), piece_id, index))
    examples.sort(reverse=True)
    indices = {0, len(examples) // 2, len(examples) - 1}
    return [example for index, example in enumerate(examples) if index in indices]
