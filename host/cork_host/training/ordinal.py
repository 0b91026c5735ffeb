"""The ordinal classifier's fit: proportional odds with Bayesian feature selection."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cork_host.dataset.feature_table import Integers
from cork_host.training.numeric import Floats, compute_std, round_to_int
from cork_shared.core.classifiers import WEIGHT_BITS, OrdinalClassifier
from cork_shared.core.fixed_point import ONE

# The mean of the weights' exponential prior, in logits per standard deviation.
PRIOR_MEAN_WEIGHT = 4.0
# The assumed fraction of wrong labels, which bounds the influence of any one piece.
LABEL_NOISE = 0.02
# Keeps the Hessian positive definite, and so every step finite.
_L2_PENALTY = 1e-3
_MIN_THRESHOLD_GAP = 0.01
_SATURATED_LOGIT = 60.0
_MAX_ITERATIONS, _MAX_STEP_LOGITS = 40, 6.0
# Fitting ends when the squared Newton decrement, in log likelihood, is below this.
_CONVERGENCE_TOLERANCE = 0.01


class ProportionalOddsFit(NamedTuple):
    """A batch of fitted models. Each field has one row per model."""

    weights: Floats
    thresholds: Floats
    # The Laplace approximation of the log marginal likelihood.
    log_evidence: Floats


def compute_null_thresholds(labels: Integers) -> Floats:
    """Return the thresholds of a model with no inputs. Every grade must occur in `labels`."""
    upper_cdf = np.cumsum(np.bincount(labels))[:-1] / len(labels)
    thresholds: Floats = np.log(upper_cdf / (1 - upper_cdf))
    return thresholds


def fit_proportional_odds(
    inputs: Floats, labels: Integers, weights: Floats, thresholds: Floats
) -> ProportionalOddsFit:
    """Return a batch of models, fitted by Newton's method from `weights` and `thresholds`.

    A piece's score is a weighted sum of its inputs, and P(grade <= g) is the logistic function of
    threshold g minus the score. `inputs` has the shape (models, pieces, inputs).
    """
    model_count, _, input_count = inputs.shape
    parameters = np.tile(np.concatenate([weights, thresholds]), (model_count, 1))
    one_hot = np.eye(len(thresholds) + 1)[labels]
    # Times `parameters`, these give the label's upper and lower threshold minus the score.
    upper_design, lower_design = (
        np.concatenate(
            [-inputs, np.broadcast_to(indicator, (model_count, *indicator.shape))], axis=2
        )
        for indicator in (one_hot[:, :-1], one_hot[:, 1:])
    )
    for _ in range(_MAX_ITERATIONS):
        log_likelihood, gradient, hessian = _evaluate_likelihood(
            parameters, upper_design, lower_design, labels
        )
        gradient[:, :input_count] -= 1 / PRIOR_MEAN_WEIGHT
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        if (step * gradient).sum(axis=1).max() < _CONVERGENCE_TOLERANCE:
            break
        parameters += step / np.maximum(
            np.abs(step).max(axis=1, keepdims=True) / _MAX_STEP_LOGITS, 1
        )
        parameters[:, input_count:] = _make_increasing(parameters[:, input_count:])
    log_prior = (
        input_count * np.log(np.sqrt(2 * np.pi) / PRIOR_MEAN_WEIGHT)
        - parameters[:, :input_count].sum(1) / PRIOR_MEAN_WEIGHT
    )
    log_evidence = log_likelihood + log_prior - np.linalg.slogdet(hessian)[1] / 2
    return ProportionalOddsFit(
        parameters[:, :input_count], parameters[:, input_count:], log_evidence
    )


def _make_increasing(thresholds: Floats) -> Floats:
    min_offsets = _MIN_THRESHOLD_GAP * np.arange(thresholds.shape[1])
    increasing: Floats = np.maximum.accumulate(thresholds - min_offsets, axis=1) + min_offsets
    return increasing


def _evaluate_likelihood(
    parameters: Floats, upper_design: Floats, lower_design: Floats, labels: Integers
) -> tuple[Floats, Floats, Floats]:
    """Return the log likelihood, its gradient, and a bound on its negated Hessian."""
    upper_logits = np.where(
        labels == labels.max(), _SATURATED_LOGIT, (upper_design @ parameters[..., None])[..., 0]
    )
    lower_logits = np.where(
        labels == 0, -_SATURATED_LOGIT, (lower_design @ parameters[..., None])[..., 0]
    )
    upper_cdf, lower_cdf = _logistic(upper_logits), _logistic(lower_logits)
    probability = upper_cdf - lower_cdf + LABEL_NOISE * np.bincount(labels)[labels] / len(labels)
    inlier_weight = (upper_cdf - lower_cdf) / probability
    gap_term = 1 / np.expm1(
        np.clip(upper_logits - lower_logits, _MIN_THRESHOLD_GAP, _SATURATED_LOGIT)
    )
    upper_gradient, lower_gradient = (
        inlier_weight * (1 - upper_cdf + gap_term),
        inlier_weight * (lower_cdf + gap_term),
    )
    gradient = (upper_gradient[:, None] @ upper_design - lower_gradient[:, None] @ lower_design)[
        :, 0
    ] - _L2_PENALTY * parameters
    hessian = _L2_PENALTY * np.eye(parameters.shape[1]) + sum(
        (design * (inlier_weight * second_derivative)[..., None]).transpose(0, 2, 1) @ design
        for design, second_derivative in (
            (upper_design, upper_cdf * (1 - upper_cdf)),
            (lower_design, lower_cdf * (1 - lower_cdf)),
            (upper_design - lower_design, gap_term * (1 + gap_term)),
        )
    )
    return np.log(probability).sum(axis=1), gradient, hessian


def compute_residuals(scores: Floats, thresholds: Floats, labels: Integers) -> Floats:
    """Return each piece's residual in (-1, 1).

    It is positive if the label is poorer than predicted.
    """
    edges = np.concatenate([[-np.inf], thresholds, [np.inf]])
    return _logistic(edges[labels + 1] - scores) + _logistic(edges[labels] - scores) - 1


def _logistic(logits: Floats) -> Floats:
    probabilities: Floats = (1 + np.tanh(logits / 2)) / 2
    return probabilities


_MAX_SUBSET_SIZE = 6
# Of the inputs that could extend a subset, only this many are fitted.
_SHORTLIST_SIZE = 8
# The search stops when the best extension's log posterior is this far below the best so far.
_MAX_LOG_POSTERIOR_DROP = 2.0
# An input with less than this fraction of the total weight is dropped.
_MIN_WEIGHT_FRACTION = 0.015
# Below this fraction of the total weight, a camera-sensitive feature is shrunk. That keeps most
# of what it adds to accuracy, and changes fewer grades from camera to camera.
_MINOR_WEIGHT_FRACTION, _CAMERA_SENSITIVE_SHRINKAGE = 0.2, 0.75
# Feature selection uses a subsample of this size. The thresholds are fitted to all the pieces.
_MAX_SELECTION_PIECES = 2000
# Twice the variance of the logistic distribution, in logits squared.
_NOISE_VARIANCE = 2 * np.pi**2 / 3
# The threshold of a grade that is never predicted, in logits.
_UNREACHABLE_THRESHOLD = 1e6


class CandidateFeature(NamedTuple):
    """A feature that the grades may depend on: one input, or a linear combination of several."""

    # One for each standardized input.
    coefficients: Floats
    # The prior odds that the grades depend on it.
    prior_odds: float
    # Its value differs between cameras.
    is_camera_sensitive: bool = False


class _SubsetFit(NamedTuple):
    # One for every candidate feature; zero outside the subset.
    weights: Floats
    thresholds: Floats
    # Not normalized.
    log_posterior: float


def fit_ordinal(
    vectors: Integers, labels: Integers, grade_count: int, candidates: Sequence[CandidateFeature]
) -> tuple[list[int], OrdinalClassifier]:
    """Return the indices of the selected inputs, and the classifier on those inputs.

    `vectors` has the shape (pieces, inputs), in Q16. Forward selection fits small subsets of
    `candidates`, and rejects any in which more of a defect would improve a grade. The rest are
    averaged by posterior probability, so few samples give a cautious blend, and many give the
    workshop's own criterion.
    """
    present_grades, ranks = np.unique(labels, return_inverse=True)
    means, sigma = vectors.mean(axis=0), compute_std(vectors).clip(1)
    inputs = (vectors - means) / sigma
    subsample = np.argsort(ranks, kind="stable")[:: -(-len(ranks) // _MAX_SELECTION_PIECES)]
    coefficients = np.array([candidate.coefficients for candidate in candidates]).T
    coefficients /= compute_std(inputs[subsample] @ coefficients)
    prior_odds = np.array([candidate.prior_odds for candidate in candidates])
    candidate_weights = _average_subset_weights(
        inputs[subsample] @ coefficients,
        np.unique(ranks[subsample], return_inverse=True)[1],
        prior_odds,
    )
    is_minor = candidate_weights < _MINOR_WEIGHT_FRACTION * candidate_weights.sum()
    candidate_weights[is_minor & [candidate.is_camera_sensitive for candidate in candidates]] *= (
        _CAMERA_SENSITIVE_SHRINKAGE
    )
    weights = coefficients @ candidate_weights
    weights[np.abs(weights) < _MIN_WEIGHT_FRACTION * np.abs(weights).sum()] = 0
    gain, thresholds = _fit_thresholds(inputs @ weights, ranks)
    # A grade without pieces gets an empty interval between its thresholds.
    thresholds = np.concatenate([[-_UNREACHABLE_THRESHOLD], thresholds, [_UNREACHABLE_THRESHOLD]])
    thresholds = thresholds[np.searchsorted(present_grades, np.arange(1, grade_count))]
    selected = np.flatnonzero(weights).tolist() or [0]
    return selected, OrdinalClassifier(
        round_to_int(means[selected]).tolist(),
        round_to_int((gain * weights / sigma)[selected] * ONE * 2.0**WEIGHT_BITS).tolist(),
        round_to_int(thresholds * ONE).tolist(),
    )


def _average_subset_weights(inputs: Floats, labels: Integers, prior_odds: Floats) -> Floats:
    """Return a non-negative weight for each input, by Bayesian model averaging."""
    subset_fits = list(_search_subsets(inputs, labels, np.log(prior_odds))) if labels.any() else []
    if not subset_fits:
        return np.zeros(len(prior_odds))
    log_posteriors = np.array([subset_fit.log_posterior for subset_fit in subset_fits])
    posteriors = np.exp(log_posteriors - log_posteriors.max())
    weights: Floats = (
        posteriors @ [subset_fit.weights for subset_fit in subset_fits] / posteriors.sum()
    )
    return weights


def _search_subsets(
    inputs: Floats, labels: Integers, log_prior_odds: Floats
) -> Iterator[_SubsetFit]:
    current = _SubsetFit(np.zeros(len(log_prior_odds)), compute_null_thresholds(labels), -np.inf)
    best_log_posterior = current.log_posterior
    for _ in range(_MAX_SUBSET_SIZE):
        successors = _extend_subset(current, inputs, labels, log_prior_odds)
        yield from successors
        if not successors:
            return
        current = max(successors, key=lambda subset_fit: subset_fit.log_posterior)
        best_log_posterior = max(best_log_posterior, current.log_posterior)
        if current.log_posterior < best_log_posterior - _MAX_LOG_POSTERIOR_DROP:
            return


def _extend_subset(
    parent: _SubsetFit, inputs: Floats, labels: Integers, log_prior_odds: Floats
) -> list[_SubsetFit]:
    """Return the fits with one more input than `parent` whose weights are all positive."""
    selected = np.flatnonzero(parent.weights)
    subsets = np.array(
        [[*selected, added] for added in _shortlist_inputs(parent, inputs, labels, log_prior_odds)]
    )
    if not len(subsets):
        return []
    initial_weights = np.append(parent.weights[selected], 0)
    fits = fit_proportional_odds(
        inputs[:, subsets].transpose(1, 0, 2), labels, initial_weights, parent.thresholds
    )
    weights = np.zeros((len(subsets), len(log_prior_odds)))
    np.put_along_axis(weights, subsets, fits.weights, axis=1)
    log_posteriors = fits.log_evidence + log_prior_odds[subsets].sum(axis=1)
    return [
        _SubsetFit(weights[index], fits.thresholds[index], log_posteriors[index])
        for index in np.flatnonzero((fits.weights > 0).all(axis=1))
    ]


def _shortlist_inputs(
    parent: _SubsetFit, inputs: Floats, labels: Integers, log_prior_odds: Floats
) -> Integers:
    """Return the inputs whose component orthogonal to `parent` best explains its residuals."""
    residuals = compute_residuals(inputs @ parent.weights, parent.thresholds, labels)
    selected_inputs = inputs[:, parent.weights > 0]
    orthogonal_components = (
        inputs - selected_inputs @ np.linalg.lstsq(selected_inputs, inputs, rcond=None)[0]
    )
    norms = np.linalg.norm(orthogonal_components, axis=0)
    eligible = np.flatnonzero((norms > 1e-6) & (residuals @ orthogonal_components > 1e-9))
    correlations = (
        residuals @ orthogonal_components[:, eligible] / norms[eligible] / np.linalg.norm(residuals)
    )
    gains = -len(labels) / 2 * np.log1p(-np.minimum(correlations**2, 0.999))
    return eligible[np.argsort(-gains - log_prior_odds[eligible], kind="stable")[:_SHORTLIST_SIZE]]


def _fit_thresholds(scores: Floats, labels: Integers) -> tuple[float, Floats]:
    """Return the gain that converts `scores` to logits, and the thresholds."""
    thresholds, sigma = compute_null_thresholds(labels), float(scores.std())
    if not (sigma and len(thresholds)):
        return 0, thresholds
    fit = fit_proportional_odds(scores[None, :, None] / sigma, labels, np.zeros(1), thresholds)
    weight = float(fit.weights[0, 0])
    if weight <= 0:
        return 0, thresholds
    # The less a score explains, the less it spreads, which would crowd every piece into the middle
    # grades. Shrunk thresholds keep the grade proportions closer, and make fewer errors.
    return weight / sigma, fit.thresholds[0] * weight / np.sqrt(weight**2 + _NOISE_VARIANCE)
