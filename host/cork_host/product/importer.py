"""Imports photos into a product. Trays are cropped, so that each cork has its own label."""

import filecmp
import tempfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import ExifTags, Image

from cork_host.dataset import layout
from cork_host.dataset.layout import check_piece_count, find_directory_grade
from cork_host.dataset.photo_stream import PhotoStream, SceneFiles
from cork_host.product.directory import WorkspaceProduct
from cork_host.product.editing import (
    DatasetContents,
    DatasetEdit,
    concurrent_change_error,
    edit_dataset,
    replace_piece_name,
)
from cork_host.product.known_corks import KnownCorks
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_shared import trays
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.cork_index import Reading
from cork_shared.photos.discovery import PieceFiles, find_pieces, is_scan, list_unused_files
from cork_shared.pipeline import describe_pieces, reject_untrusted
from cork_shared.protocol.inventory import normalize_grade_names
from cork_shared.scene import PieceResult

_LOSSY_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".heic", ".heif", ".hif", ".avif"})
# It changes a level by about 0.6, which is less than the photo's own compression did.
_CROP_QUALITY = 99

_ADDED_BEFORE = Message("these photos were added before, and are left out")


@dataclass(frozen=True)
class _PreparedScene:
    """One piece or one tray, ready to be moved into the dataset."""

    source: PieceFiles
    # The files of each cork by its tray position, which is None for a single piece.
    corks: dict[str | None, list[Path]]
    errors: list[InputRejectedError]
    # By tray position too. A scan has none.
    readings: dict[str | None, Reading] = field(default_factory=dict)


def add_photos(
    product: WorkspaceProduct,
    directory: Path,
    progress: Progress = NO_PROGRESS,
    first_grades: Sequence[str] = (),
) -> Message:
    """Move the photos in `directory`, which is on the product's file system, into `product`.

    Those in a subdirectory that is named like a grade get that grade, and the others are unsorted.
    A product without grades takes `first_grades`.
    """
    initial_grades = normalize_grade_names(first_grades) if first_grades else ()
    piece_files = find_pieces([directory])
    check_piece_count(len(piece_files), directory)
    progress.warn_all(list_unused_files([directory], piece_files))
    known_grades = layout.read_list(product.directory, layout.GRADES_FILE) or initial_grades
    scenes = _prepare_scenes(
        piece_files,
        Path(tempfile.mkdtemp(prefix=".", dir=directory)),
        progress,
        lambda file: _infer_grade(file, directory, known_grades),
    )
    for error in (error for scene in scenes for error in scene.errors):
        progress.warn(error)
    known_corks = KnownCorks(DatasetContents(product), progress)
    for scene in (scene for scene in scenes if scene.readings):
        if repeats := known_corks.accept_scene(scene.readings):
            message = Message(
                "corks that were added before, and are left out: {count:,}", count=len(repeats)
            )
            is_whole = len(repeats) == len(scene.corks)
            progress.warn(
                InputRejectedError(_ADDED_BEFORE if is_whole else message, scene.source.files[0])
            )
            for tray_position in repeats:
                del scene.corks[tray_position]
    scenes = [scene for scene in scenes if scene.corks]

    with edit_dataset(product, Message("Added photos")) as edit:
        grades = edit.contents.grades or initial_grades
        if grades != edit.contents.grades:
            edit.write_list(layout.GRADES_FILE, grades)
        files_by_size, added_count = _group_files_by_size(edit.contents), 0
        for scene in scenes:
            if all(_is_duplicate_file(files[0], files_by_size) for files in scene.corks.values()):
                progress.warn(InputRejectedError(_ADDED_BEFORE, scene.source.files[0]))
            else:
                _move_into_dataset(
                    edit,
                    scene,
                    edit.contents.get_grade_directory(
                        _infer_grade(scene.source.files[0], directory, grades)
                    ),
                )
                added_count += len(scene.corks)
        if not added_count:
            raise InputRejectedError(Message("no piece was added"))
        check_piece_count(len(edit.contents.pieces) + added_count, product.directory)
        edit.transaction.label = Message(
            "Added pieces: {count}", id="samples.added", count=added_count
        )
    return edit.transaction.label


def crop_tray_into_samples(
    product: WorkspaceProduct, tray: PieceFiles, scratch_directory: Path
) -> Message:
    """Replace a `tray` that was copied into the dataset by hand with crops of its corks."""
    label = Message("Cut up the tray {name}", id="samples.tray_cropped", name=tray.name)
    with edit_dataset(product, label) as edit:
        scene, *_ = _prepare_scenes([tray], scratch_directory)
        if not scene.corks or None in scene.corks:
            raise concurrent_change_error()
        names = _move_into_dataset(edit, scene, Path(tray.files[0]).parent)
        edit.pseudo_labeled_names.update(names if tray.name in edit.pseudo_labeled_names else [])
        edit.move_to_trash(map(Path, tray.files))
    return label


def _prepare_scenes(
    piece_files: Sequence[PieceFiles],
    scratch_directory: Path,
    progress: Progress = NO_PROGRESS,
    get_grade: Callable[[str], str | None] = lambda _: None,
) -> list[_PreparedScene]:
    """Prepare every piece and tray. A tray's two photos must have the same `get_grade`."""
    scans = [piece for piece in piece_files if is_scan(piece.files[0])]
    stream: PhotoStream[_PreparedScene] = PhotoStream(
        lambda detected: _prepare_scene(detected, scratch_directory),
        lambda scene: len(scene.corks),
        match_named=True,
        get_group=get_grade,
    )
    photos = [piece for piece in piece_files if not is_scan(piece.files[0])]
    return [
        *stream.run(photos, progress, Message("Finding the corks")),
        *(_PreparedScene(scan, {None: list(map(Path, scan.files))}, []) for scan in scans),
    ]


def _prepare_scene(detected: SceneFiles, scratch_directory: Path) -> _PreparedScene:
    piece, scene = detected.files, describe_pieces(reject_untrusted(detected.scene))
    prepared_scene = _PreparedScene(piece, {}, [])
    for cork in scene.pieces:
        if not cork.error:
            prepared_scene.readings[cork.tray_position] = Reading(b"".join(cork.descriptors))
        if cork.error:
            location = (
                f"{piece.name} {cork.tray_position}" if cork.tray_position else cork.error.file
            )
            prepared_scene.errors.append(
                InputRejectedError(cork.error.message, location or piece.files[0])
            )
        elif cork.tray_position:
            directory = Path(tempfile.mkdtemp(dir=scratch_directory))
            prepared_scene.corks[cork.tray_position] = write_crops(cork, directory)
        else:
            prepared_scene.corks[None] = list(map(Path, piece.files))
    return prepared_scene


def write_crops(cork: PieceResult, directory: Path) -> list[Path]:
    """Write the heads of `cork` as `cork_a` and `cork_b`, with the camera's name for the model.

    A lossless photo gives lossless crops. The journal syncs them.
    """
    files = []
    for head, roi in zip("ab", cork.rois, strict=False):
        exif = Image.Exif()
        if roi.camera:
            exif[ExifTags.Base.Model] = roi.camera
        crop = Image.fromarray(trays.crop_cork(roi.frame, roi.circle))
        exif_data = exif if roi.camera else b""
        if Path(roi.file or "").suffix.lower() in _LOSSY_SUFFIXES:
            files.append(directory / f"cork_{head}.jpg")
            crop.save(files[-1], quality=_CROP_QUALITY, subsampling="4:4:4", exif=exif_data)
        else:
            files.append(directory / f"cork_{head}.png")
            crop.save(files[-1], compress_type=zlib.Z_RLE, exif=exif_data)
    return files


def _move_into_dataset(edit: DatasetEdit, scene: _PreparedScene, directory: Path) -> list[str]:
    is_tray = None not in scene.corks
    name = (edit.reserve_tray_name if is_tray else edit.reserve_piece_name)(
        scene.source.name.strip()
    )
    names = [f"{name}@{tray_position}" if tray_position else name for tray_position in scene.corks]
    for cork_name, files in zip(names, scene.corks.values(), strict=True):
        # A piece of this name may have been listed, and taken out since.
        edit.pseudo_labeled_names.discard(cork_name)
        edit.manually_labeled_names.discard(cork_name)
        for file in files:
            edit.transaction.add_file(file, directory / replace_piece_name(file, cork_name))
    return names


def _infer_grade(file: str, directory: Path, grades: Sequence[str]) -> str | None:
    parts = Path(file).parent.relative_to(directory).parts
    grade_indexes = (find_directory_grade(part, grades) for part in reversed(parts))
    return next((grades[grade] for grade in grade_indexes if grade is not None), None)


def _group_files_by_size(contents: DatasetContents) -> dict[int, list[Path]]:
    files_by_size: dict[int, list[Path]] = {}
    for file in (Path(piece.files.files[0]) for piece in contents.pieces.values()):
        files_by_size.setdefault(file.stat().st_size, []).append(file)
    return files_by_size


def _is_duplicate_file(file: Path, files_by_size: dict[int, list[Path]]) -> bool:
    candidates = files_by_size.get(file.stat().st_size, [])
    return any(filecmp.cmp(file, candidate, shallow=False) for candidate in candidates)
