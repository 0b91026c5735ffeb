"""Grading many pieces and trays, and keeping their pictures, maps and lot where those are wanted.

What only an option needs is imported when it is used, so that plain grading starts quickly.
"""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cork_host.dataset.layout import format_location
from cork_host.dataset.photo_stream import PhotoStream, SceneFiles
from cork_host.dataset.references import describe_tray_transforms, fit_transform_from_photos
from cork_host.dataset.scenes import PhotoOpener
from cork_host.grading.files import count_trusted_pieces, grade_scene
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_shared.camera_normalization.batch_check import check_run
from cork_shared.camera_normalization.domain_shift import NOT_CORK
from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.photos.discovery import PieceFiles, open_photos
from cork_shared.pipeline import Grader, hold_back
from cork_shared.preview import render_sides
from cork_shared.scene import PieceResult, PieceStatus, Scene

if TYPE_CHECKING:
    from cork_host.lots.photo_lots import LotMode, PhotoScene, StoredPart
    from cork_shared.events.schema import Origin


@dataclass(frozen=True)
class LotTarget:
    # Or its id.
    name: str
    # The pull folder that keeps it.
    into: Path
    origin: "Origin | None" = None
    product: str | None = None
    mode: "LotMode" = "auto"


@dataclass(frozen=True)
class GradingOptions:
    # Photos of the model's reference corks, from the camera that took the pieces.
    reference: Path | None = None
    # A folder for each piece's picture and reasons.
    explain: Path | None = None
    draw_maps: bool = False
    lot: LotTarget | None = None


@dataclass(frozen=True)
class Graded:
    """A graded scene with the pictures that were asked for, and without its frames."""

    piece: PieceFiles
    scene: Scene
    # For each piece, what `cork grade --json` prints, and its picture if it is to be explained.
    records: list[dict[str, Any]]
    pictures: list[bytes | None]
    # How well a tray's reference corks matched its photos, and its map as a JPEG.
    notices: list[Message]
    map: bytes | None
    # None unless the scene is to be stored in a lot.
    for_lot: "PhotoScene | None"

    @property
    def refusals(self) -> list[InputRejectedError]:
        """Each names its file, or its tray and position. A tray's common cause is listed once."""
        refused = [(piece, piece.error) for piece in self.scene.pieces if piece.error]
        name = self.piece.files[0] if len(self.piece.files) == 1 else self.piece.id
        if self.scene.is_refused_tray and len({error.message for _, error in refused}) == 1:
            return [InputRejectedError(refused[0][1].message, name)]
        return [
            InputRejectedError(error.message, format_location(name, piece.tray_position))
            for piece, error in refused
        ]


@dataclass
class Grading:
    match: CameraTransform | None
    counts: Counter[PieceStatus] = field(default_factory=Counter)
    explanation: Path | None = None
    kept: "StoredPart | None" = None


def grade_pieces(
    grader: Grader,
    pieces: Sequence[PieceFiles],
    options: GradingOptions,
    progress: Progress = NO_PROGRESS,
    show: Callable[[Graded], None] = lambda _: None,
    opener: PhotoOpener = open_photos,
) -> Grading:
    """`show` is given each piece or tray as soon as it is graded, in their order."""
    grading = Grading(fit_transform_from_photos(grader, options.reference, progress))
    if grader.model.warning:
        progress.warn(grader.model.warning)
    references = {file for piece in _among(pieces, options.reference) for file in piece.files}
    explanation, for_lot = None, []
    if options.explain:
        from cork_host.grading.explanation import ExplanationWriter

        explanation = ExplanationWriter(options.explain)

    def process_scene(detected: SceneFiles) -> Graded:
        if detected.files.files[0] in references:
            graded = SceneFiles(detected.files, Scene((PieceResult("reference"),)))
        else:
            graded = grade_scene(grader, detected, grading.match)
        return _summarize_scene(grader, graded, options, grading.match)

    results = PhotoStream(
        process_scene,
        lambda graded: count_trusted_pieces(graded.scene),
        grader.feature_config,
        opener,
        match_named=options.lot is not None,
    ).run(pieces, progress, Message("Grading"))
    for graded in _check_batches(grader, results):
        grading.counts.update(record["status"] for record in graded.records)
        for_lot += [graded.for_lot] if graded.for_lot else []
        if explanation:
            for record, picture in zip(graded.records, graded.pictures, strict=True):
                explanation.add_piece(record, picture)
        show(graded)
    if options.lot:
        grading.kept = _keep_lot(grader, options.lot, _drop_strays(for_lot, progress))
    if explanation:
        grading.explanation = explanation.finish(grader.model)
    return grading


def _check_batches(grader: Grader, results: Iterable[Graded]) -> Iterator[Graded]:
    """Yield `results`, with the single pieces that fail the batch test held back."""
    observed = ((graded, grader.observe_scene(graded.scene)) for graded in results)
    for graded, reason in check_run(grader.batch_checker, observed):
        yield _hold_back(grader, graded, reason) if reason else graded


def _hold_back(grader: Grader, graded: Graded, reason: Message) -> Graded:
    scene = hold_back(graded.scene, grader, reason)
    record = graded.records[0] | scene.to_json(graded.piece.id, graded.piece.files)[0]
    if "why" in record:
        from cork_host.training.explain import format_grade_reasons

        record["why"] = format_grade_reasons(grader.model, scene.piece)
    if for_lot := graded.for_lot:
        for_lot = replace(for_lot, scene=hold_back(for_lot.scene, grader, reason))
    return replace(graded, scene=scene, records=[record], for_lot=for_lot)


def _among(pieces: Sequence[PieceFiles], reference: Path | None) -> set[PieceFiles]:
    """The photos of the reference corks, where they lie among others. Alone, they are graded."""
    if reference is None or not reference.is_dir():
        return set()
    folder = reference.resolve()
    inside = {
        each for each in pieces if Path(each.files[0]).parent.resolve().is_relative_to(folder)
    }
    return inside if len(inside) < len(pieces) else set()


def _summarize_scene(
    grader: Grader, graded: SceneFiles, options: GradingOptions, match: CameraTransform | None
) -> Graded:
    scene, records = graded.scene, graded.to_json()
    for_lot = None
    # A file that cannot be read, or one photo without a cork, says nothing about the lot.
    if options.lot and (scene.tray or scene.piece.heads or scene.piece.rois or graded.photos[1:]):
        from cork_host.lots.photo_lots import PhotoScene

        files = graded.files
        for_lot = PhotoScene.from_scene(files.id, files.files, scene, grader.feature_config)
    transforms = [transform for transform in scene.transforms if transform is not match]
    return Graded(
        graded.files,
        scene.drop_frames(),
        records,
        [
            _explain_piece(grader, piece, record) if options.explain and piece.heads else None
            for piece, record in zip(scene.pieces, records, strict=True)
        ],
        list(dict.fromkeys(filter(None, [scene.advice, *describe_tray_transforms(transforms)]))),
        _encode_map(scene, grader.model.grades) if options.draw_maps and scene.tray else None,
        for_lot,
    )


def _explain_piece(grader: Grader, piece: PieceResult, record: dict[str, Any]) -> bytes:
    """Add the reasons for the grade of `piece` to `record`, and return a PNG of its heads."""
    from cork_host.grading.explanation import HEAD_PX, encode_heads_png
    from cork_host.training.explain import format_grade_reasons

    record["why"] = format_grade_reasons(grader.model, piece)
    return encode_heads_png(render_sides(piece, grader.feature_config, HEAD_PX))


def _encode_map(scene: Scene, grades: Sequence[str]) -> bytes:
    from cork_shared.trays.drawing import draw_map

    file = io.BytesIO()
    draw_map(scene.frames[1], scene, grades).save(file, "JPEG", quality=90)
    return file.getvalue()


def _drop_strays(scenes: "list[PhotoScene]", progress: Progress) -> "list[PhotoScene]":
    """Among trays, another photo is a piece of the lot only if it clearly shows a cork."""
    if not any(photos.scene.is_tray for photos in scenes):
        return scenes
    kept = []
    for photos in scenes:
        piece = photos.scene.pieces[0]
        if photos.scene.is_tray or not (piece.error or piece.reason == NOT_CORK):
            kept.append(photos)
        elif not piece.error:
            progress.warn(InputRejectedError(NOT_CORK, str(photos.files[0])))
    return kept


def _keep_lot(grader: Grader, lot: LotTarget, scenes: "Sequence[PhotoScene]") -> "StoredPart":
    from cork_host.lots.photo_lots import store_photo_lot

    return store_photo_lot(
        lot.into, lot.name, grader.model, scenes, lot.origin, lot.product, lot.mode
    )
