"""The training configuration, and the fit of one predictor and of its confidence calibration."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cork_host.dataset.feature_table import FeatureTable, Integers
from cork_host.training.limits import fit_learned_rules, fit_outlier_limits
from cork_host.training.neural import fit_network
from cork_host.training.numeric import Floats, compute_std, round_to_int
from cork_host.training.ordinal import CandidateFeature, fit_ordinal
from cork_shared.core import inputs as core_inputs
from cork_shared.core.classifiers import (
    MAX_KNN_SAMPLES,
    PUBLISHED_NEIGHBOR_COUNT,
    KnnClassifier,
    NeuralClassifier,
    OrdinalClassifier,
    PrototypeClassifier,
)
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import InputColumn, InputVectorizer
from cork_shared.core.predictor import CURVE_SEGMENTS, ConfidenceCalibration, Predictor
from cork_shared.core.rules import OutlierLimits, Rule
from cork_shared.feature_registry import FeatureSet

_MAX_WEIGHT = 2.0**62
# A feature that never varies within one grade would otherwise outweigh all the others.
_MIN_RELATIVE_STD = 0.02


def _compute_weights(sigma: Floats, power: int) -> Integers:
    weights = sigma**-power
    return round_to_int(weights * (_MAX_WEIGHT / (weights.max() or 1.0)))


def fit_prototypes(vectors: Integers, labels: Integers, sigma_power: int) -> PrototypeClassifier:
    """Return one prototype per grade, with weights of its own std ** -`sigma_power`.

    `vectors` has the shape (pieces, inputs), in Q16.
    """
    grades = np.unique(labels).tolist()
    groups = [vectors[labels == grade] for grade in grades]
    centers = np.array([group.mean(axis=0) for group in groups])
    sigma = np.array([group.std(axis=0) for group in groups])
    sigma = np.maximum(sigma, _MIN_RELATIVE_STD * compute_std(vectors))
    return PrototypeClassifier(
        grades, round_to_int(centers).tolist(), _compute_weights(sigma, sigma_power).tolist()
    )


def fit_knn(vectors: Integers, labels: Integers, neighbor_count: int) -> KnnClassifier:
    """Return a k-NN classifier with the modified scaled distance.

    Above `MAX_KNN_SAMPLES` pieces, it keeps a stratified subsample.
    """
    count = min(len(labels), MAX_KNN_SAMPLES)
    sample_indices = np.argsort(labels, kind="stable")[np.arange(count) * len(labels) // count]
    weights = _compute_weights(compute_std(vectors), 1).tolist()
    return KnnClassifier(
        min(neighbor_count, count),
        weights,
        labels[sample_indices].tolist(),
        vectors[sample_indices].tolist(),
    )


def fit_kmeans(vectors: Integers, labels: Integers, grade_count: int) -> PrototypeClassifier:
    """Return k-means centers under the modified scaled distance, each with its majority grade."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    sigma = compute_std(vectors)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        kmeans = KMeans(min(grade_count, len(labels)), n_init=3, random_state=0)
        clusters = kmeans.fit_predict(vectors / np.sqrt(sigma))
    members = [clusters == cluster for cluster in np.unique(clusters)]
    return PrototypeClassifier(
        [int(np.bincount(labels[member]).argmax()) for member in members],
        [round_to_int(vectors[member].mean(axis=0)).tolist() for member in members],
        [_compute_weights(sigma, 1).tolist()] * len(members),
    )


_KNOTS = np.arange(CURVE_SEGMENTS + 1) * ONE // CURVE_SEGMENTS
UNCALIBRATED = ConfidenceCalibration(_KNOTS.tolist(), min_confidence=0)
# The intercept and the slope are shrunk towards the identity, which matters with few pieces.
_IDENTITY_PARAMETERS = np.array([0.0, 1.0])
_L2_PENALTY = np.diag([0.25, 2.0])
_MIN_SLOPE = 0.05
# Keeps the logit of a raw confidence finite.
_PROBABILITY_RANGE = (0.02, 0.98)
_ITERATION_COUNT = 200


def _make_design_matrix(raw_confidences: Integers) -> Floats:
    probability = np.clip(raw_confidences / ONE, *_PROBABILITY_RANGE)
    return np.column_stack([np.ones(len(probability)), np.log(probability / (1 - probability))])


def _predict_probability(design: Floats, parameters: Floats) -> Floats:
    probability: Floats = 1 / (1 + np.exp(-design @ parameters))
    return probability


def fit_calibration(
    raw_confidences: Integers, is_correct: NDArray[np.bool_]
) -> ConfidenceCalibration:
    """Return the Platt scaling of the Q16 `raw_confidences`, with no abstention threshold."""
    design, parameters = _make_design_matrix(raw_confidences), _IDENTITY_PARAMETERS.copy()
    # Böhning's upper bound on the Hessian, with which every step improves the fit.
    inverse_hessian = np.linalg.inv(design.T @ design / 4 + _L2_PENALTY)
    for _ in range(_ITERATION_COUNT):
        parameters += inverse_hessian @ (
            design.T @ (is_correct - _predict_probability(design, parameters))
            - _L2_PENALTY @ (parameters - _IDENTITY_PARAMETERS)
        )
        # The calibration must be increasing.
        parameters[1] = max(parameters[1], _MIN_SLOPE)
    return ConfidenceCalibration(
        round_to_int(_predict_probability(_make_design_matrix(_KNOTS), parameters) * ONE).tolist(),
        min_confidence=0,
    )


# With "auto", the ordinal method chooses for each feature, and the others take the mean.
AGGREGATION_CHOICES = ("auto", *core_inputs.AGGREGATIONS)
# The power of sigma that divides each squared difference.
_SIGMA_POWERS = {"simple": 0, "prefilter": 0, "modified-scaled": 1, "scaled": 2}
# The smallest hole, in Q16: about 0.5 mm in diameter on a stopper.
_HOLE_LIMITS = {"hole_area": ONE // 20, "largest_hole": ONE // 2}
# The prior odds that an input matters. Most workshops grade by overall appearance, which is also
# the most stable between cameras, and many also penalize stains.
_APPEARANCE_PRIOR_ODDS, _STAIN_PRIOR_ODDS, _OTHER_PRIOR_ODDS = 10.0, 0.3, 0.03


@dataclass(frozen=True)
class TrainingConfig:
    method: str = "ordinal"
    aggregation: str = "auto"
    neighbor_count: int = PUBLISHED_NEIGHBOR_COUNT
    rules: tuple[Rule, ...] = ()
    # Outlier limits cause abstention but never change a grade, so scoring a method can skip them.
    fit_limits: bool = True


def fit_predictor(config: TrainingConfig, table: FeatureTable) -> Predictor:
    """Return the predictor that `config` describes, fitted to `table` and not yet calibrated."""
    inputs = _make_candidate_inputs(config, table)
    classifier: PrototypeClassifier | KnnClassifier | NeuralClassifier | OrdinalClassifier
    if config.method == "ordinal":
        inputs, classifier = _fit_selected_inputs(inputs, table)
    else:
        classifier = _fit_classifier(config, table, table.vectorize(inputs))

    def is_predicted_best(index: int) -> bool:
        return classifier.classify(inputs.vectorize(table.get_heads(index)))[0] == 0

    return Predictor(
        list(table.grades),
        config.method,
        inputs,
        classifier,
        UNCALIBRATED,
        fit_outlier_limits(table) if config.fit_limits else OutlierLimits([], []),
        [*config.rules, *(_make_prefilter_rules(table) if config.method == "prefilter" else [])],
        fit_learned_rules(table, is_predicted_best) if config.method == "ordinal" else [],
    )


def _make_candidate_inputs(config: TrainingConfig, table: FeatureTable) -> InputVectorizer:
    """Return every input that the method may use. The paper's methods take no square roots."""
    features, is_ordinal = table.feature_set, config.method == "ordinal"
    aggregations: tuple[str, ...] = (config.aggregation,)
    if config.aggregation == "auto":
        aggregations = (
            core_inputs.AGGREGATIONS if is_ordinal and table.values.shape[1] > 1 else ("mean",)
        )
    allows_sqrt = config.method in ("ordinal", "neural")
    return InputVectorizer(
        [
            InputColumn(
                name, allows_sqrt and features.get_feature(name).is_sqrt_scaled, aggregation
            )
            for name in features.base_features + (features.candidate_features if is_ordinal else ())
            for aggregation in aggregations
        ],
        color_defaults={
            feature.name: int(table.get_valid_values(feature.name).mean())
            for feature in features.features
            if feature.needs_color and table.has_color
        },
    )


def _fit_selected_inputs(
    inputs: InputVectorizer, table: FeatureTable
) -> tuple[InputVectorizer, OrdinalClassifier]:
    candidates = _list_candidate_features(inputs.columns, table.feature_set)
    selected, ordinal = fit_ordinal(
        table.vectorize(inputs), table.labels, len(table.grades), candidates
    )
    return InputVectorizer(
        [inputs.columns[index] for index in selected], inputs.color_defaults
    ), ordinal


def _list_candidate_features(
    columns: list[InputColumn], features: FeatureSet
) -> list[CandidateFeature]:
    candidates = []
    for unit_vector, column in zip(np.eye(len(columns)), columns, strict=True):
        is_color = features.get_feature(column.feature).needs_color
        candidates.append(
            CandidateFeature(
                unit_vector,
                _STAIN_PRIOR_ODDS if is_color else _OTHER_PRIOR_ODDS,
                is_camera_sensitive=is_color,
            )
        )
    if features.source == "table":
        # Its columns are not known to be defects, so each is also a candidate when negated.
        candidates += [
            CandidateFeature(-candidate.coefficients, candidate.prior_odds)
            for candidate in candidates
        ]
    appearance = [
        features.prior_blend.count((column.feature, column.aggregation)) for column in columns
    ]
    return [*candidates, CandidateFeature(np.array(appearance, float), _APPEARANCE_PRIOR_ODDS)]


def _fit_classifier(
    config: TrainingConfig, table: FeatureTable, vectors: Integers
) -> PrototypeClassifier | KnnClassifier | NeuralClassifier:
    labels, grade_count = table.labels, len(table.grades)
    if config.method == "neural":
        return fit_network(vectors, labels, grade_count)
    if config.method == "knn":
        return fit_knn(vectors, labels, config.neighbor_count)
    if config.method == "kmeans":
        return fit_kmeans(vectors, labels, grade_count)
    return fit_prototypes(vectors, labels, _SIGMA_POWERS[config.method])


def _make_prefilter_rules(table: FeatureTable) -> list[Rule]:
    """The paper's authors found holes only in the last three of their seven classes."""
    first_low_grade = len(table.grades) * 4 // 7
    return [
        Rule(name, table.feature_set.get_feature(name).unit, limit, first_low_grade)
        for name, limit in _HOLE_LIMITS.items()
        if name in table.names
    ]
