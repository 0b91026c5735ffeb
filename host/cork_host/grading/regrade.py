"""Grades a lot's stored photos again, as a new version beside the old one."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from cork_host.dataset.photo_stream import SceneFiles
from cork_host.dataset.scenes import load_scene
from cork_host.grading.files import grade_scene
from cork_host.lots.evidence import PHOTOS_MISSING, find_photos, list_stored_scenes
from cork_host.lots.photo_lots import PhotoScene, StoredPart, store_photo_lot
from cork_host.lots.repository import LotRepository, edit_repository, open_repository
from cork_host.util.parallel import map_in_threads
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_host.workspace.lot_state import Lot
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import (
    MAX_TEXT_LENGTH,
    Correction,
    LotEdit,
    Piece,
    Record,
    Rejection,
    Undo,
)
from cork_shared.events.state import PieceState
from cork_shared.photos.discovery import PieceFiles, estimate_frame_bytes
from cork_shared.pipeline import Grader


@dataclass(frozen=True)
class _Source:
    photos: tuple[str, ...]
    tray_position: str | None


def regrade_lot(
    root: Path, lot_key: str, grader: Grader, progress: Progress = NO_PROGRESS
) -> StoredPart:
    """Store lot `lot_key` as graded by `grader`, with its details, corrections and removals."""
    with open_repository([root]) as repository:
        lot = repository.find_lot(lot_key)
        scenes = list_stored_scenes(repository, lot)
        names = (f"{str(lot.name)[: MAX_TEXT_LENGTH - 6]} v{version}" for version in count(2))
        new_name = next(name for name in names if not repository.find_by_name(name))
    pieces = [
        PieceFiles(scene.name, tuple(map(str, find_photos(root, scene.photos))))
        for scene in scenes
        if scene.is_counted
    ]
    if not (pieces and all(piece.files for piece in pieces)):
        raise InputRejectedError(PHOTOS_MISSING)

    def grade_files(files: PieceFiles) -> PhotoScene:
        detected = SceneFiles(files, *load_scene(files, grader.feature_config))
        scene = grade_scene(grader, detected, None).scene
        if scene.is_refused_tray and scene.pieces[0].reason:
            raise InputRejectedError(scene.pieces[0].reason, files.id)
        return PhotoScene.from_scene(files.id, files.files, scene, grader.feature_config)

    results = map_in_threads(grade_files, pieces, estimate_frame_bytes)
    graded = list(progress.track(results, Message("Grading"), len(pieces)))
    product_name = None if grader.model.product else lot.parts[-1].product
    stored = store_photo_lot(root, new_name, grader.model, graded, lot.origin, product_name, "new")
    label = Message("Changed the details of lot {lot}", id="lot.details_changed", lot=new_name)
    with edit_repository(root, label) as (repository, transaction):
        new_lot = repository.find_lot(str(stored.lot_id))
        details = {name: value for name, value in vars(lot.details).items() if value is not None}
        edit = LotEdit((str(new_lot.id),), new_lot.part_ids, **details)
        transaction.append_events(repository.store, [edit, *_copy_edits(repository, lot, new_lot)])
    return stored


def _copy_edits(repository: LotRepository, old_lot: Lot, new_lot: Lot) -> list[Record]:
    old_pieces, summary = _map_pieces(repository, old_lot), repository.get_pieces(old_lot).summary
    records: list[Record] = []
    for source, piece in _map_pieces(repository, new_lot).items():
        if (old := old_pieces.get(source)) and old.undone:
            records.append(Undo((piece.id,), by_owner=True))
        elif old and old.rejection:
            records.append(Rejection(piece.id, old.rejection, by_owner=True))
        elif old and old.correction and piece.status != "refused":
            old_setup, setup = map(repository.store.require_setup, (old.setup, piece.setup))
            if (grade := summary.get_grade_name(old_setup, old.correction)) in setup.grades:
                records.append(Correction(piece.id, grade, sampled=False, by_owner=True))
    return records


def _map_pieces(repository: LotRepository, lot: Lot) -> dict[_Source, PieceState]:
    return {
        _Source(scene.photos, record.place): piece
        for scene in list_stored_scenes(repository, lot)
        for piece in scene.pieces
        if isinstance(record := repository.store.get_record(piece.id), Piece)
    }
