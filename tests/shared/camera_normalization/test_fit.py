"""Fitting a camera transform to the reference corks, on synthetic cork."""

import msgspec
import numpy as np
import pytest

from cork_shared.camera_normalization.fit import NO_REFERENCES, fit_camera_transform
from cork_shared.camera_normalization.references import identify_references, learn_references
from cork_shared.camera_normalization.transform import CameraCorrection
from cork_shared.core.errors import CorkError, ModelError
from cork_shared.core.model import (
    MAX_REFERENCES,
    ReferenceCork,
    ReferenceHead,
    dump_model,
    load_model,
)
from cork_shared.pipeline import Grader, detect_head_rois
from tests.support import camera_distortions as cameras
from tests.support.camera_distortions import (
    FEATURE_CONFIG,
    NEW_PIECES,
    REFERENCES,
    apply_distortions,
    compute_distance_mm,
    detect_reference_heads,
    make_reference_grader,
    render_piece,
    train_reference_model,
)

CAMERAS = {
    "a dusty window": [cameras.make_blur(0.8), cameras.make_flare(0.012)],
    "a phone": [
        cameras.make_tint(1.1, 0.9),
        cameras.make_contrast_curve(0.5),
        cameras.make_saturation(1.2),
        cameras.make_sharpening(0.7),
    ],
    "a small, dull webcam": [
        cameras.make_vignette(0.2),
        cameras.make_downscale(0.6),
        cameras.make_saturation(0.75),
        np.sqrt,
    ],
}


def measure_darkness(grader, frames, transform=None):
    return [
        head.values["darkness"] for head in grader.grade(frames, transform=transform).piece.heads
    ]


@pytest.mark.parametrize("changes", CAMERAS.values(), ids=CAMERAS)
def test_transform_reproduces_training_camera_grades(changes):
    grader = make_reference_grader()
    transform = grader.fit_transform(detect_reference_heads(*changes))
    assert (transform.passed, transform.used_references, transform.exclusion_messages) == (
        True,
        tuple(REFERENCES),
        (),
    )
    assert transform.changes_per_thousand < 60
    agreement_count, errors = 0, []
    for piece in NEW_PIECES:
        frames = render_piece(*piece)
        expected = grader.grade(frames).piece
        actual = grader.grade(apply_distortions(frames, *changes), transform=transform).piece
        agreement_count += (actual.status, actual.grade) == (expected.status, expected.grade)
        for head, expected_head in zip(actual.heads, expected.heads, strict=True):
            errors.append(head.values["darkness"] / expected_head.values["darkness"] - 1)
    assert agreement_count >= len(NEW_PIECES) - 1
    assert np.mean(np.abs(errors)) < 0.015


def test_fit_on_training_camera_is_near_identity():
    correction = make_reference_grader().fit_transform(detect_reference_heads()).correction
    assert abs(correction.softening) + abs(correction.sharpening) < 40
    assert abs(correction.saturation) + abs(correction.shading) < 40


def test_fit_accepts_one_head_per_cork_in_any_order():
    grader, rois = make_reference_grader(), detect_reference_heads(cameras.make_flare(0.01))
    transform = grader.fit_transform(rois[::2])
    assert transform.used_references == tuple(REFERENCES)
    assert grader.fit_transform(rois[::2][::-1]) == transform


def test_identify_references_among_other_heads():
    other_rois = [roi for piece in NEW_PIECES for roi in detect_head_rois(render_piece(*piece))]
    identifications = identify_references(
        train_reference_model().references, other_rois + detect_reference_heads(*CAMERAS["a phone"])
    )
    assert not any(identifications[: len(other_rois)])
    assert [(match.reference.name, match.side) for match in identifications[len(other_rois) :]] == [
        (name, side) for name in REFERENCES for side in (0, 1)
    ]


def test_fit_names_missing_reference_and_unknown_heads():
    rois = detect_reference_heads()
    rois[2:4] = detect_head_rois(render_piece(1, 900), ["x_a.png", "x_b.png"])
    transform = make_reference_grader().fit_transform(rois)
    assert transform.passed
    assert "cork 1" not in transform.used_references
    missing, *unknown_heads = map(str, transform.exclusion_messages)
    assert missing.startswith("reference cork cork 1 is missing")
    assert [text.split()[0] for text in unknown_heads] == ["x_a.png", "x_b.png"]


@pytest.mark.parametrize(
    ("x", "radius", "gain"), [(12, 3, 0.15), (5, 1.5, 0.3), (3, 6, 0.7), (4, 2, 1.4)], ids=str
)
def test_fit_excludes_damaged_reference(x, radius, gain):
    grader, rois = make_reference_grader(), detect_reference_heads(cameras.make_contrast_curve(0.3))
    clean = grader.fit_transform(rois)
    damage_gain = np.where(compute_distance_mm(rois[4], x) < radius, gain, 1)[..., None]
    rois[4] = rois[4]._replace(frame=(rois[4].frame * damage_gain).clip(0, 255).astype(np.uint8))
    transform = grader.fit_transform(rois)
    assert str(transform.exclusion_messages[0]).startswith(
        "reference cork cork 2 looks chipped or dirty"
    )
    assert len(transform.used_references) == len(REFERENCES) - 1
    frames = apply_distortions(render_piece(2, 202), cameras.make_contrast_curve(0.3))
    assert measure_darkness(grader, frames, transform) == pytest.approx(
        measure_darkness(grader, frames, clean), 0.01
    )


def test_fit_fails_with_too_few_references():
    grader = make_reference_grader()
    verdict = grader.grade(
        render_piece(0, 200), transform=grader.fit_transform(detect_reference_heads()[:4])
    ).piece
    assert verdict.status == "unsure"
    assert str(verdict.reason).startswith("only 2 reference corks can be used")
    assert not grader.fit_transform([]).passed
    assert (
        fit_camera_transform([], detect_reference_heads(), FEATURE_CONFIG).abstain_reason
        == NO_REFERENCES
    )


def test_fit_widens_margin_for_unstable_camera():
    rois = [
        roi._replace(
            frame=apply_distortions(
                [roi.frame], lambda levels, index=index: levels ** (0.6 + index / 12)
            )[0]
        )
        for index, roi in enumerate(detect_reference_heads())
    ]
    grader = make_reference_grader()
    transform = grader.fit_transform(rois)
    assert transform.margin > 10 * grader.fit_transform(detect_reference_heads()).margin
    assert transform.changes_per_thousand > 60


def test_fit_fails_on_grayscale_camera():
    transform = make_reference_grader().fit_transform(
        detect_reference_heads(cameras.make_saturation(0))
    )
    assert "the photo is grey" in str(transform.abstain_reason)


def test_correction_round_trips_through_json():
    correction = (
        make_reference_grader()
        .fit_transform(detect_reference_heads(cameras.make_flare(0.01)))
        .correction
    )
    assert msgspec.json.decode(msgspec.json.encode(correction), type=CameraCorrection) == correction


def test_learn_references_skips_duplicate_and_sanitizes_name():
    once, repeated = (detect_head_rois(render_piece(0, 500, showing=showing)) for showing in (0, 1))
    (reference,) = learn_references(
        {"caf\udce9/" + "x" * 2000: once, "again": repeated}, FEATURE_CONFIG
    )
    assert len(reference.name.encode()) == 1024


def test_learn_references_rejects_too_many():
    pieces = {
        str(index): detect_head_rois(render_piece(index % 5, index))
        for index in range(MAX_REFERENCES + 1)
    }
    with pytest.raises(CorkError, match="more than 32 reference corks"):
        learn_references(pieces, FEATURE_CONFIG)


def test_model_holds_max_references_and_signatures():
    model = load_model(dump_model(train_reference_model()))
    model.camera.references = (model.references * MAX_REFERENCES)[:MAX_REFERENCES]
    model.training_signatures = bytes(25_000 * 36)
    assert len(load_model(dump_model(model)).references) == MAX_REFERENCES


def test_self_test_rejects_reference_of_wrong_size():
    model = load_model(dump_model(train_reference_model()))
    model.references[0] = ReferenceCork("short", [ReferenceHead(b"12", b"", {}, {})] * 2)
    with pytest.raises(ModelError, match="damaged"):
        Grader(model).run_self_test()


def test_grade_abstains_on_camera_other_than_fitted():
    grader = make_reference_grader()
    transform = grader.fit_transform(
        [roi._replace(camera="Acme X") for roi in detect_reference_heads()]
    )
    frames = render_piece(0, 200)
    assert (
        grader.grade(frames, transform=transform, cameras=["Acme X"] * 2).piece.status == "graded"
    )
    assert (
        grader.grade(frames, transform=transform, cameras=["Acme Y"] * 2).piece.status == "unsure"
    )
    assert (
        grader.grade(frames, transform=msgspec.structs.replace(transform, cameras=())).piece.status
        == "graded"
    )
