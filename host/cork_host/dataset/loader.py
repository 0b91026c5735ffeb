"""Measures a whole dataset with its reference corks, and describes the camera that took it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from cork_host.dataset.feature_cache import MeasurementCache, compute_cache_key
from cork_host.dataset.layout import MAX_DATASET_PIECES, Dataset, check_piece_count, format_location
from cork_host.dataset.measurements import (
    DatasetMeasurer,
    MeasuredCork,
    Measurement,
    compute_piece_digest,
    group_into_batches,
)
from cork_host.dataset.photo_stream import PhotoStream
from cork_host.dataset.references import find_recurring_corks, load_references
from cork_host.dataset.samples import Sample
from cork_host.dataset.scenes import is_for_scans
from cork_host.util.parallel import map_in_threads
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_shared import vision
from cork_shared.camera_normalization.batch_check import fit_batch_extension
from cork_shared.camera_normalization.correction import IDENTITY_TRANSFORM
from cork_shared.camera_normalization.domain_shift import NOT_CORK, ExpectedRanges, is_not_cork
from cork_shared.camera_normalization.training_camera import (
    detect_mixed_cameras,
    fit_training_camera,
)
from cork_shared.camera_normalization.transform import MIN_REFERENCE_COUNT
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import ReferenceCork, TrainingCamera
from cork_shared.photos.cameras import list_distinct_cameras
from cork_shared.photos.decoding import open_photo
from cork_shared.photos.discovery import PieceFiles
from cork_shared.trays.tray import ONE_SIDE_ONLY
from cork_shared.types import PhotoFormat

_MAX_COUNTING_PIXELS = 1_000_000


class PieceCounter:
    """Enforces the limit on a dataset's pieces while it is measured, since a tray holds many."""

    def __init__(self, directory: Path, all_files: Sequence[PieceFiles]) -> None:
        self._directory, self._all_files = directory, all_files
        self.done_count = self._cork_count = 0
        self._has_counted_ahead = False

    def add(self, file_pair_count: int, is_sample: Sequence[bool]) -> None:
        """Count the corks of the next `file_pair_count` pairs of files.

        References are not samples.
        """
        self.done_count += file_pair_count
        self._cork_count += sum(is_sample)
        remaining_count = len(self._all_files) - self.done_count
        check_piece_count(self._cork_count + remaining_count, self._directory)
        if (
            not self._has_counted_ahead
            and self._cork_count * len(self._all_files) > MAX_DATASET_PIECES * self.done_count
        ):
            self._has_counted_ahead = True
            self._count_ahead(references=len(is_sample) - sum(is_sample))

    def _count_ahead(self, references: int) -> None:
        """At this rate the limit would be passed, and counting in small photos is far quicker."""
        remaining = self._all_files[self.done_count :]
        min_count = self._cork_count + len(remaining)
        for head_count in map_in_threads(_count_heads, remaining):
            if head_count > 2:
                min_count += max(head_count - references - 1, 0)
                check_piece_count(min_count, self._directory)


def _count_heads(piece: PieceFiles) -> int:
    try:
        return len(vision.find_heads(open_photo(piece.files[0], _MAX_COUNTING_PIXELS).frame))
    except InputRejectedError:
        return 0


CorksByFiles = dict[PieceFiles, list[MeasuredCork]]


@dataclass(frozen=True)
class MeasuredDataset:
    dataset: Dataset
    # What the files of each listed piece show: one piece, or the corks of a tray.
    corks_by_files: CorksByFiles
    # There are none, or enough to match a camera.
    references: list[ReferenceCork]
    # The photos that the references were learned from.
    reference_corks: list[MeasuredCork]

    def list_samples(self) -> list[Sample]:
        """Return the labeled pieces that can be trained on, in the dataset's order."""
        return [
            Sample(
                replace(labeled, piece=cork.piece, tray_position=cork.tray_position)
                if cork.tray_position
                else labeled,
                cork.outcome.values,
                cork.outcome.signature,
                cork.outcome.thumbnail,
            )
            for labeled in self.dataset.pieces
            for cork in self.corks_by_files[labeled.piece]
            if isinstance(cork.outcome, Measurement)
        ]

    def list_labeled_corks(self) -> list[MeasuredCork]:
        return [
            cork for labeled in self.dataset.pieces for cork in self.corks_by_files[labeled.piece]
        ]

    def list_refusals(self) -> list[InputRejectedError]:
        """Return the refusals of all but the unsorted pieces, which training does not need."""
        pieces = (*self.dataset.references, *(labeled.piece for labeled in self.dataset.pieces))
        refusals = (
            refusal for piece in pieces for refusal in _list_refusals(self.corks_by_files[piece])
        )
        return [*self.dataset.unlabeled_file_errors, *refusals]


def _list_refusals(corks: Sequence[MeasuredCork]) -> list[InputRejectedError]:
    """Return the refusals of one piece or tray. A cause common to a whole tray is listed once."""
    outcomes = [cork.outcome for cork in corks if cork.outcome is not None]
    refusals = [outcome for outcome in outcomes if isinstance(outcome, InputRejectedError)]
    if len(refusals) == len(outcomes) > 1 and len({refusal.message for refusal in refusals}) == 1:
        return [InputRejectedError(refusals[0].message, corks[0].source_files.files[0])]
    return refusals


def measure_dataset(
    dataset: Dataset,
    recipe: FeatureConfig,
    progress: Progress = NO_PROGRESS,
    include_unsorted: bool = False,
) -> MeasuredDataset:
    """With `include_unsorted`, the unsorted pieces are measured too.

    In a dataset without photos of reference corks, the corks that stand in the trays of several
    grades are taken for them. The result's dataset lists the photos of a tray as a pair, even if
    they are not named as one.
    """
    measured = _measure_listed_files(dataset, recipe, progress, include_unsorted)
    sides = {
        piece
        for piece, (first, *_) in measured.corks_by_files.items()
        if isinstance(first.outcome, InputRejectedError)
        and first.outcome.message == ONE_SIDE_ONLY
        and not piece.has_head_suffix
    }
    if sides:
        paired = _measure_listed_files(
            _pair_sides(dataset, sides, progress), recipe, progress, include_unsorted
        )
        measured = replace(paired, corks_by_files=measured.corks_by_files | paired.corks_by_files)
    return measured if is_for_scans(recipe) else _reject_outliers(measured)


def _pair_sides(dataset: Dataset, sides: set[PieceFiles], progress: Progress) -> Dataset:
    """Return `dataset` with each tray among `sides` as one piece, without its other shots."""
    listed = sorted(sides, key=lambda side: side.files)
    with MeasurementCache(dataset.directory) as cache:
        digests = [compute_piece_digest(side, cache.compute_digest) for side in listed]
        key = compute_cache_key("pairs", repr((digests, listed)))
        if not (encoded := cache.get(key)):
            stream = PhotoStream(
                lambda scene: scene.files.files, get_group=lambda f: Path(f).parent
            )
            stage = Message("Pairing the sides of the trays")
            cache.put(
                key,
                encoded := msgspec.msgpack.encode(
                    [list(map(os.fsencode, files)) for files in stream.run(listed, progress, stage)]
                ),
            )
    groups = (tuple(map(os.fsdecode, files)) for files in msgspec.msgpack.decode(encoded))
    by_first_file = {files[0]: files for files in groups}

    def pair_piece(piece: PieceFiles) -> list[PieceFiles]:
        files = by_first_file.get(piece.files[0]) if piece in sides else piece.files
        return [replace(piece, files=files)] if files else []

    pieces = (replace(item, piece=p) for item in dataset.pieces for p in pair_piece(item.piece))
    references = (paired for piece in dataset.references for paired in pair_piece(piece))
    return replace(dataset, pieces=tuple(pieces), references=tuple(references))


def _reject_outliers(measured: MeasuredDataset) -> MeasuredDataset:
    """Refuse the sorted pieces whose photos a model of this dataset would not trust."""
    outcomes = (cork.outcome for cork in measured.list_labeled_corks())
    measurements = [outcome for outcome in outcomes if isinstance(outcome, Measurement)]
    if not measurements:
        return measured
    conditions = [head for measurement in measurements for head in measurement.image_quality]
    camera = fit_training_camera(conditions, (), ())
    expected = ExpectedRanges(camera, IDENTITY_TRANSFORM)

    def check_cork(cork: MeasuredCork) -> MeasuredCork:
        if not isinstance(measurement := cork.outcome, Measurement):
            return cork
        files = cork.source_files.files
        if is_not_cork(measurement.image_quality, camera):
            return replace(
                cork,
                outcome=InputRejectedError(NOT_CORK, format_location(files[0], cork.tray_position)),
            )
        # The range of a matched head depends on its match, which has passed already.
        if not measurement.is_normalized:
            for file, head in zip((files[0], files[-1]), measurement.image_quality, strict=True):
                if abstain_reason := expected.find_abstain_reason(head, None):
                    return replace(
                        cork,
                        outcome=InputRejectedError(
                            abstain_reason, format_location(file, cork.tray_position)
                        ),
                    )
        return cork

    pieces = (labeled.piece for labeled in measured.dataset.pieces)
    checked = {piece: list(map(check_cork, measured.corks_by_files[piece])) for piece in pieces}
    return replace(measured, corks_by_files=measured.corks_by_files | checked)


def _measure_listed_files(
    dataset: Dataset, recipe: FeatureConfig, progress: Progress, unsorted: bool
) -> MeasuredDataset:
    requested_files = [
        *(item.piece for item in dataset.pieces),
        *(dataset.unsorted if unsorted else ()),
    ]
    with MeasurementCache(dataset.directory) as cache:
        plain_measurer = DatasetMeasurer(cache, recipe)
        if dataset.references:
            single_pieces = plain_measurer.measure(
                group_into_batches(dataset.references, matched=False)
            )
            stage = Message("Measuring the reference corks")
            corks_by_files = _group_by_files(
                progress.track(single_pieces, stage, len(dataset.references))
            )
            corks = [cork for item in corks_by_files.values() for cork in item]
        else:
            corks_by_files = _measure_files(dataset, requested_files, plain_measurer, progress)
            corks = find_recurring_corks(
                [(item.grade, corks_by_files[item.piece]) for item in dataset.pieces]
            )
        corks = [item for item in corks if isinstance(item.outcome, Measurement)]
        references = [] if is_for_scans(recipe) else load_references(corks, recipe, cache, dataset)
        if len(references) < MIN_REFERENCE_COUNT:
            corks, references = [], []
        if references or dataset.references:
            matched = _measure_files(
                dataset, requested_files, DatasetMeasurer(cache, recipe, references), progress
            )
            corks_by_files = matched | {
                piece: corks_by_files[piece] for piece in dataset.references
            }
    return MeasuredDataset(dataset, corks_by_files, references, corks)


def _measure_files(
    dataset: Dataset,
    requested_files: Sequence[PieceFiles],
    measurer: DatasetMeasurer,
    progress: Progress,
) -> CorksByFiles:
    # The reference corks of a tray that was cut up may lie in any of the dataset's folders.
    files = {piece.files for piece in requested_files}
    others = [item for item in (*dataset.unsorted, *dataset.references) if item.files not in files]
    batches = [
        batch
        for batch in group_into_batches(
            [*requested_files, *others], matched=bool(measurer.references)
        )
        if any(piece.files in files for piece in batch)
    ]
    pieces = [piece for batch in batches for piece in batch]
    counter = PieceCounter(dataset.directory, pieces)
    stage, results = Message("Measuring the pieces"), []
    progress.advance(stage, 0, len(pieces))
    for batch, corks_by_files in zip(batches, measurer.measure(batches), strict=True):
        results.append(corks_by_files)
        counter.add(len(batch), [cork.outcome is not None for cork in corks_by_files])
        progress.advance(stage, counter.done_count, len(pieces))
    return _group_by_files(results)


def _group_by_files(batches: Iterable[list[MeasuredCork]]) -> CorksByFiles:
    corks_by_files: CorksByFiles = {}
    for batch in batches:
        for cork in batch:
            corks_by_files.setdefault(cork.source_files, []).append(cork)
    return corks_by_files


TOO_FEW_REFERENCES = Message(
    "fewer than {fewest} reference corks can be used, so no camera can be matched; "
    "add photos of more, one cork of each grade",
    id="training.too_few_references",
    fewest=MIN_REFERENCE_COUNT,
)


def list_camera_warnings(measured: MeasuredDataset) -> list[Message]:
    unnormalized = _list_unnormalized(measured)
    conditions = [head for measurement in unnormalized for head in measurement.image_quality]
    warnings = [detect_mixed_cameras(conditions, _list_cameras(measured)) if unnormalized else None]
    if measured.dataset.references and not measured.references:
        warnings.append(TOO_FEW_REFERENCES)
    return list(filter(None, warnings))


def fit_dataset_camera(measured: MeasuredDataset) -> TrainingCamera:
    """A matched head's conditions are already as the teaching camera would have seen them."""
    measurements = _list_training_measurements(measured)
    conditions = [head for measurement in measurements for head in measurement.image_quality]
    camera = fit_training_camera(conditions, _list_cameras(measured), measured.references)
    tone_cues = [measurement.tone_cues for measurement in measurements]
    camera.extensions |= fit_batch_extension(tone_cues, _list_formats(measured))
    return camera


def _list_formats(measured: MeasuredDataset) -> list[PhotoFormat]:
    return [
        photo_format
        for measurement in _list_unnormalized(measured)
        for photo_format in measurement.photo_formats
    ]


def _list_cameras(measured: MeasuredDataset) -> list[str]:
    return list_distinct_cameras(camera for camera, _ in _list_formats(measured) if camera)


def _list_unnormalized(measured: MeasuredDataset) -> list[Measurement]:
    """A tray that its reference corks have matched may come from any camera."""
    return [
        measurement
        for measurement in _list_training_measurements(measured)
        if not measurement.is_normalized
    ]


def _list_training_measurements(measured: MeasuredDataset) -> list[Measurement]:
    outcomes = (
        cork.outcome for cork in (*measured.reference_corks, *measured.list_labeled_corks())
    )
    return [measurement for measurement in outcomes if isinstance(measurement, Measurement)]
