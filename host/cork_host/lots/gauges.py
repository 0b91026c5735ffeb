"""What each kind of acceptance criterion counts in a lot, and the error of that count."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import hypot, sqrt
from typing import Any, Protocol, get_args

import numpy as np

from cork_host.lots.counts import LotPieces, LotSummary, is_like_tested_pieces
from cork_host.lots.criteria import get_covered_range
from cork_host.lots.estimate import DRAW_COUNT, Batch, Integers, PosteriorSamples, ShareEstimate
from cork_shared.events.schema import AcceptanceCriterion, Basis, ModelRecord, Origin, Setup
from cork_shared.events.state import CountKey, PieceState
from cork_shared.products import Grade, has_overlap, is_subset, merge_grade_ids

# The fraction of pieces that are assumed to get a neighboring grade in a second photo.
REPEAT_CHANGE_FRACTION = 0.1


@dataclass(frozen=True)
class Inspection:
    """The checked pieces of a lot, and all else that its verdict depends on."""

    summary: LotSummary
    lot_size: int | None = None
    # None covers both origins. It matters only for the basis "sorter".
    origin: Origin | None = None
    basis: Basis = "sorter"
    # Without them there are no earlier looks, and only grades can be counted.
    pieces: LotPieces | None = None
    agreed_sample: "Inspection | None" = None
    # The fraction of grades that the camera's match with the training camera may change.
    camera_change_fraction: float = 0

    @cached_property
    def setups(self) -> dict[str, Setup]:
        by_setup = self.summary.counts_by_setup.items()
        return {key.setup: setup for setup, key_counts in by_setup for key in key_counts}

    @cached_property
    def agreed_model_ids(self) -> dict[str, str]:
        """By product id, the model that graded the most pieces."""
        counts: Counter[tuple[str, str]] = Counter()
        for setup, key_counts in self.summary.counts_by_setup.items():
            if setup.model:
                product_id = self.summary.definitions[setup].id
                counts[product_id, setup.model.model_id] += key_counts.total()
        return dict(key for key, _ in reversed(counts.most_common()))

    def has_agreed_model(self, setup: Setup) -> bool:
        agreed_id = self.agreed_model_ids.get(self.summary.definitions[setup].id)
        return setup.model is not None and setup.model.model_id == agreed_id

    def group_by_model(self, key_counts: Counter[CountKey]) -> list["_ModelGroup"]:
        """Return the groups of `key_counts`. They are cached, as all criteria share the draws."""
        if (cache_key := frozenset(key_counts.items())) not in self._groups:
            pools: dict[object, tuple[Setup, Counter[CountKey]]] = {}
            for key, count in key_counts.items():
                setup = self.setups[key.setup]
                pool_key = setup.model, self.summary.definitions[setup].grades
                pools.setdefault(pool_key, (setup, Counter()))[1][key] = count
            self._groups[cache_key] = [_ModelGroup(*pool) for pool in pools.values()]
        return self._groups[cache_key]

    @cached_property
    def _groups(self) -> dict[object, list["_ModelGroup"]]:
        return {}


class Gauge(Protocol):
    """Counts pieces by a key of its own, and estimates a share from any such counts."""

    basis: Basis

    def count_keys(self, pieces: Iterable[PieceState] | None = None) -> Counter[Any]:
        """Return the counts of `pieces`, or else of all the checked pieces."""

    def classify(self, key: Any) -> bool | None:
        """Return whether such a piece is counted in the share, or None if that is unknown."""

    def has_reading(self, key: Any) -> bool:
        """Return whether such a piece was read, even as a merged grade that `classify` cannot."""

    def estimate(self, counts: Counter[Any], sampled_fraction: float) -> ShareEstimate:
        """Return the share among the counted pieces, which are `sampled_fraction` of the lot."""


def create_gauge(criterion: AcceptanceCriterion, inspection: Inspection) -> Gauge:
    if criterion.kind == "grade":
        gauge_type = _ModelGauge if inspection.basis == "model" else _SorterGauge
        return gauge_type(criterion, inspection)
    return _AttributeGauge(create_classifier(criterion, inspection), inspection)


def create_classifier(
    criterion: AcceptanceCriterion, inspection: Inspection
) -> Callable[[PieceState], bool | None]:
    """Return the test for a face, defect or size `criterion`. It gives None if not measured."""
    coverage = _ModelGauge(criterion, inspection) if criterion.has_grade else None

    def classify(piece: PieceState) -> bool | None:
        if coverage:
            grade = piece.better_face if criterion.kind == "better_face" else piece.poorer_face
            key = piece.count_key._replace(grade=grade, correction=None)
            return coverage.classify(key) if coverage.is_read(key) else None
        if criterion.kind == "defect":
            return _has_defect(piece, criterion.defect)
        size_um = piece.diameter_um if criterion.kind == "diameter" else piece.ovality_um
        if size_um is None:
            return None
        is_over = criterion.max_um is not None and size_um > criterion.max_um
        return is_over or size_um < (criterion.min_um or 0)

    return classify


def _has_defect(piece: PieceState, defect: str) -> bool | None:
    if defect.startswith("body"):
        return (piece.rejection or "").startswith(defect)
    if piece.rejection and (defect == "any" or piece.rejection == f"body_{defect}"):
        return True
    if piece.defects is None:
        return None
    return bool(piece.defects) if defect == "any" else defect in piece.defects.split()


class _AttributeGauge:
    """Faces, defects and sizes count as they were measured, whatever the basis of the grades."""

    basis: Basis = "model"

    def __init__(self, test: Callable[[PieceState], bool | None], inspection: Inspection) -> None:
        self._test, self._inspection = test, inspection

    def count_keys(self, pieces: Iterable[PieceState] | None = None) -> Counter[bool | None]:
        if pieces is None and (lot_pieces := self._inspection.pieces):
            pieces = lot_pieces.counted
        return Counter(map(self._test, pieces or ()))

    def classify(self, key: bool | None) -> bool | None:
        return key

    def has_reading(self, key: bool | None) -> bool:
        return key is not None

    def estimate(self, counts: Counter[bool | None], sampled_fraction: float) -> ShareEstimate:
        return ShareEstimate.from_counts(counts[True], counts[None], counts.total())


class _GradeGauge:
    def __init__(self, criterion: AcceptanceCriterion, inspection: Inspection) -> None:
        self._inspection, summary = inspection, inspection.summary
        self._covers_rejected = criterion.reach in ("below", "or worse")
        self._coverages = {
            setup: _find_covered_indices(summary, setup, criterion)
            for setup in summary.counts_by_setup
        }
        # Hashing a setup for each piece would be slow.
        self._covered_names = {
            setup_id: [setup.grades[r.start : r.stop] for r in self._coverages[setup] or ()]
            for setup_id, setup in inspection.setups.items()
        }

    def count_keys(self, pieces: Iterable[PieceState] | None = None) -> Counter[CountKey]:
        if pieces is None:
            return self._inspection.summary.counts.by_key
        return Counter(piece.count_key for piece in pieces)

    def get_grade(self, key: CountKey) -> str | None:
        return key.correction or key.grade

    def classify(self, key: CountKey) -> bool | None:
        if key.rejection:
            return self._covers_rejected
        if not ((grade := self.get_grade(key)) and (names := self._covered_names[key.setup])):
            return None
        surely, possibly = names
        return (grade in surely) if (grade in surely) == (grade in possibly) else None

    def has_reading(self, key: CountKey) -> bool:
        return bool(key.rejection or (self.get_grade(key) and self._covered_names[key.setup]))


class _ModelGauge(_GradeGauge):
    """The agreed model's grades. A person's grade counts only where the model gave none."""

    basis: Basis = "model"

    def get_grade(self, key: CountKey) -> str | None:
        return key.grade if key.status == "graded" else key.correction or key.grade

    def is_read(self, key: CountKey) -> bool:
        """Return whether the grade of such a piece can be relied on."""
        is_settled = key.status != "graded" and key.correction is not None
        is_graded = is_like_tested_pieces(key) and key.setup in self._agreed_setup_ids
        return bool(key.rejection) or is_settled or is_graded

    @cached_property
    def _agreed_setup_ids(self) -> set[str]:
        setups = self._inspection.setups.items()
        return {id_ for id_, setup in setups if self._inspection.has_agreed_model(setup)}

    def estimate(self, counts: Counter[CountKey], sampled_fraction: float) -> ShareEstimate:
        outcomes: Counter[bool | None] = Counter()
        # The pieces inside and outside the share, once for each neighboring grade across its edge.
        adjacent: Counter[bool | None] = Counter()
        for key, count in counts.items():
            outcome = self.classify(key) if self.is_read(key) else None
            outcomes[outcome] += count
            grades = self._inspection.setups[key.setup].grades
            if outcome is not None and key.grade in grades:
                index = grades.index(key.grade)
                neighbors = grades[max(0, index - 1) : index + 2]
                changed = (self.classify(key._replace(grade=g)) != outcome for g in neighbors)
                adjacent[outcome] += count * sum(changed)
        total = counts.total()
        share = ShareEstimate.from_counts(outcomes[True], outcomes[None], total)
        # The sampling bound includes this variance, except for the fraction that was sampled.
        noise = 1.96 * sqrt(sampled_fraction * adjacent.total() * REPEAT_CHANGE_FRACTION / 2)
        below, above = (
            hypot(noise, self._inspection.camera_change_fraction * adjacent[side]) / total
            for side in (True, False)
        )
        return share.add_error(share.minimum - below, share.maximum + above)


class _SorterGauge(_GradeGauge):
    """The grades that a person would give, inferred through each model's confusion matrix."""

    basis: Basis = "sorter"

    def estimate(self, counts: Counter[CountKey], sampled_fraction: float) -> ShareEstimate:
        origins = [origin] if (origin := self._inspection.origin) else get_args(Origin)
        estimates = [self._estimate_for_origin(counts, origin) for origin in origins]
        lower, upper = min(estimates), max(estimates, key=lambda estimate: estimate.high)
        return ShareEstimate(lower.low, lower.minimum, upper.maximum, upper.high)

    def _estimate_for_origin(self, counts: Counter[CountKey], origin: Origin) -> ShareEstimate:
        rejected_count = sum(count for key, count in counts.items() if key.rejection)
        min_counts = np.full(DRAW_COUNT, rejected_count * self._covers_rejected)
        # Until a group accounts for a piece, it may be of any grade.
        max_counts = min_counts + counts.total() - rejected_count
        for group in self._inspection.group_by_model(counts):
            if coverage := self._coverages[group.setup]:
                bounds = {r: group.compute_count_bounds(r, origin) for r in set(coverage)}
                min_counts += bounds[coverage[0]][0]
                max_counts += bounds[coverage[1]][1] - group.known_count
        return ShareEstimate.from_draws(min_counts, max_counts, counts.total())


def has_measured_error(model: ModelRecord) -> bool:
    """Return False if `model` was trained only on pseudo-labels, which give no confusion matrix."""
    return any(map(any, model.confusion))


class _ModelGroup:
    """The pieces of one model and one list of grades, from any number of rigs."""

    def __init__(self, setup: Setup, key_counts: Counter[CountKey]):
        model, grades = setup.model, setup.grades
        self.setup, self.grades = setup, grades
        is_usable = model and has_measured_error(model) and set(model.grades) <= set(grades)
        trained_grades = model.grades if model and is_usable else ()
        predicted_counts = Counter(
            {
                k: n
                for k, n in key_counts.items()
                if k.grade in trained_grades and is_like_tested_pieces(k) and not k.rejection
            }
        )
        self._batch = (
            _build_batch(model, grades, predicted_counts) if model and predicted_counts else None
        )
        self._manual_counts = Counter(
            {
                k: n
                for k, n in key_counts.items()
                if k not in predicted_counts and k.correction in grades and not k.rejection
            }
        )
        # The remaining pieces may be of any grade.
        self.known_count = predicted_counts.total() + self._manual_counts.total()
        self._samples_by_origin: dict[Origin, PosteriorSamples] = {}

    def compute_count_bounds(self, covered: range, origin: Origin) -> tuple[Integers, Integers]:
        manual_count = np.full(DRAW_COUNT, self._count_in_range(self._manual_counts, covered))
        if self._batch is None:
            return manual_count, manual_count
        if origin not in self._samples_by_origin:
            self._samples_by_origin[origin] = PosteriorSamples(self._batch, origin)
        min_counts, max_counts = self._samples_by_origin[origin].compute_count_bounds(covered)
        return min_counts + manual_count, max_counts + manual_count

    def _count_in_range(self, key_counts: Counter[CountKey], covered: range) -> int:
        names = self.grades[covered.start : covered.stop]
        return sum(count for key, count in key_counts.items() if key.final_grade in names)


def _build_batch(
    model: ModelRecord, grades: tuple[str, ...], key_counts: Counter[CountKey]
) -> Batch:
    size = len(model.grades)
    confident, borderline = np.zeros((2, size), np.int64)
    corrected = np.zeros((len(grades), size), np.int64)
    caps = np.zeros((len(grades), len(grades), size), np.int64)
    observed_caps = {0} | {
        grades.index(key.grade_cap) for key in key_counts if key.grade_cap in grades
    }
    for key, count in key_counts.items():
        column = model.grades.index(key.grade)
        if key.correction in grades:
            corrected[grades.index(key.correction), column] += count
            continue
        (confident if key.status == "graded" else borderline)[column] += count
        if key.grade_cap in grades:
            best = worst = grades.index(key.grade_cap)
        else:
            # A log of format 1 shows a rule only on the pieces that it overruled.
            best, worst = 0, max(cap for cap in observed_caps if cap <= grades.index(key.grade))
        caps[best, worst, column] += count
    grade_indices = tuple(map(grades.index, model.grades))
    return Batch(np.array(model.confusion), grade_indices, confident, borderline, corrected, caps)


def _find_covered_indices(
    summary: LotSummary, setup: Setup, criterion: AcceptanceCriterion
) -> tuple[range, range] | None:
    """Return the grade indices of `setup` that `criterion` surely covers, and those that it may.

    They differ where `setup` merges the criterion's grade with another. None if it lacks the grade.
    """
    product, grade_id = (
        summary.definitions[setup],
        summary.find_criterion_grade_id(setup, criterion),
    )
    if not (grade_id and (named := _find_overlapping_range(product.grades, grade_id))):
        return None
    # A setup that tells the grade from its neighbors fixes which corks the criterion covers.
    for definition in (product, *(p for p in summary.definitions.values() if p.id == product.id)):
        indices = _find_overlapping_range(definition.grades, grade_id)
        if indices and all(is_subset(definition.grades[index].id, grade_id) for index in indices):
            covered = get_covered_range(criterion.reach, indices, len(definition.grades))
            if definition is product:
                return covered, covered
            if covered:
                covered_id = merge_grade_ids(definition.grades[index].id for index in covered)
                outer = _find_overlapping_range(product.grades, covered_id)
                inner = [
                    index for index in outer if is_subset(product.grades[index].id, covered_id)
                ]
                return range(inner[0], inner[-1] + 1) if inner else range(0), outer
    covered = get_covered_range(criterion.reach, named, len(product.grades))
    inner = [index for index in covered if index not in named]
    outer_indices = sorted({*covered, *named})
    return (
        range(inner[0], inner[-1] + 1) if inner else range(0),
        range(outer_indices[0], outer_indices[-1] + 1),
    )


def _find_overlapping_range(grades: Sequence[Grade], grade_id: str) -> range:
    indices = [index for index, grade in enumerate(grades) if has_overlap(grade.id, grade_id)]
    return range(indices[0], indices[-1] + 1) if indices else range(0)
