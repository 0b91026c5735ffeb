"""The 2D paper's candidate features: co-occurrence textures, and global and local thresholds."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage, signal
from scipy.optimize import isotonic_regression
from scipy.special import entr
from skimage.feature import graycomatrix, graycoprops
from skimage.filters import threshold_otsu, threshold_sauvola

from cork_shared.core.inputs import PUBLISHED_DEFECT_THRESHOLD
from cork_shared.types import Frame

# scikit-image's names, where it has the measure. Its "homogeneity" is Haralick's moment.
_SKIMAGE_PROPERTIES = {
    "energy": "ASM",
    "contrast": "contrast",
    "inverse difference moment": "homogeneity",
    "correlation": "correlation",
}
MEASURES = (
    *_SKIMAGE_PROPERTIES,
    "entropy",
    "homogeneity",
    "cluster shade",
    "cluster prominence",
    "maximum probability",
)
FORMS = ("single direction", "rotation-robust")


def compute_texture_measures(gray: Frame, face: NDArray[np.bool_]) -> dict[tuple[str, str], float]:
    """Return the nine co-occurrence measures of `gray`, keyed by measure and form.

    Only pairs of neighboring pixels that both lie in the mask `face` count.
    """
    # No measure depends on where the levels start, and a smaller matrix is quicker.
    levels = gray.astype(np.int16) - gray[face].min()
    outside_level = int(levels[face].max()) + 1
    image = np.where(face, levels, outside_level).astype(np.uint16)
    counts = graycomatrix(image, [1], np.arange(4) * np.pi / 4, outside_level + 1)[:-1, :-1, 0]
    all_directions = counts.sum(axis=2)
    matrices = counts[..., 0], all_directions + all_directions.T
    return {
        (measure, form): value
        for form, matrix in zip(FORMS, matrices, strict=True)
        for measure, value in _compute_glcm_measures(matrix).items()
    }


def _compute_glcm_measures(counts: NDArray[np.uint32]) -> dict[str, float]:
    first, second = np.nonzero(counts)
    probabilities = counts[first, second] / counts.sum()
    cluster = first + second - probabilities @ (first + second)
    return {
        **{
            name: float(graycoprops(counts[..., None, None], skimage_name)[0, 0])
            for name, skimage_name in _SKIMAGE_PROPERTIES.items()
        },
        "entropy": -probabilities @ np.log2(probabilities),
        "homogeneity": probabilities @ (1 / (1 + np.abs(first - second))),
        "cluster shade": probabilities @ (cluster * cluster * cluster),
        "cluster prominence": probabilities @ np.square(cluster * cluster),
        "maximum probability": probabilities.max(),
    }


Histogram = NDArray[np.float64]

HISTOGRAM_SMOOTHING_SIGMA = 3
MAX_FLAT_SLOPE_RATIO = 0.05


def compute_global_thresholds(counts: NDArray[np.intp]) -> dict[str, int]:
    """Return the lightest gray level that is still a defect, for each of the eleven methods.

    `counts` is the face's histogram. The paper only names the methods; docs/research/study.md says
    how each name is interpreted.
    """
    occupied_levels = np.flatnonzero(counts)
    darkest = int(occupied_levels[0])
    histogram = counts[darkest : occupied_levels[-1] + 1] / counts.sum()
    thresholds = {
        # Fewer than three occupied levels cannot be separated.
        name: darkest + (method(histogram) if len(occupied_levels) > 2 else -1)
        for name, method in _HISTOGRAM_METHODS.items()
    }
    return {STATIC_METHOD: PUBLISHED_DEFECT_THRESHOLD - 1, **thresholds}


# Each method takes the normalized histogram from the darkest occupied level to the lightest.


def _threshold_min_max(histogram: Histogram) -> int:
    return (len(histogram) - 1) // 2


def _threshold_maximum_average(histogram: Histogram) -> int:
    """Return the midpoint of the two most prominent peaks, or of the only peak and level 0."""
    peaks, properties = signal.find_peaks(np.pad(_smooth_histogram(histogram), 1), prominence=0)
    main_peaks = peaks[np.argsort(properties["prominences"])[-2:]] - 1
    return int(main_peaks.sum()) // 2


def _threshold_otsu(histogram: Histogram) -> int:
    return int(threshold_otsu(hist=(histogram, np.arange(len(histogram)))))


def _threshold_slope(histogram: Histogram) -> int:
    """Return the foot of the main peak's dark flank."""
    smooth = _smooth_histogram(histogram)
    rise = np.diff(smooth[: smooth.argmax() + 1], prepend=smooth[0])
    steepest = int(rise.argmax())
    flat = np.flatnonzero(rise[: steepest + 1] <= MAX_FLAT_SLOPE_RATIO * rise[steepest])
    return int(flat[-1])


def _threshold_concavity(histogram: Histogram) -> int:
    """Return the deepest concavity on the main peak's dark side (Rosenfeld and de la Torre)."""
    # The slopes of the hull are the closest falling sequence to the histogram's own slopes.
    slopes = isotonic_regression(np.diff(histogram), increasing=False).x
    hull = histogram[0] + np.concatenate([[0], np.cumsum(slopes)])
    return int((hull - histogram)[: histogram.argmax() + 1].argmax())


def _threshold_first_pun(histogram: Histogram) -> int:
    """Return the level that maximizes Pun's bound on the entropy of the two classes."""
    dark_mass = np.cumsum(histogram)[:-1]
    information = np.cumsum(entr(histogram))[:-1] / entr(histogram).sum()
    dark_peak = np.maximum.accumulate(histogram)[:-1]
    light_peak = np.maximum.accumulate(histogram[::-1])[::-1][1:]
    dark = information * np.log(dark_mass) / np.log(dark_peak)
    light = (1 - information) * np.log(1 - dark_mass) / np.log(light_peak)
    return int((dark + light).argmax())


def _threshold_second_pun(histogram: Histogram) -> int:
    """Return the quantile at Pun's anisotropy, the darker half's fraction of the entropy."""
    anisotropy = entr(histogram[: _find_quantile(histogram, 0.5) + 1]).sum() / entr(histogram).sum()
    return _find_quantile(histogram, max(anisotropy, 1 - anisotropy))


def _threshold_kapur_sahoo_wong(histogram: Histogram) -> int:
    """Return the level that maximizes the sum of the two classes' entropies."""
    dark_mass, dark_entropy = np.cumsum(histogram)[:-1], np.cumsum(entr(histogram))[:-1]
    light_entropy = entr(histogram).sum() - dark_entropy
    return int(
        (
            np.log(dark_mass * (1 - dark_mass))
            + dark_entropy / dark_mass
            + light_entropy / (1 - dark_mass)
        ).argmax()
    )


def _threshold_johannsen_bille(histogram: Histogram) -> int:
    """Return the occupied level that minimizes the interdependence of the two classes."""
    interdependence = np.zeros(len(histogram))
    for side in np.cumsum(histogram), np.cumsum(histogram[::-1])[::-1]:
        interdependence += entr(histogram / side) + entr(np.maximum(1 - histogram / side, 0))
    inner = np.flatnonzero(histogram)[1:-1]
    return int(inner[interdependence[inner].argmin()])


def _threshold_moment_preserving(histogram: Histogram) -> int:
    """Return the level of the binary image that preserves the first three moments (Tsai)."""
    offset = np.arange(len(histogram)) - histogram @ np.arange(len(histogram))
    skew = histogram @ offset**3 / (histogram @ offset**2) ** 1.5
    return _find_quantile(histogram, float(1 + skew / np.sqrt(skew**2 + 4)) / 2)


def _find_quantile(histogram: Histogram, quantile: float) -> int:
    return min(int(np.searchsorted(np.cumsum(histogram), quantile - 1e-9)), len(histogram) - 1)


def _smooth_histogram(histogram: Histogram) -> Histogram:
    return np.asarray(
        ndimage.gaussian_filter1d(histogram, HISTOGRAM_SMOOTHING_SIGMA, mode="constant")
    )


STATIC_METHOD = f"static, below {PUBLISHED_DEFECT_THRESHOLD}"
_HISTOGRAM_METHODS: dict[str, Callable[[Histogram], int]] = {
    "min-max": _threshold_min_max,
    "maximum average": _threshold_maximum_average,
    "Otsu": _threshold_otsu,
    "slope": _threshold_slope,
    "histogram concavity": _threshold_concavity,
    "first Pun": _threshold_first_pun,
    "second Pun": _threshold_second_pun,
    "Kapur-Sahoo-Wong": _threshold_kapur_sahoo_wong,
    "Johannsen-Bille": _threshold_johannsen_bille,
    "moment-preserving": _threshold_moment_preserving,
}
GLOBAL_METHODS = (STATIC_METHOD, *_HISTOGRAM_METHODS)


Mask = NDArray[np.bool_]
IndexArray = NDArray[np.intp]

WINDOWS_PER_DIAMETER = 4
# Chow and Kaneko's own layout: seven by seven regions, each overlapping the next by half.
REGIONS_PER_SIDE = 7
MAX_VALLEY_TO_PEAK_RATIO = 0.8
MIN_REGION_PIXELS = 100
LEVELS = np.arange(256)


def segment_sauvola(gray: Frame, face: Mask) -> Mask:
    """Return the defect mask within `face` by Sauvola's local mean and standard deviation."""
    # The background would darken every neighborhood near the rim.
    filled = gray.take(_find_nearest_face_pixels(face.tobytes(), face.shape))
    window = max(3, len(gray) // WINDOWS_PER_DIAMETER | 1)
    return np.asarray(face & (gray < threshold_sauvola(filled, window)))


@lru_cache(4)
def _find_nearest_face_pixels(face: bytes, shape: tuple[int, int]) -> IndexArray:
    """Return flat indices. They are cached, since one camera shows most heads at one size."""
    outside = ~np.frombuffer(face, bool).reshape(shape)
    nearest = ndimage.distance_transform_edt(outside, return_distances=False, return_indices=True)
    return np.asarray(np.ravel_multi_index(tuple(nearest), shape))


def segment_chow_kaneko(gray: Frame, face: Mask) -> Mask:
    """Return the defect mask within `face`, by thresholds interpolated from bimodal regions."""
    counts = _compute_region_histograms(gray, face)
    usable = (counts.sum(axis=2) >= MIN_REGION_PIXELS) & (np.count_nonzero(counts, axis=2) > 1)
    levels, is_bimodal = _find_bimodal_thresholds(counts[usable])
    if not is_bimodal.any():
        return np.zeros_like(face)
    (source_row, source_column), levels = np.argwhere(usable)[is_bimodal].T, levels[is_bimodal]
    row, column = np.indices((REGIONS_PER_SIDE, REGIONS_PER_SIDE))[..., None]
    weights = 1 / (0.1 + (row - source_row) ** 2 + (column - source_column) ** 2)
    by_region = (weights @ levels / weights.sum(axis=2)).astype(np.float32)
    surface = Image.fromarray(by_region).resize(gray.shape[::-1], Image.Resampling.BILINEAR)
    return face & (gray <= np.asarray(surface))


def _compute_region_histograms(gray: Frame, face: Mask) -> IndexArray:
    """Return counts of shape (rows, columns, levels). Each region is two by two tiles."""
    tile_count = REGIONS_PER_SIDE + 1
    row, column = (
        np.repeat(range(tile_count), np.diff(np.linspace(0, side, tile_count + 1).astype(int)))
        for side in gray.shape
    )
    bins = (row[:, None] * tile_count + column) * len(LEVELS) + gray
    counts = np.bincount(bins[face], minlength=tile_count**2 * len(LEVELS)).reshape(
        tile_count, tile_count, -1
    )
    counts = counts[:-1] + counts[1:]
    return counts[:, :-1] + counts[:, 1:]


def _find_bimodal_thresholds(counts: IndexArray) -> tuple[IndexArray, Mask]:
    """Return where each histogram's two fitted Gaussians cross, and whether a valley lies there."""
    splits = np.array([threshold_otsu(hist=(histogram, LEVELS)) for histogram in counts])[:, None]
    dark_mean, dark = _fit_gaussians(counts * (splits >= LEVELS))
    light_mean, light = _fit_gaussians(counts * (splits < LEVELS))
    between = (dark_mean <= LEVELS) & (light_mean >= LEVELS)
    log_mixture = np.logaddexp(dark, light, where=between, out=np.full(dark.shape, np.inf))
    lower_peak = np.take_along_axis(log_mixture, np.hstack([dark_mean, light_mean]), 1).min(axis=1)
    has_valley = log_mixture.min(axis=1) <= lower_peak + np.log(MAX_VALLEY_TO_PEAK_RATIO)
    return dark_mean[:, 0] + np.count_nonzero(between & (dark >= light), axis=1) - 1, has_valley


def _fit_gaussians(counts: IndexArray) -> tuple[IndexArray, NDArray[np.float64]]:
    """Return each histogram's mean level and the logarithm of its fitted Gaussian."""
    pixel_count = counts.sum(axis=1, keepdims=True)
    mean = counts @ LEVELS[:, None] / pixel_count
    squares = (LEVELS - mean) ** 2
    variance = (counts * squares).sum(axis=1, keepdims=True) / pixel_count + 1
    return np.rint(mean).astype(np.intp), np.log(pixel_count / variance**0.5) - squares / (
        2 * variance
    )


LOCAL_METHODS = {"statistical": segment_sauvola, "Chow-Kaneko": segment_chow_kaneko}
