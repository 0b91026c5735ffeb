"""Makes samples of the pieces that the owner corrects in a lot, from the lot's stored photos."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from cork_host.dataset.scenes import load_scene
from cork_host.journal import Transaction
from cork_host.lots.edits import resolve_pieces
from cork_host.lots.evidence import find_photos
from cork_host.lots.repository import LotRepository
from cork_host.product.directory import WorkspaceProduct
from cork_host.product.editing import DatasetContents, DatasetEdit
from cork_host.product.importer import write_crops
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import Piece, TrayRecord
from cork_shared.photos.discovery import PieceFiles

_NAME_DIGEST_LENGTH = 8


def correct_pieces(root: Path, piece_ids: Sequence[str], grade: str) -> Message:
    """Give the pieces `grade`, and file those whose trays' photos are stored as samples of it.

    It is one change, so Undo takes back both.
    """
    with TemporaryDirectory(prefix=".", dir=root, ignore_cleanup_errors=True) as scratch:

        def add_samples(repository: LotRepository, transaction: Transaction) -> None:
            edits: dict[Path, DatasetEdit] = {}
            for (setup_id, tray_id), positions in _group_positions(repository, piece_ids).items():
                product_id = repository.store.require_setup(setup_id).definition.id
                tray = repository.store.get_record(tray_id)
                directory = repository.products.get_directory(product_id)
                if directory and isinstance(tray, TrayRecord):
                    if directory not in edits:
                        product = WorkspaceProduct(product_id, directory.name, root, directory)
                        edits[directory] = DatasetEdit(DatasetContents(product), transaction)
                    # The correction stands even if a stored photo is damaged.
                    with suppress(InputRejectedError):
                        _add_crops(root, edits[directory], tray, positions, grade, Path(scratch))
            for edit in edits.values():
                edit.write_label_lists()

        return resolve_pieces(root, piece_ids, grade, add_samples)


def _group_positions(
    repository: LotRepository, piece_ids: Sequence[str]
) -> dict[tuple[str, str], list[str]]:
    """Return the tray positions of the pieces, by setup id and tray id."""
    positions: dict[tuple[str, str], list[str]] = {}
    for piece in map(repository.store.get_record, dict.fromkeys(piece_ids)):
        if isinstance(piece, Piece) and piece.tray and piece.place:
            positions.setdefault((piece.setup, piece.tray), []).append(piece.place)
    return positions


def _add_crops(
    root: Path,
    edit: DatasetEdit,
    tray: TrayRecord,
    positions: Sequence[str],
    grade: str,
    scratch_directory: Path,
) -> None:
    photos, contents = find_photos(root, tray.photos), edit.contents
    if not (photos and grade in contents.grades):
        return
    scene, _ = load_scene(PieceFiles("", tuple(map(str, photos))))
    for cork in scene.pieces if not scene.abstain_reason else ():
        name = f"lot-{tray.photos[0][:_NAME_DIGEST_LENGTH]}@{cork.tray_position}"
        is_corrected, sample = cork.tray_position in positions, contents.pieces.get(name)
        directory = contents.get_grade_directory(grade if is_corrected else None)
        if is_corrected:
            edit.pseudo_labeled_names.discard(name)
            edit.manually_labeled_names.add(name)
        if sample and is_corrected:
            edit.move_piece(sample, directory)
        # The tray's reference corks go along, since they give its samples their camera transform.
        elif not sample and (is_corrected or cork.tray_position in tray.references):
            for file in write_crops(cork, Path(mkdtemp(dir=scratch_directory))):
                edit.transaction.add_file(file, directory / file.name.replace("cork", name))
