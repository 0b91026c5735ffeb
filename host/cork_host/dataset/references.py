"""Reference corks: finding them in a dataset, learning them, and fitting a camera transform to
their photos.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path

import msgspec

from cork_host.dataset import layout
from cork_host.dataset.feature_cache import MeasurementCache, compute_cache_key
from cork_host.dataset.layout import Dataset
from cork_host.dataset.measurements import (
    MeasuredCork,
    Measurement,
    compute_piece_digest,
    detect_samples,
    get_source_tray_name,
)
from cork_host.dataset.scenes import drop_traceback, open_and_detect
from cork_host.util.parallel import map_in_threads
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_shared.camera_normalization.references import learn_references
from cork_shared.camera_normalization.spares import learn_spares
from cork_shared.camera_normalization.training_camera import SOURCE_TAG
from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import MAX_REFERENCES, ReferenceCork, ReferenceHead
from cork_shared.core.predictor import MAX_GRADES
from cork_shared.events.schema import EVENT_ID_PATTERN
from cork_shared.photos.discovery import PieceFiles, estimate_frame_bytes, find_pieces
from cork_shared.pipeline import Grader, rectify_tray_rois
from cork_shared.trays.tray import LOW_CONTRAST
from cork_shared.types import PIXEL, Circle, HeadRoi
from cork_shared.util.terminal import escape_unprintable
from cork_shared.vision.quality.descriptor import SAME_HEAD, compute_similarity_matrix

# Each cork may have been photographed a few times.
MAX_REFERENCE_PHOTO_PAIRS = 4 * MAX_REFERENCES
# The name of a cork in a tray, or of a rig's sample, which cannot be written on a cork.
_GENERATED_NAME = re.compile(rf"[@/][A-Z]+\d+$|{EVENT_ID_PATTERN}")


def check_reference_count(pieces: Sequence[PieceFiles], directory: Path) -> None:
    if not pieces:
        raise CorkError(
            Message(
                "{path}: holds no photos; give the folder of the reference corks",
                path=str(directory),
            )
        )
    if len(pieces) > MAX_REFERENCE_PHOTO_PAIRS:
        raise CorkError(
            Message(
                "{path}: holds too many photos for a folder of reference corks; keep about seven "
                "corks in it, one of each grade",
                path=str(directory),
            )
        )


def read_numbers(directory: Path) -> dict[str, int]:
    """Return the numbers that dataset `directory` lists, by the id of each cork's photos."""
    numbers: dict[str, int] = {}
    for line in layout.read_list(directory, layout.REFERENCE_NUMBERS_FILE):
        match = re.fullmatch(r"([0-9]{1,4})\s+(.+)", line)
        if not match or int(match[1]) in numbers.values():
            raise CorkError(
                Message(
                    "{path}: cannot use the line {line}; write a number that no other line has, "
                    "a space and the name of the cork's photos",
                    path=str(directory / layout.REFERENCE_NUMBERS_FILE),
                    line=repr(line),
                )
            )
        numbers[match[2]] = int(match[1])
    return numbers


def assign_numbers(ids: Iterable[str], listed: Mapping[str, int]) -> dict[str, int]:
    """Return the numbers of `ids`. An unlisted name that the user chose is kept, and has none."""
    ids = list(ids)
    used_names = {*ids, *map(str, listed.values())}
    unused_numbers = (number for number in count(1) if str(number) not in used_names)
    numbers = {cork_id: listed.get(unicodedata.normalize("NFC", cork_id)) for cork_id in ids}
    return {
        cork_id: next(unused_numbers) if number is None else number
        for cork_id, number in numbers.items()
        if number is not None or _GENERATED_NAME.search(cork_id)
    }


def load_references(
    corks: Sequence[MeasuredCork], recipe: FeatureConfig, cache: MeasurementCache, dataset: Dataset
) -> list[ReferenceCork]:
    """Return the references learned from `corks`, and the spares of `dataset`, by number."""
    if not corks:
        return []
    references = _load_unnumbered(corks, recipe, cache, dataset.spares)
    numbers = assign_numbers((item.name for item in references), read_numbers(dataset.directory))
    references.sort(key=lambda reference: numbers.get(reference.name, 0))
    for reference in references:
        if reference.name in numbers:
            reference.heads[0].extensions[SOURCE_TAG] = reference.name.encode()
            reference.name = str(numbers[reference.name])
    return references


def _load_unnumbered(
    corks: Sequence[MeasuredCork],
    recipe: FeatureConfig,
    cache: MeasurementCache,
    spares: Sequence[PieceFiles],
) -> list[ReferenceCork]:
    names = {
        (cork.source_files, cork.tray_position): escape_unprintable(cork.piece.id) for cork in corks
    }
    source_files = list(dict.fromkeys(cork.source_files for cork in corks))
    digests = [
        compute_piece_digest(files, cache.compute_digest) for files in (*source_files, *spares)
    ]
    all_names = [*names.values(), *(spare.id for spare in spares)]
    key = compute_cache_key("references", repr((vars(recipe), digests, all_names)))
    if encoded := cache.get(key):
        return [
            ReferenceCork(name, [ReferenceHead(*head.values()) for head in heads])
            for name, heads in msgspec.msgpack.decode(encoded)
        ]

    def detect_named_rois(piece: PieceFiles) -> dict[str, list[HeadRoi]]:
        scene = detect_samples(piece)
        detected = [cork for cork in scene.pieces if cork.status == "detected"]
        rois = rectify_tray_rois(detected) if scene.is_tray else [cork.rois for cork in detected]
        return {
            names[piece, cork.tray_position]: list(map(_crop_roi, cork_rois))
            for cork, cork_rois in zip(detected, rois, strict=True)
            if (piece, cork.tray_position) in names
        }

    rois_by_file = map_in_threads(detect_named_rois, source_files, estimate_frame_bytes)
    views = {name: item for named in rois_by_file for name, item in named.items()}
    references = _add_spares(learn_references(views, recipe), spares, recipe)
    if all(digests):
        fields = [(item.name, list(map(vars, item.heads))) for item in references]
        cache.put(key, msgspec.msgpack.encode(fields))
    return references


def _add_spares(
    references: list[ReferenceCork], spares: Sequence[PieceFiles], recipe: FeatureConfig
) -> list[ReferenceCork]:
    """Return `references` and the spares of each tray that they, or other spares, can normalize."""
    pending: dict[str | None, dict[str, Sequence[HeadRoi]]] = {}
    for name, rois in detect_crop_rois(spares).items():
        pending.setdefault(get_source_tray_name(name), {})[name] = rois
    while pending:
        pending_count = len(pending)
        for tray in list(pending):
            with suppress(InputRejectedError):
                references = references + learn_spares(references, pending[tray], recipe)
                del pending[tray]
        if len(pending) == pending_count:
            break
    return references[:MAX_REFERENCES]


def detect_crop_rois(pieces: Iterable[PieceFiles]) -> dict[str, Sequence[HeadRoi]]:
    """Return both heads of each of `pieces` by name, without any in which they are not found."""
    rois: dict[str, Sequence[HeadRoi]] = {}
    for piece in pieces:
        with suppress(InputRejectedError):
            rois[escape_unprintable(piece.name)] = detect_samples(piece).require_piece().rois
    return rois


def detect_reference_heads(file: str) -> list[HeadRoi] | InputRejectedError:
    """Return every head in `file`, or its refusal. A camera fit does not need the heads paired."""
    try:
        photo, layout = open_and_detect(file)
    except InputRejectedError as refused:
        return drop_traceback(refused)
    if layout.has_low_contrast:
        return InputRejectedError(LOW_CONTRAST, file)
    return [_crop_roi(HeadRoi(photo.frame, circle, file, photo.camera)) for circle in layout.heads]


def _crop_roi(view: HeadRoi) -> HeadRoi:
    """Return `view` with only the pixels around its head, so that many photos fit in memory."""
    x, y, radius = view.circle
    margin_px = 3 * radius // (2 * PIXEL) + 1
    left, top = max(x // PIXEL - margin_px, 0), max(y // PIXEL - margin_px, 0)
    frame = view.frame[top : y // PIXEL + margin_px + 1, left : x // PIXEL + margin_px + 1].copy()
    return view._replace(frame=frame, circle=Circle(x - left * PIXEL, y - top * PIXEL, radius))


# A workshop keeps one reference cork of each grade. More than that is one tray shown twice.
_MAX_RECURRING_COUNT = MAX_GRADES


def match_corks(
    queries: Sequence[Measurement], candidates: Sequence[Measurement]
) -> dict[int, int]:
    """Map the index of each of `queries` to that of its match in `candidates`, by either head."""
    if not (queries and candidates):
        return {}
    rows, columns = (
        [head for cork in corks for head in cork.descriptors] for corks in (queries, candidates)
    )
    similarities = compute_similarity_matrix(rows, columns)
    by_cork = similarities.reshape(len(queries), 2, len(candidates), 2).max(axis=(1, 3))
    return {index: int(row.argmax()) for index, row in enumerate(by_cork) if row.max() >= SAME_HEAD}


def find_recurring_corks(
    labeled_corks: Sequence[tuple[int, Sequence[MeasuredCork]]],
) -> list[MeasuredCork]:
    """Return the corks that stand in the trays of two grades, from the tray that shows most.

    `labeled_corks` holds the grade index and the measured corks of each pair of files.
    """
    first_trays: dict[int, list[tuple[MeasuredCork, Measurement]]] = {}
    for grade, corks in labeled_corks:
        if corks[0].tray_position and grade not in first_trays:
            first_trays[grade] = [
                (cork, cork.outcome) for cork in corks if isinstance(cork.outcome, Measurement)
            ]
    recurring = (
        [tray[index][0] for index in match_corks([m for _, m in tray], [m for _, m in next_tray])]
        for tray, next_tray in pairwise(first_trays.values())
    )
    return max(
        (
            corks_in_common
            for corks_in_common in recurring
            if len(corks_in_common) <= _MAX_RECURRING_COUNT
        ),
        key=len,
        default=[],
    )


def fit_transform_from_photos(
    grader: Grader, directory: Path | None, progress: Progress = NO_PROGRESS
) -> CameraTransform | None:
    """Return the transform fitted to the reference corks' photos in `directory`.

    It may have failed.
    """
    if directory is None:
        return None
    if not grader.model.references:
        raise CorkError(
            "the model was taught no reference corks; train it again with --reference, "
            "or leave out --reference here"
        )

    pieces = find_pieces([directory])
    check_reference_count(pieces, directory)
    files = [file for piece in pieces for file in piece.files]
    views: list[HeadRoi] = []
    stage = Message("Matching the camera")
    for result in progress.track(map_in_threads(detect_reference_heads, files), stage, len(files)):
        if isinstance(result, InputRejectedError):
            progress.warn(result)
        else:
            views += result
    match = grader.fit_transform(views)
    progress.warn_all([*match.exclusion_messages, match.format_summary()])
    return match


def describe_tray_transforms(matches: Sequence[CameraTransform]) -> list[Message]:
    """Return messages on the excluded references, and on the worse of a tray's two fits."""
    if not matches:
        return []
    worst = max(matches, key=lambda match: (not match.passed, match.changes_per_thousand or 0))
    exclusions = dict.fromkeys(notice for match in matches for notice in match.exclusion_messages)
    return [*(exclusions if worst.used_references else ()), worst.format_summary()]
