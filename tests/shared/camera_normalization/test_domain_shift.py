"""Without reference corks, a changed camera gives the same grade or none."""

from dataclasses import replace

import numpy as np
import pytest

from cork_shared.camera_normalization import domain_shift
from cork_shared.camera_normalization.training_camera import MIXED_SETUPS, detect_mixed_cameras
from cork_shared.core.fixed_point import ONE
from cork_shared.core.message import Message
from cork_shared.pipeline import SAME_HEAD_TWICE, detect_head_rois, measure_piece
from cork_shared.scene import PieceResult
from cork_shared.types import FeatureBounds
from tests.support import camera_distortions as cameras
from tests.support.camera_distortions import (
    FEATURE_CONFIG,
    NEW_PIECES,
    apply_distortions,
    compute_distance_mm,
    detect_reference_heads,
    get_training_image_quality,
    make_reference_grader,
    render_piece,
)
from tests.support.scenes import to_gray


def grade_before_and_after(change, transform=None):
    grader = make_reference_grader()
    pieces = [render_piece(*piece) for piece in NEW_PIECES]
    return [
        (grader.grade(frames).piece, grader.grade(change(frames), transform=transform).piece)
        for frames in pieces
    ]


def test_grade_through_training_camera_has_no_abstain_reason():
    for before, _ in grade_before_and_after(lambda frames: frames):
        assert not any(head.abstain_reason for head in before.heads)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (cameras.make_blur(0.5), domain_shift.SOFTER),
        (cameras.make_blur(0.9), domain_shift.SOFTER),
        (cameras.make_downscale(0.6), domain_shift.SOFTER),
        (cameras.make_flare(0.01), domain_shift.FLARE),
    ],
)
def test_grade_keeps_grade_or_abstains_under_blur_and_flare(change, cause):
    pairs = grade_before_and_after(lambda frames: apply_distortions(frames, change))
    assert all(after.grade == before.grade for before, after in pairs if after.status == "graded")
    assert any(after.status == "graded" for _, after in pairs)
    causes = [
        head.feature_bounds.cause
        for _, after in pairs
        for head in after.heads
        if head.feature_bounds
    ]
    assert causes.count(cause) > 1.5 * len(pairs)


def test_grade_detects_blur_added_after_fit():
    transform = make_reference_grader().fit_transform(
        detect_reference_heads(cameras.make_contrast_curve(0.3))
    )
    blurred = (cameras.make_blur(0.8), cameras.make_contrast_curve(0.3))
    pairs = grade_before_and_after(lambda frames: apply_distortions(frames, *blurred), transform)
    assert all(after.grade == before.grade for before, after in pairs if after.status == "graded")
    assert all(any(head.feature_bounds for head in after.heads) for _, after in pairs)


def test_predict_abstains_if_bounds_span_two_grades():
    grader = make_reference_grader()
    good, poor = (grader.grade(render_piece(grade, 200 + grade)).piece.heads for grade in (0, 3))
    heads = [
        replace(head, feature_bounds=FeatureBounds(head.values, other.values, domain_shift.SOFTER))
        for head, other in zip(good, poor, strict=True)
    ]
    verdict = grader.predict(PieceResult("measured", heads=tuple(heads)))
    assert (verdict.status, verdict.grade, verdict.reason) == ("unsure", "A", domain_shift.SOFTER)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda frames: apply_distortions(frames, cameras.make_sharpening(0.6)),
            domain_shift.SHARPENED,
        ),
        (
            lambda frames: apply_distortions(frames, cameras.make_saturation(1.4)),
            domain_shift.COLOR_SHIFT,
        ),
        (
            lambda frames: apply_distortions(frames, cameras.quantize_palette),
            domain_shift.FEW_COLORS,
        ),
        (
            lambda frames: apply_distortions(frames, cameras.make_saturation(0)),
            domain_shift.GRAYSCALE_PHOTO,
        ),
        (lambda frames: [to_gray(frame) for frame in frames], domain_shift.GRAYSCALE_PHOTO),
    ],
)
def test_grade_abstains_with_cause_of_uncorrectable_shift(change, reason):
    verdict = make_reference_grader().grade(change(render_piece(1, 201))).piece
    assert (verdict.status, verdict.reason) == ("unsure", reason)
    assert verdict.confidence <= 1 / cameras.GRADE_COUNT


def test_grade_distinguishes_chamfer_from_blur():
    def add_chamfer(frames):
        for roi in detect_head_rois(frames):
            inside = 12 - compute_distance_mm(roi)
            gain = np.where(inside > -0.1, np.clip(0.5 + inside, 0.5, 1), 1)
            yield (roi.frame * gain[..., None]).astype(np.uint8)

    pairs = grade_before_and_after(lambda frames: list(add_chamfer(frames)))
    assert all(
        (after.status, after.grade) == (before.status, before.grade) for before, after in pairs
    )


def test_grade_distinguishes_background_from_flare():
    def set_gray_background(frames):
        return [
            np.where(compute_distance_mm(roi)[..., None] > 12.1, np.uint8(55), roi.frame)
            for roi in detect_head_rois(frames)
        ]

    all_bounds = [
        head.feature_bounds
        for _, after in grade_before_and_after(set_gray_background)
        for head in after.heads
    ]
    # Only a head without a deep pit cannot rule out flare.
    assert sum(bounds.cause == domain_shift.FLARE for bounds in filter(None, all_bounds)) <= 3


def test_grade_names_unknown_camera():
    grader, frames = make_reference_grader(("Acme X",)), render_piece(0, 200)
    assert grader.grade(frames, cameras=["Acme X"] * 2).piece.status == "graded"
    assert grader.grade(frames).piece.status == "graded"
    verdict = grader.grade(frames, cameras=["Acme X", "Acme Y"]).piece
    assert verdict.status == "unsure"
    assert "(Acme Y)" in str(verdict.reason)


def test_grade_keeps_prediction_with_external_abstain_reason():
    abstain_reason = Message("the lamp is failing")
    verdict = (
        make_reference_grader().grade(render_piece(0, 200), abstain_reason=abstain_reason).piece
    )
    assert (verdict.status, verdict.grade, verdict.reason) == ("unsure", "A", abstain_reason)


def test_grade_rejects_same_head_twice():
    first, _ = render_piece(2, 202)
    for repeated in first, np.rot90(first), render_piece(2, 202, showing=1)[0]:
        assert make_reference_grader().grade([first, repeated]).piece.reason == SAME_HEAD_TWICE


def test_detect_mixed_cameras_by_metrics_and_exif():
    training_qualities = get_training_image_quality()
    soft = [
        apply_distortions(render_piece(*piece), cameras.make_blur(0.8)) for piece in NEW_PIECES[:8]
    ]
    blurred_qualities = [
        head.image_quality for frames in soft for head in measure_piece(frames, FEATURE_CONFIG)
    ]
    assert detect_mixed_cameras(training_qualities, [None, "Acme X"]) is None
    assert detect_mixed_cameras(training_qualities + blurred_qualities, []) == MIXED_SETUPS
    assert "(Acme X, Acme Y)" in str(detect_mixed_cameras(training_qualities, ["Acme Y", "Acme X"]))


@pytest.mark.parametrize(
    ("is_normalized", "hole_count", "expected_hole_count"),
    [(True, 1, 0), (True, 2, 2), (False, 1, 1)],
)
def test_predict_needs_hole_on_both_normalized_heads(
    is_normalized, hole_count, expected_hole_count
):
    grader = make_reference_grader()
    heads = [
        replace(
            head,
            values=head.values | {"largest_hole": 4 * ONE * (side < hole_count)},
            is_normalized=is_normalized,
        )
        for side, head in enumerate(grader.grade(render_piece(1, 201)).piece.heads)
    ]
    verdict = grader.predict(PieceResult("measured", heads=tuple(heads)))
    assert sum(head.values["largest_hole"] > 0 for head in verdict.heads) == expected_hole_count
    assert (verdict.status == "unsure") == (expected_hole_count > 0)
