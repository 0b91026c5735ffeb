"""Array helpers between the integer features and the floats of a fit."""

import numpy as np
from numpy.typing import NDArray

from cork_host.dataset.feature_table import Integers

Floats = NDArray[np.float64]


def round_to_int(values: Floats) -> Integers:
    return np.round(values).astype(np.int64)


def compute_std(vectors: Integers | Floats) -> Floats:
    """Return each column's standard deviation, or infinity so that a constant one is ignored."""
    sigma = vectors.std(axis=0)
    return np.where(sigma > 0, sigma, np.inf)
