"""Chooses a product's reference corks, numbers them, and enrolls spares."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

from cork_host.dataset import layout
from cork_host.dataset.loader import measure_dataset
from cork_host.dataset.measurements import detect_samples, get_source_tray_name
from cork_host.dataset.references import assign_numbers, detect_crop_rois, read_numbers
from cork_host.dataset.scenes import create_feature_config
from cork_host.product.directory import WorkspaceProduct
from cork_host.product.editing import (
    DatasetContents,
    DatasetEdit,
    concurrent_change_error,
    edit_dataset,
    replace_piece_name,
)
from cork_shared.camera_normalization.references import identify_references
from cork_shared.camera_normalization.spares import learn_spares
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import MAX_REFERENCES, ReferenceCork
from cork_shared.photos.discovery import PieceFiles, find_pieces
from cork_shared.trays import crop_cork
from cork_shared.util.names import normalize_name


def list_reference_numbers(contents: DatasetContents) -> dict[str, int]:
    """Return the number of each reference cork and spare that has one, by its photos' id."""
    dataset = contents.dataset
    listed = read_numbers(dataset.directory)
    numbers = assign_numbers([piece.id for piece in dataset.references], listed)
    return numbers | {piece.id: listed[piece.id] for piece in dataset.spares if piece.id in listed}


def mark_references(product: WorkspaceProduct, ids: Sequence[str]) -> Message:
    """Mark the pieces `ids` as reference corks by copying their photos, and number them in order.

    A reference cork that was photographed alone therefore stays a sample. Corks of another tray
    than the first references' become spares.
    """
    with edit_dataset(product, _format_label(len(ids))) as edit:
        contents, corks = edit.contents, {}
        for piece in contents.get_pieces(ids):
            if piece.id not in contents.reference_ids:
                corks[edit.move_piece(piece, Path(piece.files.files[0]).parent)] = piece.files
        first_trays = set(map(get_source_tray_name, contents.reference_ids))
        new_trays = set(map(get_source_tray_name, corks)) - first_trays - {None}
        references = _learn_current_references(contents) if new_trays else []
        for tray in sorted(filter(None, new_trays)) if references else ():
            tray_corks = {
                piece.name: piece.files
                for piece in contents.pieces.values()
                if get_source_tray_name(piece.name) == tray
            }
            _copy_spares(
                edit, references, tray_corks, [name for name in corks if name in tray_corks]
            )
        for name, files in corks.items():
            if not (references and get_source_tray_name(name) in new_trays):
                _copy_photos(edit, layout.REFERENCE_DIRECTORY, name, files)
        _write_numbers(edit, list(corks))
    return _format_label(len(ids))


def enroll_from_tray(
    product: WorkspaceProduct, tray: PieceFiles, positions: Sequence[str]
) -> Message:
    """Make the corks at `positions` in the photos `tray` the first references, or else spares."""
    scene = detect_samples(tray)
    if not scene.tray:
        raise scene.pieces[0].error or InputRejectedError(
            Message("these photos show one piece; give the two photos of a tray"), tray.files[0]
        )
    detected = {str(cork.tray_position): cork for cork in scene.pieces if cork.status == "detected"}
    for position in positions:
        if position not in detected:
            raise InputRejectedError(
                Message("no cork was found at {name}; check the place", name=position)
            )
    label = _format_label(len(positions))
    with edit_dataset(product, label) as edit, tempfile.TemporaryDirectory() as scratch:
        references = _learn_current_references(edit.contents)
        tray_name = edit.reserve_tray_name(tray.name.strip())
        for position, cork in detected.items():
            if position in positions or any(identify_references(references, cork.rois)):
                for side, roi in zip("ab", cork.rois, strict=True):
                    crop = Image.fromarray(crop_cork(roi.frame, roi.circle))
                    crop.save(Path(scratch, f"{tray_name}@{position}_{side}.png"))
        corks = {piece.name: piece for piece in find_pieces([scratch])}
        names = [f"{tray_name}@{position}" for position in positions]
        if references:
            _copy_spares(edit, references, corks, names)
        else:
            for name in names:
                _copy_photos(edit, layout.REFERENCE_DIRECTORY, name, corks[name])
        _write_numbers(edit, names, len(references))
    return label


def unmark_reference(product: WorkspaceProduct, reference: str) -> Message:
    """Unmark `reference`. If it is neither a spare nor also a sample, it becomes unsorted."""
    label = Message("No longer a reference cork: {name}", id="reference.unmarked", name=reference)
    with edit_dataset(product, label) as edit:
        dataset = edit.contents.dataset
        pieces = [piece for piece in dataset.references + dataset.spares if piece.id == reference]
        if not pieces:
            raise concurrent_change_error()
        files = [Path(file) for file in pieces[0].files]
        if (
            pieces[0] in dataset.spares
            or normalize_name(pieces[0].name) in edit.contents.name_counts
        ):
            edit.move_to_trash(files)
        else:
            for file in files:
                edit.transaction.move_path(
                    file, edit.contents.get_grade_directory(None) / file.name
                )
        numbers = read_numbers(dataset.directory) | list_reference_numbers(edit.contents)
        numbers.pop(reference, None)
        edit.write_list(layout.REFERENCE_NUMBERS_FILE, _format_numbers(numbers))
    return label


def _format_label(count: int) -> Message:
    return Message("Marked as reference corks: {count}", id="reference.marked", count=count)


def _get_feature_config(contents: DatasetContents) -> FeatureConfig:
    return create_feature_config(contents.dataset.source, None, contents.dataset.read_diameter_um())


def _learn_current_references(contents: DatasetContents) -> list[ReferenceCork]:
    return measure_dataset(contents.dataset, _get_feature_config(contents)).references


def _copy_spares(
    edit: DatasetEdit,
    references: Sequence[ReferenceCork],
    tray_corks: Mapping[str, PieceFiles],
    names: Sequence[str],
) -> None:
    """Copy the corks `names`, and with them the tray's references, which normalize their photos."""
    rois = detect_crop_rois(tray_corks.values())
    known = [name for name in rois if any(identify_references(references, rois[name]))]
    if repeated := next((name for name in names if name in known), None):
        raise InputRejectedError(
            Message("{name} is a reference cork already; choose another", name=repeated)
        )
    selected = {name: rois[name] for name in (*known, *names) if name in rois}
    learn_spares(references, selected, _get_feature_config(edit.contents))
    for name in selected:
        _copy_photos(edit, layout.SPARES_DIRECTORY, name, tray_corks[name])


def _copy_photos(edit: DatasetEdit, directory_name: str, name: str, files: PieceFiles) -> None:
    directory = edit.contents.directory / directory_name
    for file in map(Path, files.files):
        edit.transaction.write_file(directory / replace_piece_name(file, name), file.read_bytes())


def _write_numbers(edit: DatasetEdit, names: Sequence[str], min_count: int = 0) -> None:
    """Give `names` the next numbers. The product has `min_count` references or more."""
    numbers = read_numbers(edit.contents.directory) | list_reference_numbers(edit.contents)
    count = max(len(edit.contents.reference_ids | numbers.keys()), min_count)
    if count + len(names) > MAX_REFERENCES:
        raise InputRejectedError(
            Message("that makes too many reference corks; keep one of each grade")
        )
    first_number = max([count, *numbers.values()]) + 1
    numbers |= {name: number for number, name in enumerate(names, first_number)}
    edit.write_list(layout.REFERENCE_NUMBERS_FILE, _format_numbers(numbers))


def _format_numbers(numbers: Mapping[str, int]) -> list[str]:
    return [f"{numbers[name]} {name}" for name in sorted(numbers, key=numbers.__getitem__)]
