"""Detects from one head that the camera has changed, and bounds the effect on its features."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import structs

from cork_shared.camera_normalization.correction import (
    FeatureSelection,
    compute_corrected_features,
    is_correctable,
    measure_roi,
)
from cork_shared.camera_normalization.numerics import interpolate_linear
from cork_shared.camera_normalization.training_camera import (
    STORED_METRIC_NAMES,
    decode_image_quality,
)
from cork_shared.camera_normalization.transform import CameraCorrection, CameraTransform
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import TrainingCamera
from cork_shared.core.predictor import Prediction, Predictor
from cork_shared.photos.cameras import is_known_camera
from cork_shared.types import FeatureBounds, Head, HeadRoi, ImageQuality
from cork_shared.vision.quality.metrics import MaterialCues, compute_excess_noise

NOT_CORK = Message(
    "this does not look like cork; look at the piece, and take it out if it is not",
    id="piece.not_cork",
)

# The floor of each cue's spread from the median to the high value, from real cork. A small or
# uniform training set would otherwise make ordinary cork seem novel.
_MIN_SPREADS = MaterialCues(glints=220, shallowness=250, circles=155, symmetry=280, fibres=230)
# In percent of a spread: a cue counts above the first number, and the second limits a piece's
# total.
_CUE_THRESHOLD_PERCENT, _MAX_NOVELTY_PERCENT = 50, 320


# The medians of real stoppers, which stand in for a model of format 1.
_USUAL_CUES = MaterialCues(glints=-466, shallowness=50, circles=119, symmetry=0, fibres=285)


def is_not_cork(heads: Sequence[ImageQuality], camera: TrainingCamera | None) -> bool:
    """Return whether the material cues of a piece's `heads` are too far above the training range.

    Real cork can show one cue on one head. Other objects show several, or show them on both heads.
    """
    _, median, high = camera.quality_ranges if camera else [_USUAL_CUES._asdict()] * 3
    novelty_percent = 0
    for name, min_spread in _MIN_SPREADS._asdict().items():
        if name in median:
            spread = max(high[name] - median[name], min_spread)
            for head in heads:
                rise_percent = 100 * (getattr(head, name) - median[name]) // spread
                novelty_percent += max(rise_percent - _CUE_THRESHOLD_PERCENT, 0)
    return novelty_percent > _MAX_NOVELTY_PERCENT


GRAYSCALE_PHOTO = Message(
    "the photo is grey, and the model was taught in colour to see stains; use a colour photo",
    id="camera.grayscale",
)
FEW_COLORS = Message(
    "the photo has been reduced to a few colours; use the camera's own file, as JPEG or full PNG",
    id="camera.few_colors",
)
COLOR_SHIFT = Message(
    "the colours differ from those that were taught; check the light, "
    "or match the camera with reference corks",
    id="camera.color_shift",
)
SHARPENED = Message(
    "the picture is sharper than those that were taught; turn the camera's sharpening off, "
    "or match the camera with reference corks",
    id="camera.sharper",
)
SOFTER = Message(
    "the picture is softer than those that were taught; check the focus and the distance, "
    "or match the camera with reference corks",
    id="camera.softer",
)
FLARE = Message(
    "stray light veils the picture; clean the lens and shade it, "
    "or match the camera with reference corks",
    id="camera.stray_light",
)

# A metric has shifted only if it is the first number past the training range, and the second from
# the median. The second is about three standard deviations of real cork, for small training sets.
_MARGINS = {
    "softness": (6, 14),
    "spill": (6, 14),
    "crispness": (0, 380),
    "saturation": (40, 120),
    "backdrop": (32, 80),
}
# This much further below the range, `spill` is a dark halo, which shows that the camera sharpens.
_HALO_MARGIN = 25
# How far excess noise can lower the darkest spot, in percent of its standard deviation.
_DARKEST_NOISE_PERCENT = 150
# Above this saturation, training was in color. Below a fifth of it, a photo is grayscale.
_MIN_COLOR_SATURATION = 50
_MAX_PALETTE_SIZE = 256
# The crispness that a face loses per 100 of softness, and the maximum loss.
_CRISPNESS_PER_SOFTNESS, _MAX_CRISPNESS_LOSS = 280, 550
# The sharpening that undoes 100 of softness, and the softening that undoes minus 100.
_SHARPENING_PER_SOFTNESS, _SOFTENING_PER_SOFTNESS = 270, 300
# Sharpening is capped at the amount that undoes this much softness.
_MAX_CORRECTED_BLUR = 500
# The linear light of each level at gamma 2.2, in millionths of white. The added ramp makes it
# invertible.
_LEVELS = 16 * np.arange(256)
_LINEAR_LIGHTS = np.round(1e6 * (np.arange(256) / 255) ** 2.2).astype(np.int64) + np.arange(256)


class Adjustment(NamedTuple):
    """A correction for one head's apparent blur or flare, and the message that names the cause."""

    correction: CameraCorrection
    cause: Message
    # If false, the head may need no adjustment at all.
    is_certain: bool


class _Range(NamedTuple):
    low: int
    median: int
    high: int

    def widen(self, half_width: int) -> "_Range":
        """Return the range, extended to at least `half_width` on each side of the median."""
        low, median, high = self
        return _Range(min(low, median - half_width), median, max(high, median + half_width))


class ExpectedRanges:
    """The ranges of `ImageQuality` in which a head needs no correction beyond `transform`."""

    def __init__(self, camera: TrainingCamera, transform: CameraTransform) -> None:
        # A few references show only about half of a camera's scatter.
        ranges = {
            name: training_range.widen(2 * transform.scatter[name])
            if name in transform.scatter
            else training_range
            for name, training_range in _read_training_ranges(camera).items()
        }
        self._diameter, self._colors = ranges["diameter"], ranges["colours"]
        self._saturation = ranges["saturation"]
        self._background, self._darkest = ranges["backdrop"], ranges["darkest"]
        # These are `None` if most training heads could not measure them.
        self._softness, self._spill = ranges.get("softness"), ranges.get("spill")
        self._crispness = ranges.get("crispness")
        self._cameras = transform.cameras if transform.used_references else camera.names
        # A camera with high saturation also spreads the corks' saturations further apart.
        self._saturation_margin = abs(transform.offsets.get("saturation", 0)) // 3
        self._correction = transform.correction

    def find_abstain_reason(self, quality: ImageQuality, camera: str | None) -> Message | None:
        """Return the reason for a shift that only reference corks could correct, or `None`.

        `camera` is the name in the photo's EXIF data.
        """
        if camera and not is_known_camera(camera, self._cameras):
            return Message(
                "the photo is from a camera that the model does not know ({camera}); "
                "photograph the reference corks with it too, or teach with it",
                id="camera.unknown",
                camera=camera,
            )
        saturation = self._saturation
        if is_color_missing(quality.saturation, saturation.median):
            return GRAYSCALE_PHOTO
        is_trained_in_color = saturation.median != 0
        if is_trained_in_color:
            if quality.colours <= min(_MAX_PALETTE_SIZE, self._colors.low // 4):
                return FEW_COLORS
            margin = self._saturation_margin
            if not saturation.low - margin <= quality.saturation <= saturation.high + margin:
                return COLOR_SHIFT
        if self._has_halo(quality):
            return SHARPENED
        return self._find_unbounded_shift(quality)

    def _has_halo(self, quality: ImageQuality) -> bool:
        if (
            quality.softness is None
            or quality.spill is None
            or not (self._softness and self._spill)
        ):
            return False
        return (
            quality.softness < self._softness.low and quality.spill < self._spill.low - _HALO_MARGIN
        )

    def _find_unbounded_shift(self, quality: ImageQuality) -> Message | None:
        """Return a reason if two of blur, flare and noise occur, since they bias each other."""
        is_noisy = compute_excess_noise(quality.noise) > 0
        is_soft = self._estimate_rim_blur(quality) > 0
        if self._estimate_flare(quality) and (is_noisy or is_soft):
            return FLARE
        is_focus_unknown = quality.softness is None and quality.crispness is None
        return SOFTER if is_focus_unknown or (is_soft and is_noisy) else None

    def estimate_adjustment(self, quality: ImageQuality) -> Adjustment | None:
        """Return what would undo the head's apparent blur and flare, or `None`."""
        correction = self._correction
        rim_blur = self._estimate_rim_blur(quality)
        flare = self._estimate_flare(quality)
        blur = rim_blur or self._estimate_face_blur(quality)
        if blur > 0:
            sharpening = (
                correction.sharpening
                + min(blur, _MAX_CORRECTED_BLUR) * _SHARPENING_PER_SOFTNESS // 100
            )
            correction = replace(correction, sharpening=sharpening)
        elif blur < 0:
            correction = replace(
                correction, softening=correction.softening - blur * _SOFTENING_PER_SOFTNESS // 100
            )
        if flare:
            return Adjustment(_subtract_flare(correction, flare), FLARE, False)
        if blur > 0:
            return Adjustment(
                correction, SOFTER, rim_blur > 0 and self._is_certainly_blurred(quality)
            )
        return Adjustment(correction, SHARPENED, False) if blur else None

    def _estimate_rim_blur(self, quality: ImageQuality) -> int:
        """Return the rim's excess softness. A chamfer also softens it, but without spill."""
        if (
            quality.softness is None
            or quality.spill is None
            or not (self._softness and self._spill)
        ):
            return 0
        blur, spill = quality.softness - self._softness.median, quality.spill - self._spill.median
        if quality.softness < self._softness.low and quality.spill < self._spill.low:
            return blur
        if quality.softness <= self._softness.high or quality.spill <= self._spill.high:
            return 0
        blur = min(blur, 2 * spill)
        return 0 if self._is_face_too_sharp_for(quality, blur) else blur

    def _is_face_too_sharp_for(self, quality: ImageQuality, blur: int) -> bool:
        if (
            quality.crispness is None
            or self._crispness is None
            or compute_excess_noise(quality.noise)
        ):
            return False
        loss = min(blur * _CRISPNESS_PER_SOFTNESS // 100, _MAX_CRISPNESS_LOSS)
        max_crispness = (self._crispness.median + 3 * self._crispness.high) // 4 - loss
        return self._is_same_size(quality) and quality.crispness > max_crispness

    def _estimate_face_blur(self, quality: ImageQuality) -> int:
        """Return the excess softness from the face, for faint or variable rims."""
        if quality.crispness is None or self._crispness is None:
            return 0
        if quality.crispness >= self._crispness.low or not self._is_same_size(quality):
            return 0
        blur = (self._crispness.median - quality.crispness) * 100 // _CRISPNESS_PER_SOFTNESS
        if quality.softness is None:
            return blur
        # The added blur cannot exceed what the rim shows.
        rim_blur = quality.softness - self._softness.low if self._softness else quality.softness
        return min(blur, max(rim_blur, 0))

    def _is_certainly_blurred(self, quality: ImageQuality) -> bool:
        if not self._is_same_size(quality):
            return quality.diameter < self._diameter.median
        if quality.crispness is None or self._crispness is None:
            return False
        return quality.crispness < self._crispness.low

    def _is_same_size(self, quality: ImageQuality) -> bool:
        return 8 * abs(quality.diameter - self._diameter.median) < self._diameter.median

    def _estimate_flare(self, quality: ImageQuality) -> int:
        """Return the flare in linear light, or 0 if the darkest spot is too dark for it."""
        if quality.backdrop <= self._background.high:
            return 0
        flare = _convert_to_linear(quality.backdrop) - _convert_to_linear(self._background.median)
        darkest = (
            quality.darkest + compute_excess_noise(quality.noise) * _DARKEST_NOISE_PERCENT // 100
        )
        return (
            flare
            if 3 * (_convert_to_linear(darkest) - _convert_to_linear(self._darkest.low)) > 2 * flare
            else 0
        )


@lru_cache(maxsize=4)
def _read_training_ranges(camera: TrainingCamera) -> dict[str, _Range]:
    """Return each metric's range with its margins.

    One that training could not measure has no key.
    """
    lows, medians, highs = camera.quality_ranges
    median_quality, ranges = decode_image_quality(medians), {}
    for name in STORED_METRIC_NAMES:
        if (median := getattr(median_quality, name)) is not None:
            margin, half_width = _MARGINS.get(name, (0, 0))
            low, high = lows.get(name, median) - margin, highs.get(name, median) + margin
            ranges[name] = _Range(low, median, high).widen(half_width)
    return ranges


def check_without_ranges(quality: ImageQuality, is_trained_in_color: bool) -> Message | None:
    """Return a reason to abstain that holds through any camera, for a model of format 1."""
    is_gray = abs(quality.saturation) < _MIN_COLOR_SATURATION // 5
    if is_trained_in_color and is_gray:
        return GRAYSCALE_PHOTO
    if is_trained_in_color and quality.colours <= _MAX_PALETTE_SIZE // 2:
        return FEW_COLORS
    return SOFTER if quality.softness is None and quality.crispness is None else None


def is_color_missing(saturation: int, training_saturation: int) -> bool:
    """Return whether a photo is grayscale although the model was trained in color."""
    return (
        abs(saturation) < _MIN_COLOR_SATURATION // 5
        and abs(training_saturation) > _MIN_COLOR_SATURATION
    )


def _convert_to_linear(level: int) -> int:
    return int(interpolate_linear(np.array([max(level, 0)]), _LEVELS, _LINEAR_LIGHTS)[0])


def _subtract_flare(correction: CameraCorrection, flare: int) -> CameraCorrection:
    lights = interpolate_linear(np.array(correction.curves), _LEVELS, _LINEAR_LIGHTS)
    curves = interpolate_linear((lights - flare).clip(0), _LINEAR_LIGHTS, _LEVELS)
    return replace(correction, curves=tuple(map(tuple, curves.tolist())))


# The true correction lies between these percentages of a certain adjustment.
_MIN_ADJUSTMENT_PERCENT, _MAX_ADJUSTMENT_PERCENT = 85, 115
_HOLE_FEATURE = "largest_hole"


def measure_with_bounds(
    roi: HeadRoi,
    feature_config: FeatureConfig,
    camera: TrainingCamera,
    transform: CameraTransform,
    requested_features: FeatureSelection,
) -> Head:
    """Return the measured head. A camera shift sets its `abstain_reason` or `feature_bounds`."""
    head = measure_roi(roi, feature_config, transform, requested_features)
    expected_ranges = ExpectedRanges(camera, transform)
    abstain_reason = head.abstain_reason or expected_ranges.find_abstain_reason(
        head.image_quality, roi.camera
    )
    head = replace(
        head, abstain_reason=abstain_reason, is_normalized=bool(transform.used_references)
    )
    adjustment = (
        None if head.abstain_reason else expected_ranges.estimate_adjustment(head.image_quality)
    )
    if adjustment is None:
        return head
    if not is_correctable(feature_config):
        return replace(head, abstain_reason=adjustment.cause)
    adjusted = structs.replace(transform, correction=adjustment.correction)
    adjusted_values, _ = compute_corrected_features(
        roi, feature_config, adjusted, requested_features
    )

    def interpolate_values(percent: int) -> dict[str, int]:
        return {
            name: max(value + (adjusted_values[name] - value) * percent // 100, 0)
            for name, value in head.values.items()
        }

    values = lower = head.values
    if adjustment.is_certain:
        values, lower = adjusted_values, interpolate_values(_MIN_ADJUSTMENT_PERCENT)
    bounds = FeatureBounds(lower, interpolate_values(_MAX_ADJUSTMENT_PERCENT), adjustment.cause)
    return replace(head, values=values, feature_bounds=bounds)


def drop_unconfirmed_holes(heads: Sequence[Head]) -> Sequence[Head]:
    """Return `heads` without the holes that only one normalized head shows.

    Another camera can give a deep pit the background's color, but a real hole shows on both heads.
    """
    if all(head.values.get(_HOLE_FEATURE) for head in heads):
        return heads
    return [
        replace(head, values=head.values | {_HOLE_FEATURE: 0})
        if head.is_normalized and head.values.get(_HOLE_FEATURE)
        else head
        for head in heads
    ]


def check_feature_bounds(
    predictor: Predictor, heads: Sequence[Head], decision: Prediction
) -> Message | None:
    """Return a reason to abstain if the heads' feature bounds span two grades, or `None`."""
    bounds = [head.feature_bounds for head in heads if head.feature_bounds]
    if not bounds or not (decision.is_confident or decision.is_ambiguous):
        return None
    lower = [head.feature_bounds.lower if head.feature_bounds else head.values for head in heads]
    upper = [head.feature_bounds.upper if head.feature_bounds else head.values for head in heads]
    for extreme in predictor.predict(lower), predictor.predict(upper):
        if extreme.grade != decision.grade or not (extreme.is_confident or extreme.is_ambiguous):
            return bounds[0].cause
    return None
