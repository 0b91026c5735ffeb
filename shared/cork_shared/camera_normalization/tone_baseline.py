"""The distribution of tone cues among the training samples, and the test of a batch against it.

One cork says little about the camera. The mean of a batch does, once the cork's quality is
regressed out. The test is Hotelling's T-squared with a tolerance, on clipped residuals.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np

from cork_shared.core.fixed_point import ONE
from cork_shared.core.serialization import Reader, Writer
from cork_shared.vision.jit.integer_math import LOG_BITS, IntArray, fixed_log2
from cork_shared.vision.quality.tone import TONE_UNIT, ToneCues

# Residuals are in 1/_SIGMA of a standard deviation, and weights have this many fraction bits.
_SIGMA, _WEIGHT_BITS = 256, 16
_MAX_WEIGHT = 1 << 40
_CUE_COUNT = len(ToneCues._fields)
# The floor of each cue's standard deviation after `darkness`, in percent. Below it, a difference
# is too small to change a grade.
_MIN_STD_PERCENTS = 0.8, 0.8, 0.3, 0.5, 0.5, 0.4, 0.3
_COLOR_CUE_COUNT = 3
# The covariance is shrunk towards its diagonal as if this many samples were uncorrelated.
_SHRINKAGE_COUNT = 20
# The last residual is the darkness, in steps of this much. It only tells corks apart.
_DARKNESS_STEP = TONE_UNIT // 8
# One odd cork moves the mean by no more than this over the batch's size.
_MAX_RESIDUAL = 6 * _SIGMA
# Residuals nearer than this are of one cork that was shown again.
_REPEAT_DISTANCE = 6 * _SIGMA // 5
# The tolerated shift of the mean, which covers batches that were picked by grade.
_TOLERANCE = _SIGMA
# Chi-squared with 7 degrees of freedom exceeds this once in 10,000 times.
_CHI_SQUARED_LIMIT = 30
# For a model without a baseline: real cork's scatter in color, 2%, and the weight of its mean.
_USUAL_COLOR_STD, _USUAL_COLOR_COUNT = TONE_UNIT // 35, 60


@dataclass(frozen=True)
class ToneBaseline:
    sample_count: int
    # The mean cues of the samples, with shape (cues,).
    mean: IntArray
    # Maps a piece's cues, less `mean`, to its whitened residuals. Its shape is (cues, cues).
    weights: IntArray

    def compute_residuals(self, heads: Sequence[Sequence[int]]) -> IntArray:
        """Return the clipped residuals of the piece whose `heads` have these `ToneCues`."""
        deviations = np.sum(heads, axis=0, dtype=np.int64) // len(heads) - self.mean
        residuals: IntArray = deviations @ self.weights >> _WEIGHT_BITS
        norm = isqrt(sum(value * value for value in residuals[:-1].tolist()))
        residuals[:-1] = residuals[:-1] * _MAX_RESIDUAL // max(norm, _MAX_RESIDUAL)
        return residuals

    def is_shifted(self, residuals: IntArray) -> bool:
        """Return whether pieces with `residuals`, one row each, differ from the samples."""
        count = len(residuals)
        mean = residuals[:, :-1].sum(axis=0) // count
        excess = int(mean @ mean) - _TOLERANCE**2
        limit = _CHI_SQUARED_LIMIT * _SIGMA**2
        excess -= limit // self.sample_count
        if excess * count <= limit:
            return False
        # The variance of the mean grows with the number of pairs that are the same cork.
        norms = (residuals**2).sum(axis=1)
        distances = np.add.outer(norms, norms) - 2 * residuals @ residuals.T
        return excess * count**2 > limit * int((distances < _REPEAT_DISTANCE**2).sum())

    def write(self, writer: Writer) -> None:
        writer.write_integers(
            [self.sample_count, *self.mean.tolist(), *self.weights.ravel().tolist()]
        )

    @staticmethod
    def read(reader: Reader) -> "ToneBaseline":
        sample_count = reader.read_integer(1)
        mean = reader.read_integers(_CUE_COUNT, -64 * TONE_UNIT, 64 * TONE_UNIT)
        weights = reader.read_integers(_CUE_COUNT**2, -_MAX_WEIGHT, _MAX_WEIGHT)
        return ToneBaseline(sample_count, np.array(mean), np.reshape(weights, (_CUE_COUNT, -1)))


def fit_tone_baseline(pieces: Sequence[Sequence[Sequence[int]]]) -> ToneBaseline:
    """Return the baseline of `pieces`, each of which is the `ToneCues` of its heads."""
    cues = np.mean(pieces, axis=1)
    count, mean = len(cues), cues.mean(axis=0)
    darkness, others = cues[:, 0] - mean[0], cues[:, 1:] - mean[1:]
    slopes = darkness @ others / (darkness @ darkness + _DARKNESS_STEP**2)
    residuals = others - np.outer(darkness, slopes)
    # A small sample underestimates the scatter of new pieces.
    covariance = residuals.T @ residuals / max(count - _CUE_COUNT, 1)
    shrinkage = _SHRINKAGE_COUNT / (count + _SHRINKAGE_COUNT)
    min_stds = TONE_UNIT * np.log2(1 + np.array(_MIN_STD_PERCENTS) / 100)
    covariance = (1 - shrinkage) * covariance + np.diag(
        shrinkage * np.diag(covariance) + min_stds**2
    )
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    if not cues[:, 1 : 1 + _COLOR_CUE_COUNT].any():
        whitening[:_COLOR_CUE_COUNT] = 0  # A model of gray photos ignores color.
    weights = np.zeros((_CUE_COUNT, _CUE_COUNT))
    weights[:, :-1] = np.vstack([-slopes @ whitening, whitening])
    weights[0, -1] = 1 / _DARKNESS_STEP
    return ToneBaseline(
        count,
        np.round(mean).astype(np.int64),
        np.round(weights * (_SIGMA << _WEIGHT_BITS)).astype(np.int64),
    )


def estimate_color_baseline(color_defaults: Mapping[str, int]) -> ToneBaseline | None:
    """Return a baseline of color alone from an older model's mean `redness` and `blueness`."""
    mean, weights = np.zeros(_CUE_COUNT, np.int64), np.zeros((_CUE_COUNT, _CUE_COUNT), np.int64)
    for name in "redness", "blueness":
        if name not in color_defaults:
            return None
        index = ToneCues._fields.index(name)
        log_ratio = fixed_log2(max(color_defaults[name], 1)) - fixed_log2(100 * ONE)
        mean[index] = log_ratio * TONE_UNIT >> LOG_BITS
        weights[index, index] = (_SIGMA << _WEIGHT_BITS) // _USUAL_COLOR_STD
    weights[0, -1] = (_SIGMA << _WEIGHT_BITS) // _DARKNESS_STEP
    return ToneBaseline(_USUAL_COLOR_COUNT, mean, weights)
