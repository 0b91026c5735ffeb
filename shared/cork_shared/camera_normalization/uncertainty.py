"""Estimates a camera transform's error, and finds the pieces whose grade that error may change."""

from collections.abc import Sequence
from itertools import pairwise
from math import isqrt
from typing import NamedTuple

import numpy as np

from cork_shared.camera_normalization.numerics import interpolate_linear
from cork_shared.core.classifiers import OrdinalClassifier
from cork_shared.core.fixed_point import ONE
from cork_shared.core.message import Message
from cork_shared.core.predictor import Predictor
from cork_shared.types import Head
from cork_shared.vision.jit.integer_math import IntArray

FeatureValues = dict[str, int]

NEAR_BOUNDARY = Message(
    "too close to another grade to call from this photo", id="piece.within_camera_error"
)

# The fit's degrees of freedom, in heads. Errors on the fitted heads are optimistic by this much.
_DEGREES_OF_FREEDOM = 3
# A few references can agree by chance, so an error of 0.5% counts as one more head.
_PRIOR_ERROR = ONE // 200
# Grade boundaries are counted between the inputs scaled down and up by this fraction.
_COUNTING_SPAN = ONE // 4
# For z standard errors, in thousandths: the unit normal loss E[max(Z - z, 0)].
_Z_KNOTS = np.array([0, 250, 500, 750, 1000, 1250, 1500, 2000])
_NORMAL_LOSS = np.array([399, 286, 198, 131, 83, 51, 29, 8])
# The margin in thousandths of a standard error, by the error in thousandths of a grade's width.
# Holding back about an eighth of the pieces is the limit until the error is large.
_ERROR_KNOTS = np.array([0, 30, 50, 75, 130, 170, 230, 400, 1000])
_MARGIN_Z = np.array([0, 0, 300, 600, 400, 350, 700, 1000, 1500])


class ErrorEstimate(NamedTuple):
    # The distance from a grade boundary within which a piece is unsure, as a fraction of its
    # classifier inputs, in 1/65536.
    margin: int
    # Of 1,000 pieces, those that the margin holds back; and of 1,000 that are graded, those whose
    # grade differs from the training camera's.
    unsure_per_thousand: int
    changes_per_thousand: int


def estimate_error(
    predictor: Predictor, observed: Sequence[FeatureValues], expected: Sequence[FeatureValues]
) -> ErrorEstimate:
    """Return the margin and its effects, from the `observed` and `expected` reference heads."""
    vectors = [
        [predictor.inputs.vectorize([head]) for head in heads] for heads in (observed, expected)
    ]
    errors = _compute_relative_errors(predictor, *vectors)
    variance = (sum(error * error for error in errors) + _PRIOR_ERROR**2) // max(
        len(errors) + 1 - _DEGREES_OF_FREEDOM, 1
    )
    # A piece averages two heads, but the error of the fit itself is common to all of them.
    error = isqrt(variance)
    crossing_count = sum(
        _count_crossings(predictor, pair, _COUNTING_SPAN) for pair in pairwise(expected)
    )
    # The error in thousandths of a grade's width.
    grade_error = 1000 * error * crossing_count // (2 * _COUNTING_SPAN * (len(expected) - 1))
    z = _interpolate(grade_error, _ERROR_KNOTS, _MARGIN_Z)
    # The margins of neighboring boundaries overlap as they widen.
    covered = 2 * z * grade_error // 1000
    unsure = 1000 * covered // isqrt(1000**2 + covered**2)
    changes = 2 * grade_error * _interpolate(z, _Z_KNOTS, _NORMAL_LOSS) // max(1000 - unsure, 1)
    return ErrorEstimate(error * z // 1000, unsure, min(changes, 1000))


def is_near_boundary(predictor: Predictor, heads: Sequence[Head]) -> bool:
    """Return whether the error margins of a piece's `heads` reach another grade."""
    margin = isqrt(sum(head.margin**2 for head in heads) // len(heads))
    return margin > 0 and _count_crossings(predictor, [head.values for head in heads], margin) > 0


def _compute_relative_errors(
    predictor: Predictor, observed: Sequence[list[int]], expected: Sequence[list[int]]
) -> list[int]:
    """Return for each head the scaling of all its inputs that equals its error, in 1/65536.

    The ordinal classifier's weights tell how errors add up. For others, they never cancel.
    """
    classifier = predictor.classifier
    is_ordinal = isinstance(classifier, OrdinalClassifier)
    weights = (
        classifier.weights
        if isinstance(classifier, OrdinalClassifier)
        else [ONE**3 // max(abs(sum(column)), 1) for column in zip(*expected, strict=True)]
    )
    errors = []
    for values, targets in zip(observed, expected, strict=True):
        terms = [w * (v - t) for w, v, t in zip(weights, values, targets, strict=True)]
        total = sum(abs(w * t) for w, t in zip(weights, targets, strict=True))
        errors.append(
            min(ONE * abs(sum(terms if is_ordinal else map(abs, terms))) // max(total, 1), ONE)
        )
    return errors


def _count_crossings(predictor: Predictor, heads: Sequence[FeatureValues], span: int) -> int:
    """Return the number of grade boundaries within the fraction `span` of a piece's inputs."""
    vector = predictor.inputs.vectorize(list(heads))
    low, high = (
        predictor.classifier.classify([value * factor // ONE for value in vector])[0]
        for factor in (ONE - span, ONE + span)
    )
    return abs(high - low)


def _interpolate(value: int, knots: IntArray, heights: IntArray) -> int:
    return int(interpolate_linear(np.array([min(value, knots[-1])]), knots, heights)[0])
