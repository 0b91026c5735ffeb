"""Fits a camera transform to the reference corks: tone curves, filters, then feature gains."""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from cork_shared.camera_normalization.correction import (
    LINEAR_BY_LEVEL,
    WHITE_LEVEL,
    apply_correction,
    apply_gains,
    compute_corrected_features,
    list_required_features,
    localize_correction,
    resample_roi,
)
from cork_shared.camera_normalization.domain_shift import GRAYSCALE_PHOTO, is_color_missing
from cork_shared.camera_normalization.numerics import (
    compute_median,
    interpolate_linear,
    locate_segments,
    solve_least_squares,
)
from cork_shared.camera_normalization.references import (
    HeadCorrespondence,
    get_training_statistics,
    identify_references,
    iter_unknown_head_messages,
    make_changed_message,
    select_correspondences,
)
from cork_shared.camera_normalization.statistics import (
    BAND_EDGES,
    CameraStatistics,
    compute_statistics_vector,
)
from cork_shared.camera_normalization.training_camera import (
    STORED_METRIC_NAMES,
    decode_image_quality,
)
from cork_shared.camera_normalization.transform import (
    CURVE_LEVELS,
    IDENTITY_CORRECTION,
    MIN_REFERENCE_COUNT,
    UNIT,
    CameraCorrection,
    CameraTransform,
)
from cork_shared.camera_normalization.uncertainty import FeatureValues, estimate_error
from cork_shared.core.fixed_point import ONE, clamp
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import ReferenceCork
from cork_shared.core.predictor import Predictor
from cork_shared.types import HeadRoi, LocalOptics
from cork_shared.vision.features.filters import Patch
from cork_shared.vision.jit.integer_math import IntArray
from cork_shared.vision.quality.metrics import MaterialCues

_KNOTS = np.array(CURVE_LEVELS)
# Weights go with the fourth root of a band's area, since grades depend on the narrow, dark bands.
_BAND_WEIGHTS = np.array(
    [isqrt(isqrt(UNIT**4 * width // 1000)) for width in np.diff(BAND_EDGES).tolist()]
)
# The penalty on a curve's second differences. Flare bends the dark end, so it is lower there.
_CURVATURE_WEIGHTS = np.where(_KNOTS[1:-1] <= 48 * 16, 24, 80)
_CURVATURE_PENALTY = _CURVATURE_WEIGHTS[:, None] * np.diff(
    np.diff(np.eye(len(_KNOTS), dtype=np.int64), axis=0) * UNIT // np.diff(_KNOTS)[:, None], axis=0
)
# A band's weight fades over 24 levels as it nears level 240, in 1/16 of a level.
_CLIPPING_LEVEL, _CLIPPING_FADE = 240 * 16, 24 * 16
_GREEN = 1
# The flare and pedestal gains are solved in steps of 1/256. Their priors keep them at 0 unless the
# references show the effect.
_GAIN_STEP_BITS, _GAIN_PRIOR_WEIGHTS = 8, np.array([25, 150])
_GAIN_STEP = UNIT >> _GAIN_STEP_BITS
# Below this level, the effect of flare is far from linear.
_MIN_FLARE_LEVEL = 24 * 16


def fit_tone(
    observed: IntArray, expected: IntArray, optics: IntArray, correction: CameraCorrection
) -> CameraCorrection:
    """Return `correction` with curves and local gains that map `observed` bands to `expected`.

    Both have shape (head, band, channel), and `observed` has already passed through `correction`.
    `optics` holds each head's `LocalOptics.flare` and `level`. Each head has its own exposure
    factor, which is estimated from the green channel, as are the gains.
    """
    fitted, exposures, curves = {}, np.full(len(observed), UNIT), correction.curves
    gains, steps = (
        np.array([correction.flare_gain, correction.pedestal_gain]),
        np.zeros(2, np.int64),
    )
    for channel in _GREEN, 0, 2:
        levels = interpolate_linear(
            observed[..., channel].ravel() >> 4, np.array(curves[channel]), _KNOTS
        )
        weights = _compute_band_weights(
            levels.reshape(len(observed), -1), expected[..., channel] >> 4
        )
        band_targets = expected[..., channel] * weights * exposures[:, None] // (16 * UNIT)
        rows = np.vstack([_build_design_matrix(levels, weights.ravel()), _CURVATURE_PENALTY])
        targets = np.append(band_targets.ravel(), np.zeros(len(_CURVATURE_PENALTY), np.int64))
        local_columns = np.zeros((len(rows), 2), np.int64)
        effects = _compute_local_effects(levels, optics, np.array(curves[channel]))
        local_columns[: len(levels)] = effects * weights.reshape(-1, 1) >> _GAIN_STEP_BITS
        if channel == _GREEN:
            prior_rows = np.pad(np.diag(_GAIN_PRIOR_WEIGHTS), ((0, 0), (len(_KNOTS), 0)))
            solution, exposures = _solve_with_exposures(
                np.vstack([np.hstack([rows, local_columns]), prior_rows]),
                np.append(targets, -_GAIN_PRIOR_WEIGHTS * gains // _GAIN_STEP),
                band_targets,
            )
            heights, steps = np.split(solution, [len(_KNOTS)])
        else:
            heights = solve_least_squares(rows, targets - local_columns @ steps)
        # A curve must be strictly increasing, so that it can be inverted.
        fitted[channel] = np.maximum.accumulate(heights - np.arange(len(heights)))
    flare_gain, pedestal_gain = (gains + steps * _GAIN_STEP).tolist()
    return replace(
        correction,
        curves=tuple(
            tuple((fitted[index] + np.arange(len(_KNOTS))).tolist()) for index in range(3)
        ),
        flare_gain=clamp(flare_gain, 0, 3 * UNIT),
        pedestal_gain=clamp(pedestal_gain, -UNIT, UNIT // 2),
    )


def _compute_local_effects(levels: IntArray, optics: IntArray, curve: IntArray) -> IntArray:
    """Return the change in `curve` at each of `levels` per unit flare gain and pedestal gain."""
    levels = levels.clip(_MIN_FLARE_LEVEL, WHITE_LEVEL)
    flares, pedestals = optics.repeat(len(_BAND_WEIGHTS), axis=0).T
    # From the derivative of level ** 2.2.
    changes = -np.array([flares * levels * 10 // (22 * LINEAR_BY_LEVEL[levels]), pedestals])
    low, high = (interpolate_linear(levels + step, _KNOTS, curve) for step in (-128, 128))
    return np.asarray((changes * (high - low) // 256).T)


def _compute_band_weights(levels: IntArray, expected: IntArray) -> IntArray:
    """Return each band's weight, which is low near white in either camera, where it may clip."""
    below_clipping = (_CLIPPING_LEVEL - np.maximum(levels, expected)).clip(
        _CLIPPING_FADE // 16, _CLIPPING_FADE
    )
    return np.asarray(_BAND_WEIGHTS * below_clipping // _CLIPPING_FADE)


def _build_design_matrix(levels: IntArray, weights: IntArray) -> IntArray:
    """Return one row per level, with its weight split between the two adjacent knots."""
    segment, offset, length = locate_segments(levels, _KNOTS)
    rows, row_indices = np.zeros((len(levels), len(_KNOTS)), np.int64), np.arange(len(levels))
    rows[row_indices, segment + 1] = weights * offset // length
    rows[row_indices, segment] = weights - rows[row_indices, segment + 1]
    return rows


def _solve_with_exposures(
    rows: IntArray, targets: IntArray, band_targets: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the solution for `rows`, and the heads' exposure factors, which average `UNIT`."""
    head_count = len(band_targets)
    exposure_columns = np.zeros((len(rows), head_count), np.int64)
    exposure_columns[
        np.arange(band_targets.size), np.arange(head_count).repeat(len(_BAND_WEIGHTS))
    ] = -band_targets.ravel()
    columns = (exposure_columns[:, :-1] - exposure_columns[:, -1:]) // UNIT
    solution = solve_least_squares(np.hstack([rows, columns]), targets)
    solution, exposure_offsets = np.split(solution, [rows.shape[1]])
    return solution, (UNIT + np.append(exposure_offsets, -exposure_offsets.sum())).clip(
        UNIT // 8, 8 * UNIT
    )


def compute_band_residuals(observed: IntArray, expected: IntArray) -> IntArray:
    """Return each head's RMS distance from the `expected` bands, in 1/10,000 of its mean level.

    Only green is used, since red clips in the highlights and blue in the shadows.
    """
    observed, expected = (bands[..., _GREEN] * _BAND_WEIGHTS for bands in (observed, expected))
    count = observed[0].size
    observed_normalized, expected_normalized = (
        10_000 * count * bands // bands.sum(axis=1, keepdims=True).clip(1)
        for bands in (observed, expected)
    )
    return np.asarray(
        np.sqrt(np.square(observed_normalized - expected_normalized).sum(axis=1) // count), np.int64
    )


# The fit has converged when the inliers have not changed for the first number of iterations.
_STABLE_ITERATIONS, _MAX_ITERATIONS = 2, 5
# A head is an outlier if its residual exceeds both the first number and the second times the
# median.
_MIN_DARKNESS_RESIDUAL, _DARKNESS_RESIDUAL_FACTOR = 800, 5
_MIN_BAND_RESIDUAL, _BAND_RESIDUAL_FACTOR = 150, 4
# In a tray, each head has its own light, focus and angle of view, so sound ones scatter more.
_TRAY_TOLERANCE = 3
_LOG_RATIO_UNIT = 1 << 14
# A filter that restored all of the finest detail would make the pores too dark.
_FINE_PERCENT = 40
# The change in the detail excess per 100 of each filter, on cork.
_DETAIL_PER_SOFTENING, _DETAIL_PER_SHARPENING = 1500, 850
# The shading that changes `CameraStatistics.shading` by one.
_SHADING_PER_STATISTIC = 14
# Less shading than this is noise, and not worth the time that it takes to apply.
_MIN_SHADING = 2

InlierMask = NDArray[np.bool_]


def fit_correction(
    patches: Sequence[Patch], optics: Sequence[LocalOptics | None], expected: CameraStatistics
) -> tuple[CameraCorrection, list[bool]]:
    """Return the correction that gives `patches` the `expected` statistics, and inlier flags."""
    correction, inliers = IDENTITY_CORRECTION, np.ones(len(patches), np.bool_)
    covariates = np.array([local[:2] if local else (0, 0) for local in optics])

    def update_tone(observed: CameraStatistics) -> CameraCorrection:
        bands = observed.bands[inliers], expected.bands[inliers]
        return fit_tone(*bands, covariates[inliers], correction)

    correction = update_tone(_measure_statistics(patches, optics, correction))
    stable_count = 0
    for _ in range(_MAX_ITERATIONS):
        observed = _measure_statistics(patches, optics, correction)
        correction = _update_filters(correction, observed, expected, inliers)
        correction = _update_shading_and_saturation(correction, observed, expected, inliers)
        observed = _measure_statistics(patches, optics, correction)
        previous_inliers, inliers = inliers, _find_inliers(observed, expected, None not in optics)
        correction = update_tone(observed)
        stable_count = stable_count + 1 if np.array_equal(inliers, previous_inliers) else 0
        if stable_count == _STABLE_ITERATIONS:
            break
    return correction, inliers.tolist()


def _find_inliers(
    observed: CameraStatistics, expected: CameraStatistics, is_tray: bool
) -> InlierMask:
    """Return which heads are unchanged.

    A chip or a spot darkens one head; a film distorts its bands.
    """
    darkness = _compute_log_ratios(observed.detail_energies[:, 2], expected.detail_energies[:, 2])
    darkness = np.abs(darkness - compute_median(darkness))
    bands = compute_band_residuals(observed.bands, expected.bands)
    tolerance = _TRAY_TOLERANCE if is_tray else 1
    max_darkness = max(
        tolerance * _MIN_DARKNESS_RESIDUAL, _DARKNESS_RESIDUAL_FACTOR * compute_median(darkness)
    )
    max_bands = max(tolerance * _MIN_BAND_RESIDUAL, _BAND_RESIDUAL_FACTOR * compute_median(bands))
    return np.asarray((darkness <= max_darkness) & (bands <= max_bands))


def _measure_statistics(
    patches: Sequence[Patch], optics: Sequence[LocalOptics | None], correction: CameraCorrection
) -> CameraStatistics:
    vectors = [
        compute_statistics_vector(apply_correction(patch, localize_correction(correction, local)))
        for patch, local in zip(patches, optics, strict=True)
    ]
    return CameraStatistics.from_vectors(np.array(vectors))


def _compute_log_ratios(observed: IntArray, expected: IntArray) -> IntArray:
    """Return approximately log(`observed` / `expected`), in 1/_LOG_RATIO_UNIT."""
    return np.asarray(2 * _LOG_RATIO_UNIT * (observed - expected) // (observed + expected).clip(1))


def _compute_mean_log_ratios(
    observed: IntArray, expected: IntArray, inliers: InlierMask
) -> list[int]:
    return [
        total // int(inliers.sum())
        for total in _compute_log_ratios(observed, expected)[inliers].sum(axis=0).tolist()
    ]


def _update_filters(
    correction: CameraCorrection,
    observed: CameraStatistics,
    expected: CameraStatistics,
    inliers: InlierMask,
) -> CameraCorrection:
    """Return `correction` with its softening or its sharpening refitted.

    Detail is taken relative to coarse detail, so that the tone curve has little effect on it. Only
    the net of a camera's blur and sharpening is observable, so only one of them is undone.
    """
    fine, medium, coarse = _compute_mean_log_ratios(
        observed.detail_energies, expected.detail_energies, inliers
    )
    excess = medium - coarse + (fine - coarse) * _FINE_PERCENT // 100
    excess += (
        correction.softening * _DETAIL_PER_SOFTENING
        - correction.sharpening * _DETAIL_PER_SHARPENING
    ) // 100
    return replace(
        correction,
        softening=clamp(100 * excess // _DETAIL_PER_SOFTENING, 0, UNIT),
        sharpening=clamp(-100 * excess // _DETAIL_PER_SHARPENING, 0, 3 * UNIT),
    )


def _update_shading_and_saturation(
    correction: CameraCorrection,
    observed: CameraStatistics,
    expected: CameraStatistics,
    inliers: InlierMask,
) -> CameraCorrection:
    shading_deficit = (
        int((expected.shading - observed.shading)[inliers].sum()) * _SHADING_PER_STATISTIC
    )
    shading = correction.shading + shading_deficit // (UNIT * int(inliers.sum()))
    color_gain = UNIT + correction.saturation
    color_gain -= (
        color_gain
        * _compute_mean_log_ratios(observed.hue_energy, expected.hue_energy, inliers)[0]
        // (2 * _LOG_RATIO_UNIT)
    )
    return replace(
        correction,
        shading=clamp(shading, -UNIT // 2, UNIT) if abs(shading) > _MIN_SHADING else 0,
        saturation=clamp(color_gain - UNIT, -UNIT // 2, UNIT // 2),
    )


# Gains stay within 10% of one. A larger one would come from a feature that the references hardly
# show.
_MAX_GAIN_DEVIATION = ONE // 10
# A fit fails if it would hold back more pieces than this, in thousandths. Training takes every
# piece, so there it fails above this error in darkness.
_MAX_UNSURE, _MAX_DARKNESS_ERROR = 800, 40


def fit_gains(
    observed: Sequence[FeatureValues], expected: Sequence[FeatureValues]
) -> dict[str, int]:
    """Return each feature's gain from `observed` to `expected` in 1/65536, unless it is one."""
    gains = {
        name: _fit_gain([head[name] for head in observed], [head[name] for head in expected])
        for name in sorted(observed[0].keys() & expected[0])
    }
    return {name: gain for name, gain in gains.items() if gain != ONE}


def _fit_gain(observed: list[int], expected: list[int]) -> int:
    """Return the ratio of the sums, shrunk towards one as far as the heads disagree on it."""
    total, deficit = sum(observed), sum(expected) - sum(observed)
    if total <= 0 or not deficit:
        return ONE
    scatter = sum(
        (target - value - value * deficit // total) ** 2
        for value, target in zip(observed, expected, strict=True)
    )
    deviation = ONE * deficit * max(deficit * deficit - scatter, 0) // (total * deficit * deficit)
    return ONE + clamp(deviation, -_MAX_GAIN_DEVIATION, _MAX_GAIN_DEVIATION)


def _compute_darkness_error(
    observed: Sequence[FeatureValues], expected: Sequence[FeatureValues]
) -> int:
    """Return the summed absolute error in darkness, in thousandths of the expected sum."""
    pairs = zip(observed, expected, strict=True)
    error = sum(abs(head["darkness"] - target["darkness"]) for head, target in pairs)
    return 1000 * error // max(sum(target["darkness"] for target in expected), 1)


POOR_FIT = Message(
    "this camera cannot be matched well, so too many pieces would change grade; "
    "lock its exposure, improve the light and the focus, and show the reference corks again",
    id="camera.match_poor",
)
NO_REFERENCES = Message(
    "the model has no reference corks; teach some, and train it again", id="camera.no_references"
)


def fit_camera_transform(
    references: Sequence[ReferenceCork],
    rois: Sequence[HeadRoi],
    feature_config: FeatureConfig,
    predictor: Predictor | None = None,
) -> CameraTransform:
    """Return the transform from the camera of `rois` to the one that captured `references`.

    With a `predictor`, it also estimates how many grades will change. A failed fit has an
    `abstain_reason`.
    """
    if not references:
        return CameraTransform(abstain_reason=NO_REFERENCES)
    identifications = identify_references(references, rois)
    pairs, exclusions = select_correspondences(references, rois, identifications)
    transform = CameraTransform(
        cameras=tuple(sorted({pair.roi.camera or "" for pair in pairs} - {""}))
    )
    if len(references) - len(exclusions) >= MIN_REFERENCE_COUNT:
        patches = [resample_roi(pair.roi) for pair in pairs]
        vectors = np.array([get_training_statistics(pair.reference_head) for pair in pairs])
        optics = [pair.roi.optics for pair in pairs]
        correction, inliers = fit_correction(
            patches, optics, CameraStatistics.from_vectors(vectors)
        )
        transform = structs.replace(transform, correction=correction, is_local=None not in optics)
        for pair, is_inlier in zip(pairs, inliers, strict=True):
            if not is_inlier:
                exclusions[pair.name] = make_changed_message(pair.name, transform.is_local)
    used_names = tuple(
        reference.name for reference in references if reference.name not in exclusions
    )
    messages = (*exclusions.values(), *iter_unknown_head_messages(rois, identifications))
    transform = structs.replace(transform, used_references=used_names, exclusion_messages=messages)
    if len(used_names) < MIN_REFERENCE_COUNT:
        return structs.replace(transform, abstain_reason=_make_too_few_message(len(used_names)))
    pairs = [pair for pair in pairs if pair.name in used_names]
    transform = _fit_quality_offsets(transform, pairs)
    return _fit_residual_gains(transform, pairs, feature_config, predictor)


def _fit_quality_offsets(
    transform: CameraTransform, pairs: Sequence[HeadCorrespondence]
) -> CameraTransform:
    offsets, scatter = {}, {}
    training_qualities = [decode_image_quality(pair.reference_head.image_quality) for pair in pairs]
    for name in (name for name in STORED_METRIC_NAMES if name not in MaterialCues._fields):
        values = [
            (getattr(pair.image_quality, name), getattr(training_quality, name))
            for pair, training_quality in zip(pairs, training_qualities, strict=True)
        ]
        if differences := [
            observed - expected
            for observed, expected in values
            if observed is not None and expected is not None
        ]:
            offsets[name] = compute_median(differences)
            scatter[name] = max(abs(difference - offsets[name]) for difference in differences)
    is_gray = is_color_missing(pairs[0].image_quality.saturation, training_qualities[0].saturation)
    return structs.replace(
        transform,
        offsets=offsets,
        scatter=scatter,
        abstain_reason=GRAYSCALE_PHOTO if is_gray else None,
    )


def _fit_residual_gains(
    transform: CameraTransform,
    pairs: Sequence[HeadCorrespondence],
    feature_config: FeatureConfig,
    predictor: Predictor | None,
) -> CameraTransform:
    requested_features = list_required_features(predictor, feature_config) if predictor else None
    observed = [
        compute_corrected_features(pair.roi, feature_config, transform, requested_features)[0]
        for pair in pairs
    ]
    expected = [pair.reference_head.values for pair in pairs]
    transform = structs.replace(transform, gains=fit_gains(observed, expected))
    observed = [apply_gains(values, transform.gains) for values in observed]
    if predictor:
        margin, unsure, changes = estimate_error(predictor, observed, expected)
        transform = structs.replace(transform, margin=margin, changes_per_thousand=changes)
        is_poor = unsure > _MAX_UNSURE
    else:
        # The published features have no darkness.
        is_poor = "darkness" in expected[0] and (
            _compute_darkness_error(observed, expected) > _MAX_DARKNESS_ERROR
        )
    abstain_reason = transform.abstain_reason or (POOR_FIT if is_poor else None)
    return structs.replace(transform, abstain_reason=abstain_reason)


def _make_too_few_message(count: int) -> Message:
    return Message(
        "only {count} reference corks can be used, and matching the camera needs {fewest}; "
        "show all of them, clean and whole",
        id="camera.too_few_references",
        count=count,
        fewest=MIN_REFERENCE_COUNT,
    )
