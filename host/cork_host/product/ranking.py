"""A product's pieces ranked by score, and the effect of a moved threshold on recent lots."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from cork_host.dataset import layout
from cork_host.dataset.feature_cache import MeasurementCache
from cork_host.dataset.feature_table import detect_wrong_grade_order
from cork_host.dataset.loader import measure_dataset
from cork_host.dataset.measurements import (
    DatasetMeasurer,
    MeasuredCork,
    Measurement,
    get_source_tray_name,
)
from cork_host.dataset.references import match_corks
from cork_host.dataset.samples import to_prediction_table
from cork_host.dataset.scenes import create_feature_config
from cork_host.lots.repository import list_recent_lots
from cork_host.product.directory import WorkspaceProduct
from cork_host.product.editing import DatasetContents, DatasetPiece, concurrent_change_error
from cork_host.product.labeling import Scores, ThresholdMove, rank_pieces, sample_evenly
from cork_host.product.references import list_reference_numbers
from cork_host.product.saved_model import apply_current_names, is_model_current, read_saved_model
from cork_host.training.metrics import Metrics, assess_model
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_shared.camera_normalization.training_camera import get_source_name, is_spare
from cork_shared.camera_normalization.transform import (
    MIN_REFERENCE_COUNT,
    RECOMMENDED_REFERENCE_COUNT,
)
from cork_shared.core.classifiers import OrdinalClassifier
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import MAX_REFERENCES, Model
from cork_shared.feature_registry import FEATURE_SETS

HeadFeatures = list[dict[str, int]]
Scorer = Callable[[HeadFeatures], int]
MeasurementsById = Mapping[str, Measurement]
# The corks that were cropped from each tray, by tray name.
MeasurementsByTray = Mapping[str, MeasurementsById]


def create_scorer(feature_config: FeatureConfig, model: Model | None) -> Scorer:
    """Return the score function of `model` if it is ordinal and has learned the grades.

    Otherwise return the feature set's fixed score, which needs no model.
    """
    if model and vars(model.feature_config) == vars(feature_config):
        inputs, classifier = model.predictor.inputs, model.predictor.classifier
        level = assess_model(Metrics.from_confusion(model.confusion)).level
        if level in ("good", "weak") and isinstance(classifier, OrdinalClassifier):
            return lambda heads: sum(classifier.compute_contributions(inputs.vectorize(heads)))
    return FEATURE_SETS[feature_config.feature_set].compute_ranking_score


def find_repeated_corks(trays: MeasurementsByTray) -> list[str]:
    """Return the first tray's corks that recur in the second, if they could be the references."""
    if len(trays) < 2:
        return []
    first, second, *_ = (trays[name] for name in sorted(trays))
    ids = sorted(set(_match_cork_ids(second, first).values()))
    return ids if MIN_REFERENCE_COUNT <= len(ids) <= MAX_REFERENCES else []


def map_to_tray(tray: str, ids: Sequence[str], trays: MeasurementsByTray) -> list[str]:
    """Return `ids`, each replaced by the id of the same cork in `tray` if it is there.

    The reference corks define the training camera, so all should come from the same photos.
    """
    other_trays = (corks for name, corks in trays.items() if name != tray)
    other_corks = {
        cork_id: corks[cork_id] for corks in other_trays for cork_id in ids if cork_id in corks
    }
    id_mapping = _match_cork_ids(other_corks, trays.get(tray, {}))
    return [id_mapping.get(cork_id, cork_id) for cork_id in ids]


def _match_cork_ids(sources: MeasurementsById, targets: MeasurementsById) -> dict[str, str]:
    if not (sources and targets):
        return {}
    source_ids, target_ids = list(sources), list(targets)
    index_mapping = match_corks(list(sources.values()), list(targets.values()))
    return {source_ids[source]: target_ids[target] for source, target in index_mapping.items()}


@dataclass(frozen=True)
class LotProportions:
    """The fraction of a lot in each grade, before and after a threshold move."""

    name: str
    before: dict[str, float]
    after: dict[str, float]


@dataclass(frozen=True)
class ScoredLot:
    name: str
    # The index among the current grades, and the score, of each graded piece.
    pieces: list[tuple[int, int]]

    def compute_proportions(self, move: ThresholdMove, grades: Sequence[str]) -> LotProportions:
        def to_fractions(counts: Counter[int]) -> dict[str, float]:
            return {name: counts[index] / len(self.pieces) for index, name in enumerate(grades)}

        before = Counter(grade for grade, _ in self.pieces)
        after = Counter(move.get_new_grade(*piece) for piece in self.pieces)
        return LotProportions(self.name, to_fractions(before), to_fractions(after))


def score_recent_lots(
    product: WorkspaceProduct, contents: DatasetContents, scores: Scores, score: Scorer
) -> list[ScoredLot]:
    """Score the recent lots, except those whose grades or features do not map to the current."""
    max_scores: dict[str, int] = {}
    for index, grade in enumerate(contents.grades):
        movable_pieces = [
            piece
            for piece in rank_pieces(contents, scores, index)
            if piece.name not in contents.manually_labeled_names
        ]
        if movable_pieces:
            max_scores[grade] = scores[movable_pieces[-1].id]

    def locate_piece(grade_id: str, score: int) -> tuple[int, int]:
        """Return the grade index and `score`. Thresholds decide within a since split grade."""
        names = [grade.name for grade in contents.definition.find_overlapping_grades(grade_id)]
        name = next(
            (name for name in names if name in max_scores and score <= max_scores[name]), names[-1]
        )
        return contents.grades.index(name), score

    lots = []
    for lot in list_recent_lots(product.root, product.id):
        pieces = zip(lot.grade_ids, lot.heads, strict=True)
        with suppress(LookupError, ValueError):
            if graded := [
                locate_piece(grade_id, score(heads)) for grade_id, heads in pieces if grade_id
            ]:
                lots.append(ScoredLot(lot.name, graded))
    return lots


@dataclass(frozen=True)
class RankedCork:
    """A piece, a reference cork, or one cork in the photos of a whole tray."""

    id: str
    measured: MeasuredCork
    # The dataset's piece that shows it, or None for a file in the reference directory.
    piece: DatasetPiece | None

    @property
    def measurement(self) -> Measurement | None:
        return self.measured.outcome if isinstance(self.measured.outcome, Measurement) else None


class Ranking:
    """A snapshot of a product's corks, measured and ordered by score."""

    def __init__(self, product: WorkspaceProduct, progress: Progress = NO_PROGRESS) -> None:
        self.product, self.contents = product, DatasetContents(product)
        dataset = self.contents.dataset
        self.feature_config = create_feature_config(
            dataset.source, None, dataset.read_diameter_um()
        )
        saved = read_saved_model(product)
        self.saved_model = saved and apply_current_names(saved, self.contents)
        self._measured = measure_dataset(
            dataset, self.feature_config, progress, include_unsorted=True
        )
        self._features = [
            feature.name for feature in FEATURE_SETS[self.feature_config.feature_set].features
        ]
        self._score = create_scorer(
            self.feature_config, self.saved_model.model if self.saved_model else None
        )
        self.corks = {cork.id: cork for cork in self._iter_corks()}
        # Only corks that can be samples have a score.
        self.scores = {
            cork.id: self._score(self.get_head_features(measurement))
            for cork in self.corks.values()
            if cork.piece and (measurement := cork.measurement)
        }
        self.ranked_ids = sorted(self.scores, key=self.scores.__getitem__)

    def require_measured_cork(self, cork_id: str) -> tuple[RankedCork, Measurement]:
        cork = self.corks.get(cork_id)
        if not (cork and cork.measurement):
            raise concurrent_change_error()
        return cork, cork.measurement

    def get_head_features(self, measurement: Measurement) -> HeadFeatures:
        return [dict(zip(self._features, row, strict=True)) for row in measurement.values.tolist()]

    def list_warnings(self) -> list[Message | InputRejectedError]:
        dataset = self.contents.dataset
        warnings: list[Message | InputRejectedError] = [*dataset.unlabeled_file_errors]
        if dataset.references and not self._measured.references:
            warnings.append(
                Message(
                    "mark at least {count} reference corks, and best one of each grade",
                    count=MIN_REFERENCE_COUNT,
                )
            )
        if self._measured.references and self._count_unusable_spares():
            warnings.append(
                Message(
                    "some spare reference corks cannot be matched any more; "
                    "mark again the reference corks that stood in their tray"
                )
            )
        return warnings

    def _count_unusable_spares(self) -> int:
        names = {*map(get_source_name, self._measured.references)}
        numbers = list_reference_numbers(self.contents)
        spare_ids = (files.id for files in self.contents.dataset.spares)
        return sum(spare_id in numbers and spare_id not in names for spare_id in spare_ids)

    @cached_property
    def observed_grade_order(self) -> Sequence[str] | None:
        """The grades from best to worst by appearance, if their listed order seems wrong."""
        dataset, samples = self.contents.dataset, self._measured.list_samples()
        nonempty_grades = {sample.sorted_piece.grade for sample in samples}
        if not len(samples) > len(nonempty_grades) == len(dataset.grades):
            return None
        return detect_wrong_grade_order(
            to_prediction_table(samples, dataset.grades, self.feature_config)
        )

    @cached_property
    def model_state(self) -> Literal["none", "outdated", "current"]:
        if self.saved_model is None:
            return "none"
        return "current" if is_model_current(self.saved_model, self.contents) else "outdated"

    def list_typical_piece_ids(self) -> list[str]:
        """Return the id of the piece with the median score in each non-empty grade."""
        ids_by_grade: dict[int, list[str]] = {}
        for cork_id in self.ranked_ids:
            if (piece := self.corks[cork_id].piece) and piece.grade is not None:
                ids_by_grade.setdefault(piece.grade, []).append(cork_id)
        return [ids[len(ids) // 2] for _, ids in sorted(ids_by_grade.items())]

    @cached_property
    def likely_references(self) -> list[str]:
        """The corks that stand in several trays, until reference corks are marked."""
        return [] if self.contents.reference_ids else find_repeated_corks(self._group_by_tray())

    def list_reference_candidates(self) -> list[str]:
        """Return evenly ranked corks of the first tray, until reference corks are marked."""
        trays = {} if self.contents.reference_ids else self._group_by_tray()
        first_tray = trays[min(trays)] if trays else {}
        return sample_evenly(
            [cork_id for cork_id in self.ranked_ids if cork_id in first_tray],
            RECOMMENDED_REFERENCE_COUNT,
        )

    def map_to_reference_tray(self, ids: Sequence[str]) -> list[str]:
        """Return `ids`, each replaced by the same cork's id in the reference corks' tray."""
        trays = (
            get_source_tray_name(cork_id)
            for cork_id in (*sorted(self.contents.reference_ids), *ids)
        )
        tray = next(filter(None, trays), None)
        return map_to_tray(tray, ids, self._group_by_tray()) if tray else list(ids)

    def get_matched_tray_scores(self) -> dict[str, int]:
        """Return the scores of the corks cropped from trays that references have normalized."""
        trays = self._group_by_tray()
        if len(trays) < 2 or not self._measured.references:
            return {}
        return {cork_id: self.scores[cork_id] for corks in trays.values() for cork_id in corks}

    def _group_by_tray(self) -> MeasurementsByTray:
        trays: dict[str, dict[str, Measurement]] = {}
        for cork in self.corks.values():
            if (
                cork.piece
                and (measurement := cork.measurement)
                and (tray := get_source_tray_name(cork.piece.name))
            ):
                trays.setdefault(tray, {})[cork.id] = measurement
        return trays

    @cached_property
    def recent_lots(self) -> list[ScoredLot]:
        return score_recent_lots(self.product, self.contents, self.scores, self._score)

    def _iter_corks(self) -> Iterator[RankedCork]:
        """Yield every cork. A reference cork in a tray appears only among the references."""
        corks_by_files, dataset = self._measured.corks_by_files, self._measured.dataset
        # The two photos of a tray may have been listed apart, and paired while measuring.
        piece_files = (*(sample.piece for sample in dataset.pieces), *dataset.unsorted)
        by_first_file = {files.files[0]: corks_by_files[files] for files in piece_files}
        for piece in self.contents.pieces.values():
            for cork in by_first_file.get(piece.files.files[0], []):
                if cork.outcome is not None:
                    yield RankedCork(format_cork_id(piece, cork.tray_position), cork, piece)
        for files in dataset.references:
            for cork in corks_by_files[files]:
                yield RankedCork(f"{layout.REFERENCE_DIRECTORY}/{cork.piece.id}", cork, None)
        names = {get_source_name(item) for item in self._measured.references if is_spare(item)}
        batches = [(files,) for files in dataset.spares if files.name in names]
        measurer = DatasetMeasurer(MeasurementCache(dataset.directory), self.feature_config)
        for (cork,) in measurer.measure(batches):
            yield RankedCork(f"{layout.SPARES_DIRECTORY}/{cork.piece.id}", cork, None)


def format_cork_id(piece: DatasetPiece, tray_position: str | None) -> str:
    return f"{piece.id}/{tray_position}" if tray_position else piece.id
