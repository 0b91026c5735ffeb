"""More blur, flare or noise never yields a grade for a cork that was rejected with less."""

from functools import cache
from itertools import product

import numpy as np
import pytest

from cork_host.synthetic.trays import Board, make_tray
from cork_shared import vision
from cork_shared.camera_normalization.correction import subtract_offsets
from cork_shared.camera_normalization.domain_shift import FLARE, SHARPENED, SOFTER, ExpectedRanges
from cork_shared.camera_normalization.training_camera import (
    decode_image_quality,
    encode_image_quality,
    fit_training_camera,
)
from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.pipeline import detect_head_rois
from cork_shared.types import ImageQuality
from cork_shared.vision.quality.checks import BLURRED, TOO_NOISY
from tests.support import camera_distortions as cameras
from tests.support.camera_distortions import (
    NEW_PIECES,
    REFERENCES,
    apply_distortions,
    detect_reference_heads,
    get_training_image_quality,
    make_reference_grader,
    render_piece,
    train_reference_model,
)

MATCHED_SIGMA = 0.8


def add_noise(frames, level):
    rng = np.random.default_rng(level)
    noisy = (frame + level * rng.standard_normal(frame.shape, np.float32) for frame in frames)
    return [np.clip(frame + 0.5, 0, 255).astype(np.uint8) for frame in noisy]


def iterate_degraded(frames, sigmas, flares, noise_levels):
    for sigma in sigmas:
        blurred = apply_distortions(frames, cameras.make_blur(sigma))
        for flare in flares:
            flared = apply_distortions(blurred, cameras.make_flare(flare)) if flare else blurred
            for level in noise_levels:
                yield (sigma, flare, level), add_noise(flared, level) if level else flared


def find_violations(is_graded):
    """Return the (milder, worse) degradations of which only the worse was graded."""
    return [
        (milder, worse)
        for milder, worse in product(is_graded, repeat=2)
        if is_graded[worse] and not is_graded[milder] and min(np.subtract(worse, milder)) >= 0
    ]


@cache
def fit_soft_camera():
    return make_reference_grader().fit_transform(
        detect_reference_heads(cameras.make_blur(MATCHED_SIGMA))
    )


@pytest.mark.parametrize("piece", NEW_PIECES[:3])
def test_grade_piece_is_monotonic_in_degradation(piece):
    grader, unmatched, matched = make_reference_grader(), {}, {}
    grid = (0, MATCHED_SIGMA, 1.4, 3, 5), (0, 0.02, 0.1), (0, 6, 24)
    for amounts, frames in iterate_degraded(render_piece(*piece), *grid):
        unmatched[amounts] = grader.grade(frames).piece.status == "graded"
        if amounts[0] >= MATCHED_SIGMA:
            matched[amounts] = (
                grader.grade(frames, transform=fit_soft_camera()).piece.status == "graded"
            )
    assert unmatched[0, 0, 0]
    assert matched[MATCHED_SIGMA, 0, 0]
    assert find_violations(unmatched) == find_violations(matched) == []


@pytest.mark.parametrize("sigma", [3, 5, 8])
def test_grade_piece_rejects_heavy_blur_despite_transform(sigma):
    frames = apply_distortions(render_piece(*NEW_PIECES[1]), cameras.make_blur(sigma))
    verdict = make_reference_grader().grade(frames, transform=fit_soft_camera()).piece
    assert (verdict.status, verdict.reason) == ("refused", BLURRED)


@cache
def make_test_tray(has_references):
    """The references fill the first holes; the last row holds none."""
    pieces = [*(REFERENCES.values() if has_references else ()), *NEW_PIECES][:11]
    return make_tray(pieces, Board(3, 4), (1100, 880), grades=cameras.GRADE_COUNT)


def grade_tray(photos, frames, transform=None):
    """Return the status of each cork in `photos`."""
    result = make_reference_grader().grade(frames, transform=transform)
    statuses = ["refused"] * len(photos.circles)
    centers = np.array([first[:2] for first, _ in photos.circles])
    for piece in result.pieces:
        if (cork := piece.cork) and cork.circles[0]:
            distances = np.hypot(*(centers - np.divide(cork.circles[0][:2], 256)).T)
            statuses[distances.argmin()] = piece.status
    return statuses


@pytest.mark.parametrize("has_references", [True, False])
def test_grade_tray_is_monotonic_in_degradation(has_references):
    """Only the last three corks are degraded, as by a corner that is out of focus."""
    photos = make_test_tray(has_references)
    frames, transform = apply_distortions(photos.frames, cameras.make_blur(0.6)), None
    if not has_references:
        grader = make_reference_grader()
        reference_frames = apply_distortions(make_test_tray(True).frames, cameras.make_blur(0.6))
        transform = grader.grade(reference_frames).transforms[0]
    windows = [
        (
            side,
            tuple(
                slice(int(coordinate - 1.15 * radius), int(coordinate + 1.15 * radius))
                for coordinate in (y, x)
            ),
        )
        for heads in photos.circles[-3:]
        for side, (x, y, radius) in enumerate(heads)
    ]
    crops, statuses = [frames[side][window] for side, window in windows], {}
    for amounts, degraded in iterate_degraded(crops, (0, 1.5, 4), (0, 0.05), (0, 20)):
        degraded_frames = [frame.copy() for frame in frames]
        for (side, window), crop in zip(windows, degraded, strict=True):
            degraded_frames[side][window] = crop
        statuses[amounts] = grade_tray(photos, degraded_frames, transform)[-3:]
    assert "graded" in statuses[0, 0, 0]
    assert statuses[4, 0, 0] == ["refused"] * 3
    for index in range(3):
        assert find_violations({key: row[index] == "graded" for key, row in statuses.items()}) == []


@pytest.mark.parametrize("level", [3, 6, 12, 24])
def test_conditions_estimate_the_added_noise(level):
    roi, _ = detect_head_rois(add_noise(render_piece(*NEW_PIECES[1]), level))
    image_quality = vision.conditions(roi.frame, roi.circle)
    assert image_quality.noise / 16 == pytest.approx(np.hypot(level, 2), rel=0.25)
    assert vision.unfit_reason(roi.frame, roi.circle) == (TOO_NOISY if level > 9 else None)


def test_conditions_of_a_flat_frame_are_none_with_any_offset():
    roi, _ = detect_head_rois(render_piece(*NEW_PIECES[1]))
    flat = np.full_like(roi.frame, 120)
    offsets = {"softness": 150, "spill": 150, "crispness": -400}
    image_quality = subtract_offsets(vision.conditions(flat, roi.circle), offsets)
    assert (image_quality.softness, image_quality.spill, image_quality.crispness) == (
        None,
        None,
        None,
    )
    assert vision.rim_sharpness(flat, roi.circle) is None
    assert vision.unfit_reason(flat, roi.circle, image_quality) == BLURRED


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"softness": 0, "spill": -150}, SHARPENED),
        ({"softness": -20, "spill": -150}, SHARPENED),
        ({"softness": None, "spill": None, "crispness": None}, SOFTER),
        ({"softness": 300, "spill": 140, "noise": 100}, SOFTER),
        ({"backdrop": 800, "darkest": 900, "noise": 100}, FLARE),
    ],
)
def test_find_abstain_reason_for_extreme_metrics(changes, expected):
    camera = train_reference_model().camera
    image_quality = decode_image_quality(camera.quality_ranges[1])._replace(**changes)
    assert (
        ExpectedRanges(camera, CameraTransform()).find_abstain_reason(image_quality, None)
        == expected
    )


def test_encode_image_quality_distinguishes_none_from_zero():
    assert decode_image_quality(encode_image_quality(ImageQuality())) == ImageQuality()
    measured = decode_image_quality(
        encode_image_quality(ImageQuality(softness=0, spill=0, crispness=0))
    )
    assert None not in measured


def test_fit_training_camera_ignores_unmeasurable_rims():
    measured = get_training_image_quality()
    faint = [head._replace(softness=None, spill=None) for head in measured]

    def fit_softness_range(image_quality):
        bounds = fit_training_camera(image_quality, [], []).quality_ranges
        return [decode_image_quality(bound).softness for bound in bounds]

    assert fit_softness_range(measured + faint[:20]) == fit_softness_range(measured)
    assert fit_softness_range(measured[:20] + faint) == [None] * 3
