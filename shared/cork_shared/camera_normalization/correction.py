"""Applies a camera transform to a head in integers, and measures the corrected head."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from cork_shared import vision
from cork_shared.camera_normalization.transform import (
    CURVE_LEVELS,
    IDENTITY_CORRECTION,
    UNIT,
    UNIT_BITS,
    CameraCorrection,
    CameraTransform,
    Curves,
)
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.fixed_point import FRACTION_BITS, clamp
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.predictor import Predictor
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.types import PIXEL, Circle, Head, HeadRoi, ImageQuality, LocalOptics
from cork_shared.vision.features.defect_detection import find_defects
from cork_shared.vision.features.extract import compute_robust_features
from cork_shared.vision.features.filters import (
    HEAD_DIAMETER,
    MARGIN,
    PATCH_SIZE,
    ROW_STARTS,
    Patch,
    clamp_int32,
    mul_int32,
    smooth_patch,
    to_int32,
)
from cork_shared.vision.features.holes import Holes, find_holes
from cork_shared.vision.features.normalize import (
    LEVEL_SCALE,
    NormalizedPatch,
    normalize_head,
    resample_head,
    split_channels,
)
from cork_shared.vision.features.print_detection import compute_print_score
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray, rgb_to_gray, to_pixel_array
from cork_shared.vision.jit.integer_math import IntArray
from cork_shared.vision.quality.checks import BLURRED
from cork_shared.vision.quality.metrics import measure_material_cues
from cork_shared.vision.quality.tone import measure_tone_cues

WHITE_LEVEL = 255 * LEVEL_SCALE
_HALF_UNIT = 1 << UNIT_BITS - 1
# A lens blurs linear light, which is nearly the square of the level. The squares fill 15 bits.
_SQUARE_BITS = 9
_MAX_LINEAR_LIGHT = WHITE_LEVEL**2 >> _SQUARE_BITS
_LEVEL_BY_LINEAR_LIGHT = np.searchsorted(
    np.arange(WHITE_LEVEL + 1) * np.arange(1, WHITE_LEVEL + 2),
    np.arange(_MAX_LINEAR_LIGHT + 1) << _SQUARE_BITS,
).astype(np.int16)
# Flare is small against the dark levels, so it needs the exact gamma of 2.2. White is 65535.
_WHITE_LIGHT = 65535
LINEAR_BY_LEVEL = np.round(_WHITE_LIGHT * (np.arange(WHITE_LEVEL + 1) / WHITE_LEVEL) ** 2.2).astype(
    np.int32
)
# The sharpening that undoes 100 of softness at the rim, overall and in one direction.
_SHARPENING_PER_SOFTNESS, _DIRECTIONAL_SHARPENING_PER_SOFTNESS = 750, 520
_MAX_SHARPENING, _MAX_CORRECTABLE_SOFTNESS = 4 * UNIT, 520
_DOUBLED_OFFSETS = 2 * np.arange(PATCH_SIZE, dtype=np.int32) + 1 - PATCH_SIZE
# The squared distance from the center, which is `UNIT` at the rim.
RADIUS_SQUARED = (
    (np.add.outer(_DOUBLED_OFFSETS**2, _DOUBLED_OFFSETS**2) << UNIT_BITS) // HEAD_DIAMETER**2
).astype(np.int16)
_HEAD_RADIUS_SQUARED = RADIUS_SQUARED[MARGIN:-MARGIN].ravel().copy()


def apply_correction(channels: Patch, correction: CameraCorrection) -> Patch:
    """Return `channels` with the camera's processing undone, and then its lens and lamp."""
    if correction == IDENTITY_CORRECTION:
        return channels
    processing = correction.softening, correction.saturation
    tables = build_lookup_tables(correction.curves)
    if correction.flare or correction.pedestal:
        tables = _prepend_flare_removal(tables, correction.flare, correction.pedestal)
    sharpening = correction.sharpening, correction.axial_sharpening, correction.diagonal_sharpening
    return _correct_channels(channels, *processing, tables, *sharpening, correction.shading)


def localize_correction(
    correction: CameraCorrection, optics: LocalOptics | None
) -> CameraCorrection:
    """Return the `correction` of a photo, adapted to a head with `optics`."""
    if optics is None:
        return correction
    axial, diagonal = (
        clamp(softness * _DIRECTIONAL_SHARPENING_PER_SOFTNESS // 100, -2 * UNIT, 2 * UNIT)
        for softness in (optics.axial_softness, optics.diagonal_softness)
    )
    sharpening = correction.sharpening + optics.softness * _SHARPENING_PER_SOFTNESS // 100
    return replace(
        correction,
        flare=optics.flare * correction.flare_gain // UNIT,
        pedestal=optics.level * correction.pedestal_gain // UNIT,
        sharpening=clamp(sharpening, -UNIT, _MAX_SHARPENING),
        axial_sharpening=axial,
        diagonal_sharpening=diagonal,
    )


@jit_kernel
def _prepend_flare_removal(tables: Patch, flare: int, pedestal: int) -> Patch:
    """Return lookup tables that subtract `flare` and `pedestal`, and then apply `tables`."""
    out, corrected = np.empty((3, WHITE_LEVEL + 1), np.int16), 0
    for level in range(WHITE_LEVEL + 1):
        while (
            corrected < WHITE_LEVEL and LINEAR_BY_LEVEL[corrected] < LINEAR_BY_LEVEL[level] - flare
        ):
            corrected += 1
        for channel in range(3):
            out[channel, level] = tables[channel, min(max(corrected - pedestal, 0), WHITE_LEVEL)]
    return out


@lru_cache(maxsize=8)
def build_lookup_tables(curves: Curves) -> Patch:
    """Return the (3, WHITE_LEVEL + 1) levels that the training camera would have given."""
    return np.array(
        [_build_lookup_table(np.array(CURVE_LEVELS), np.array(curve)) for curve in curves], np.int16
    )


def _build_lookup_table(knots: IntArray, heights: IntArray) -> IntArray:
    gaps = np.diff(knots)
    slopes = np.append(0, np.repeat((np.diff(heights) << 16) // gaps, gaps))
    return np.asarray((heights[0] + (np.cumsum(slopes) + (1 << 15) >> 16)).clip(0, WHITE_LEVEL))


@jit_kernel
def _correct_channels(
    channels: Patch,
    softening: int,
    saturation: int,
    tables: Patch,
    sharpening: int,
    axial: int,
    diagonal: int,
    shading: int,
) -> Patch:
    gray, out = (
        _convert_to_gray(channels),
        np.empty((len(channels), PATCH_SIZE, PATCH_SIZE), np.int16),
    )
    for channel in range(len(channels)):
        _undo_processing(
            channels[channel], gray, softening, saturation, _flatten_head_rows(out[channel])
        )
        _apply_lookup_table(out[channel], tables[channel if len(channels) > 1 else 1])
    if sharpening or axial or diagonal or shading:
        deltas = _compute_sharpening_deltas(_convert_to_gray(out), sharpening, axial, diagonal)
        for channel in range(len(channels)):
            _undo_optics(_flatten_head_rows(out[channel]), deltas, shading)
    return out


@jit_inline
def _convert_to_gray(channels: Patch) -> Patch:
    reds, greens, blues = split_channels(channels)
    red = _flatten_head_rows(reds)
    green = _flatten_head_rows(greens)
    blue = _flatten_head_rows(blues)
    gray = np.empty(len(red), np.int16)
    for i in range(len(gray)):
        gray[i] = rgb_to_gray(red[i], green[i], blue[i])
    return gray


@jit_inline
def _flatten_head_rows(patch: Patch) -> Patch:
    """Return the rows that hold the head as one 1-D view, which vectorizes best."""
    return patch.reshape(-1)[MARGIN * PATCH_SIZE : -MARGIN * PATCH_SIZE]


@jit_inline
def _undo_processing(
    patch: Patch, gray: Patch, softening: int, saturation: int, out: Patch
) -> None:
    levels = _flatten_head_rows(patch)
    smoothed = _flatten_head_rows(smooth_patch(smooth_patch(patch)) if softening else patch)
    for i in range(len(out)):
        delta = mul_int32(smoothed[i] - levels[i], softening) + mul_int32(
            levels[i] - gray[i], saturation
        )
        out[i] = clamp_int32(levels[i] + (to_int32(delta + _HALF_UNIT) >> UNIT_BITS), WHITE_LEVEL)


@jit_inline
def _compute_sharpening_deltas(gray: Patch, sharpening: int, axial: int, diagonal: int) -> Patch:
    """Return the change in each pixel's level when its linear light is sharpened."""
    patch = np.zeros((PATCH_SIZE, PATCH_SIZE), np.int16)
    light = _flatten_head_rows(patch)
    if sharpening or axial or diagonal:
        for i in range(len(light)):
            light[i] = (
                to_int32(mul_int32(gray[i], gray[i]) + (1 << _SQUARE_BITS - 1)) >> _SQUARE_BITS
            )
        smoothed_light = _flatten_head_rows(smooth_patch(patch))
        directional = _compute_directional_deltas(patch, axial, diagonal)
        for i in range(len(light)):
            delta = mul_int32(light[i] - smoothed_light[i], sharpening) + directional[i]
            light[i] = clamp_int32(
                light[i] + (to_int32(delta + _HALF_UNIT) >> UNIT_BITS), _MAX_LINEAR_LIGHT
            )
        _apply_lookup_table(patch, _LEVEL_BY_LINEAR_LIGHT)
        for i in range(len(light)):
            light[i] -= gray[i]
    return light


@jit_inline
def _compute_directional_deltas(light: Patch, axial: int, diagonal: int) -> NDArray[np.int32]:
    """Return `axial` (Lyy - Lxx) / 4 - `diagonal` Lxy / 2 for the rows that hold the head.

    That is the scale of the unsharp mask, which is -(Lxx + Lyy) / 4.
    """
    above = light.reshape(-1)[(MARGIN - 1) * PATCH_SIZE - 1 :]
    center, below = above[PATCH_SIZE:], above[2 * PATCH_SIZE :]
    deltas = np.empty(HEAD_DIAMETER * PATCH_SIZE, np.int32)
    for i in range(len(deltas)):
        across = above[i + 1] + below[i + 1] - center[i] - center[i + 2]
        mixed = above[i + 2] + below[i] - above[i] - below[i + 2]
        deltas[i] = to_int32(mul_int32(across, 2 * axial) + mul_int32(mixed, diagonal)) >> 3
    return deltas


@jit_inline
def _undo_optics(levels: Patch, deltas: Patch, shading: int) -> None:
    for i in range(len(levels)):
        sharpened = to_int32(levels[i] + deltas[i])
        shading_gain = to_int32(mul_int32(_HEAD_RADIUS_SQUARED[i], shading)) >> 4
        delta = to_int32(mul_int32(sharpened, shading_gain) + (1 << 15)) >> 2 * UNIT_BITS - 4
        levels[i] = clamp_int32(sharpened + delta, WHITE_LEVEL)


@jit_inline
def _apply_lookup_table(patch: Patch, table: Patch) -> None:
    """Map `patch` through `table` in place, and set the pixels outside the head to 0."""
    for y in range(PATCH_SIZE):
        row, first = patch[y], ROW_STARTS[y]
        for x in range(first):
            row[x] = row[PATCH_SIZE - 1 - x] = 0
        inside = row[first : PATCH_SIZE - first]
        for x in range(len(inside)):
            inside[x] = table[np.uint16(inside[x])]


IDENTITY_TRANSFORM = CameraTransform()
# The names of the features to measure; `None` selects all.
FeatureSelection = frozenset[str] | None


def list_required_features(predictor: Predictor, feature_config: FeatureConfig) -> FeatureSelection:
    """Return the features that `predictor` needs, and those that a later model may regrade with."""
    feature_set = FEATURE_SETS.get(feature_config.feature_set)
    logged_names = (
        (
            *feature_set.base_features,
            *feature_set.candidate_features,
            *feature_set.displayed_features,
        )
        if feature_set
        else ()
    )
    return frozenset([*predictor.list_features(), *logged_names])


def measure_roi(
    roi: HeadRoi,
    feature_config: FeatureConfig,
    transform: CameraTransform | None = None,
    requested_features: FeatureSelection = None,
) -> Head:
    """Return the head of `roi` as the training camera would have measured it.

    Raises `InputRejectedError` if the image fails the quality checks.
    """
    transform = transform or IDENTITY_TRANSFORM
    image_quality = vision.conditions(roi.frame, roi.circle)
    is_blur_undone = transform.is_local and is_blur_correctable(roi, image_quality)
    image_quality = subtract_offsets(image_quality, transform.offsets)
    reason = vision.unfit_reason(roi.frame, roi.circle, image_quality)
    if reason and not (reason is BLURRED and is_blur_undone):
        raise InputRejectedError(reason, roi.file)
    values, patch = compute_corrected_features(roi, feature_config, transform, requested_features)
    cues = measure_material_cues(patch.intensity, patch.downsampled)
    return Head(
        roi.circle,
        values,
        image_quality._replace(**cues._asdict()),
        transform.abstain_reason,
        margin=transform.margin,
        optics=roi.optics,
        tone_cues=measure_tone_cues(patch.channels, patch.downsampled),
        print_score=compute_print_score(patch.intensity, patch.smoothed),
        defects=find_defects(patch, roi.circle, feature_config.diameter_um, values),
    )


def is_blur_correctable(roi: HeadRoi, image_quality: ImageQuality) -> bool:
    """Return whether `roi` is a tray's head whose blur the local correction can undo."""
    softness = image_quality.softness
    return roi.optics is not None and softness is not None and softness <= _MAX_CORRECTABLE_SOFTNESS


def subtract_offsets(image_quality: ImageQuality, offsets: dict[str, int]) -> ImageQuality:
    """Return `image_quality` minus `offsets`. A metric that is not measurable stays `None`."""
    return image_quality._replace(
        **{
            name: value - offset
            for name, offset in offsets.items()
            if (value := getattr(image_quality, name)) is not None
        }
    )


def compute_corrected_features(
    roi: HeadRoi,
    feature_config: FeatureConfig,
    transform: CameraTransform,
    requested_features: FeatureSelection = None,
) -> tuple[dict[str, int], NormalizedPatch]:
    """Return the features of `roi` after `transform`, in 1/65536, and its normalized patch."""
    pixels, circle, correction = to_pixel_array(roi.frame), roi.circle, transform.correction
    if transform.is_local:
        correction = localize_correction(correction, roi.optics)
    correct = partial(apply_correction, correction=correction)
    patch = normalize_head(
        pixels, circle, correct, _find_corrected_holes(pixels, circle, correction)
    )
    if is_correctable(feature_config):
        values = compute_robust_features(patch, circle, feature_config, requested_features)
    else:
        values = vision.measure_head(pixels, circle, feature_config).values
    return apply_gains(values, transform.gains), patch


def is_correctable(feature_config: FeatureConfig) -> bool:
    """Return whether a correction applies. The published features are defined on raw pixels."""
    return feature_config.feature_set == "robust"


def apply_gains(values: dict[str, int], gains: dict[str, int]) -> dict[str, int]:
    """Return `values`, each multiplied by its gain in 1/65536 if it has one."""
    return values | {
        name: values[name] * gains[name] >> FRACTION_BITS for name in gains.keys() & values
    }


def resample_roi(roi: HeadRoi) -> Patch:
    return resample_head(to_pixel_array(roi.frame), *roi.circle)


def _find_corrected_holes(
    pixels: PixelArray, circle: Circle, correction: CameraCorrection
) -> Holes:
    """Return the holes that also show after the tone curve; flare makes pits resemble them."""
    holes = find_holes(pixels, circle)
    if not holes.areas or correction.curves == IDENTITY_CORRECTION.curves:
        return holes
    # The crop includes the ring on which the background is sampled.
    x, y, crop_radius = circle.x // PIXEL, circle.y // PIXEL, circle.radius * 9 // (8 * PIXEL) + 8
    left, top = max(x - crop_radius, 0), max(y - crop_radius, 0)
    crop = pixels[top : y + crop_radius, left : x + crop_radius]
    green_table = (
        build_lookup_tables(correction.curves)[1, ::LEVEL_SCALE] + LEVEL_SCALE // 2
    ) // LEVEL_SCALE
    levels = bytearray(crop.tobytes()).translate(green_table.astype(np.uint8).tobytes())
    corrected_crop = np.frombuffer(levels, np.uint8).reshape(crop.shape)
    return find_holes(
        corrected_crop, Circle(circle.x - left * PIXEL, circle.y - top * PIXEL, circle.radius)
    )
