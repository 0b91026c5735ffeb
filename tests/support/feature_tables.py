"""Synthetic feature tables that need no photos, and models trained on them."""

from functools import cache

import numpy as np

from cork_host.dataset.feature_table import FeatureTable
from cork_host.training.fit import TrainingConfig
from cork_host.training.train import fit_model
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import FeatureConfig
from cork_shared.feature_registry import FEATURE_SETS


def make_feature_table(per_grade=20, grade_count=7, seed=0, overlap=0.6):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(grade_count), per_grade)
    severity = labels[:, None, None] + 2 + rng.normal(0, overlap, (len(labels), 2, 5))
    # Defect area, contrast, entropy and erosion passes in their usual sizes; no holes.
    values = np.abs(severity * [2.0, 40.0, 0.2, 0.7, 0.0] + [0, 30, 10, 0, 0]) * ONE
    names = [f"grade {index}" for index in range(grade_count)]
    return FeatureTable.create(FEATURE_SETS["published"], names, labels, values.astype(np.int64))


@cache
def train_model_blob(method):
    return fit_model(
        make_feature_table(), FeatureConfig("published"), TrainingConfig(method), b""
    ).blob


def make_unlabeled_features(count):
    """Return robust features as (piece, head, feature), all correlated with a latent severity."""
    rng, features = np.random.default_rng(0), FEATURE_SETS["robust"].features
    severity = rng.normal(0, 0.2, (count, 1, 1)) + rng.normal(0, 0.1, (count, 2, 1))
    values = 2 * ONE * np.exp(severity + rng.normal(0, 0.15, (count, 2, len(features))))
    values[:, :, [feature.name for feature in features].index("has_colour")] = ONE
    return values.astype(np.int64)


def label_by_feature(values, feature, combine):
    """Return a table labeled by the quartiles of `feature`, with the heads reduced by `combine`."""
    unlabeled = FeatureTable.create(
        FEATURE_SETS["robust"], "ABCD", np.zeros(len(values), int), values
    )
    ranks = np.argsort(np.argsort(combine(unlabeled.get_column(feature), axis=1)))
    return FeatureTable.create(unlabeled.feature_set, "ABCD", ranks * 4 // len(values), values)
