"""The 2D paper's studies: texture measures, thresholds, the gray level and the classifiers."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cork_host.dataset.feature_table import FeatureTable, Integers
from cork_host.dataset.layout import LabeledPiece
from cork_host.dataset.samples import Sample
from cork_host.dataset.scenes import compute_piece_signature, measure_files
from cork_host.studies import trials
from cork_host.studies.features import (
    FORMS,
    GLOBAL_METHODS,
    LOCAL_METHODS,
    MEASURES,
    compute_global_thresholds,
    compute_texture_measures,
)
from cork_host.studies.trials import (
    CHOSEN,
    SINGLE_FEATURE_METHOD,
    Curve,
    Study,
    StudySection,
    Trial,
    score_feature,
    with_single_feature,
)
from cork_host.training.cross_validation import FOLD_COUNT, assign_stratified_folds, cross_validate
from cork_host.training.fit import TrainingConfig, fit_predictor
from cork_host.training.metrics import Metrics
from cork_shared.core.classifiers import PUBLISHED_NEIGHBOR_COUNT
from cork_shared.core.inputs import PUBLISHED_DEFECT_THRESHOLD, FeatureConfig
from cork_shared.feature_registry import PUBLISHED
from cork_shared.types import Frame, Head
from cork_shared.vision.features.published import GRAY_LEVEL_COUNT, crop_face
from cork_shared.vision.jit.frames import to_pixel_array

# In gray levels. Neighboring levels differ mostly by chance, so the error is smoothed.
ERROR_SMOOTHING_SIGMA = 4


def compute_error_by_level(areas: Integers, labels: Integers) -> NDArray[np.float64]:
    """Return the smoothed training error at each level; `areas` is (pieces, heads, levels)."""
    area = areas.mean(axis=1)
    min_distance = np.full(area.shape, np.inf)
    is_correct = np.zeros(area.shape, bool)
    for grade in np.unique(labels):
        distance = np.abs(area - area[labels == grade].mean(axis=0))
        is_correct = np.where(distance < min_distance, (labels == grade)[:, None], is_correct)
        min_distance = np.minimum(min_distance, distance)
    return np.asarray(ndimage.gaussian_filter1d(1 - is_correct.mean(axis=0), ERROR_SMOOTHING_SIGMA))


def find_best_level(areas: Integers, labels: Integers) -> int:
    """Return the level, from 1 to 255, with the lowest error. Defects are darker than it."""
    return 1 + int(compute_error_by_level(areas, labels)[1:].argmin())


def score_best_level(examples: FeatureTable, areas: Integers) -> Metrics:
    """Return the score of the best level, by nested cross-validation.

    One of 256 levels always fits the given pieces by chance, so each fold selects its level without
    the pieces that it then grades.
    """
    config, folds = (
        TrainingConfig(SINGLE_FEATURE_METHOD),
        assign_stratified_folds(examples, 0, FOLD_COUNT),
    )
    predicted = np.zeros(len(examples), np.int64)
    for fold in np.unique(folds):
        train_mask = folds != fold
        level_examples = with_single_feature(
            examples, areas[..., find_best_level(areas[train_mask], examples.labels[train_mask])]
        )
        training_set = level_examples.select(train_mask)
        predictor = fit_predictor(config, training_set)
        predicted[~train_mask] = level_examples.select(~train_mask).predict(predictor)[0]
    return Metrics.from_labels(
        examples.labels[examples.is_scored], predicted[examples.is_scored], len(examples.grades)
    )


PAPER_RESULTS_BY_METHOD = {
    "neural": trials.NEURAL,
    "kmeans": trials.K_MEANS,
    "knn": trials.NEAREST_NEIGHBORS,
    "simple": None,
    "prefilter": None,
    "scaled": None,
    "modified-scaled": trials.MODIFIED_SCALED,
}
NEIGHBOR_COUNTS = (10, PUBLISHED_NEIGHBOR_COUNT, 49)


def compare_classifiers(examples: FeatureTable) -> list[StudySection]:
    """Return the sections that use the published features, which `examples` must hold."""

    def score_method(method: str, neighbor_count: int = PUBLISHED_NEIGHBOR_COUNT) -> Metrics:
        return cross_validate(
            examples, TrainingConfig(method, "mean", neighbor_count)
        ).compute_metrics()

    chosen_k = trials.PaperResult(trials.NEAREST_NEIGHBORS.error, "chosen")
    return [
        StudySection(
            "defect",
            "Holes against the biggest defect",
            "2D paper, section 3",
            "The paper tried two further features, and kept the size of the biggest defect.",
            [
                Trial(name, score_feature(examples, examples.get_column(name)), reported=reported)
                for name, reported in (("hole_area", None), ("largest_defect", trials.CHOSEN))
            ],
        ),
        StudySection(
            "classifier",
            "The classifiers",
            "2D paper, sections 4 and 5, and figure 4",
            "Each one grades on the paper's four features together. The last four are the nearest "
            "prototype under four distances. The paper's network learned only two of its grades.",
            [
                Trial(name, score_method(name), reported=paper_result)
                for name, paper_result in PAPER_RESULTS_BY_METHOD.items()
            ],
        ),
        StudySection(
            "neighbours",
            "The number of neighbours",
            "2D paper, section 5.3",
            "The k pieces that are most like a piece vote on its grade. The paper had 50 pieces "
            "in each grade; with fewer, a large k lets other grades outvote the right one.",
            [
                Trial(
                    f"k = {neighbor_count}",
                    score_method("knn", neighbor_count),
                    details={"k": neighbor_count},
                    reported=chosen_k if neighbor_count == PUBLISHED_NEIGHBOR_COUNT else None,
                )
                for neighbor_count in NEIGHBOR_COUNTS
            ],
        ),
    ]


# The classifiers take integers. Energy is tiny and cluster prominence huge; this holds both.
FIXED_POINT_SCALE = 1 << 24
TEXTURES = tuple(product(MEASURES, FORMS))
CHOSEN_TEXTURES = {("contrast", FORMS[1]), ("entropy", FORMS[1])}
THRESHOLDS = (*GLOBAL_METHODS, *(f"{name} (local)" for name in LOCAL_METHODS))


def _measure_piece(sorted_piece: LabeledPiece, recipe: FeatureConfig) -> Sample:
    measured = measure_files(sorted_piece.piece, recipe)
    values = np.array(
        list(map(_measure_head, (view.frame for view in measured.rois), measured.heads))
    )
    published = [
        [head.values[feature.name] for feature in PUBLISHED.features] for head in measured.heads
    ]
    all_values = np.hstack([published, np.rint(values * FIXED_POINT_SCALE)]).astype(np.int64)
    return Sample(sorted_piece, all_values, compute_piece_signature(measured))


def _measure_head(frame: Frame, head: Head) -> list[float]:
    """Return the textures, the defect area by each method, and the area below each level."""
    gray, spans = crop_face(to_pixel_array(frame), head.circle)
    columns = np.arange(gray.shape[1])
    face = (columns >= spans[:, :1]) & (columns < spans[:, 1:])
    counts = np.bincount(gray[face], minlength=GRAY_LEVEL_COUNT)
    cumulative_fraction = np.concatenate([[0], np.cumsum(counts)]) / counts.sum()
    texture = compute_texture_measures(gray, face)
    return [
        *(texture[key] for key in TEXTURES),
        *(cumulative_fraction[level + 1] for level in compute_global_thresholds(counts).values()),
        *(method(gray, face).sum() / counts.sum() for method in LOCAL_METHODS.values()),
        *cumulative_fraction[:GRAY_LEVEL_COUNT],
    ]


def _analyze_photos(examples: FeatureTable) -> list[StudySection]:
    published, texture, defects, areas = np.split(
        examples.values,
        np.cumsum([len(PUBLISHED.features), len(TEXTURES), len(THRESHOLDS)]),
        axis=2,
    )
    return [
        StudySection(
            "texture",
            "Texture measures",
            "2D paper, section 3",
            "Each is taken from the co-occurrence of grey levels in neighbouring pixels: along the "
            "photo's rows only, or in all directions. The paper chose rotation-robust contrast "
            "and entropy.",
            [
                Trial(
                    name,
                    score_feature(examples, texture[..., index]),
                    form,
                    reported=CHOSEN if (name, form) in CHOSEN_TEXTURES else None,
                )
                for index, (name, form) in enumerate(TEXTURES)
            ],
        ),
        StudySection(
            "threshold",
            "Thresholds for the defect area",
            "2D paper, section 3",
            "Each method parts defects from sound cork, and the defects' share of the face gives "
            f"the grade. The paper chose the static level {PUBLISHED_DEFECT_THRESHOLD}.",
            [
                Trial(
                    name,
                    score_feature(examples, defects[..., index]),
                    reported=None if index else CHOSEN,
                )
                for index, name in enumerate(THRESHOLDS)
            ],
        ),
        _study_gray_level(examples, areas),
        *compare_classifiers(replace(examples, values=published)),
    ]


def _study_gray_level(examples: FeatureTable, areas: Integers) -> StudySection:
    level, published = find_best_level(areas, examples.labels), PUBLISHED_DEFECT_THRESHOLD
    best = score_best_level(examples, areas)
    published_score = score_feature(examples, areas[..., published])
    errors = compute_error_by_level(areas, examples.labels).tolist()
    return StudySection(
        "grey_level",
        "The best fixed grey level",
        "2D paper, section 3",
        "A defect is whatever is darker than the level. The curve finds the best one, and is "
        "too kind to it. The table is fair: there, each piece was graded at a level that was "
        "chosen without it.",
        [
            Trial(
                f"{published}, the paper's",
                published_score,
                details={"defect_grey": published, "best": False},
                reported=CHOSEN,
            ),
            Trial(f"{level}, chosen here", best, details={"defect_grey": level, "best": True}),
        ],
        Curve(
            "grey level",
            "wrong among the pieces taught",
            {"defect area": (range(GRAY_LEVEL_COUNT), errors)},
            {f"the paper's: {published}": published, f"best: {level}": level},
        ),
        f"To use it: cork train DATASET -o MODEL --features published --defect-grey {level}"
        if best.error < published_score.error
        else f"Keep {published}: --defect-grey {level} does no better on unseen pieces.",
    )


PHOTO_STUDY = Study("published", _measure_piece, _analyze_photos)
