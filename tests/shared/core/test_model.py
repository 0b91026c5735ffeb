"""Model files: round trips, corruption, the self-test, and the models that releases stored."""

import hashlib
import json
import math
import struct
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cork_host.dataset.duplicates import MAX_DUPLICATE_DISTANCE
from cork_shared.camera_normalization.batch_check import BATCH_SHIFT
from cork_shared.camera_normalization.references import identify_references, learn_references
from cork_shared.camera_normalization.training_camera import is_spare
from cork_shared.core.errors import ModelError
from cork_shared.core.model import NO_CAMERA_LIMITS_WARNING, dump_model, load_model
from cork_shared.core.predictor import METHODS
from cork_shared.photos.decoding import read_photo
from cork_shared.pipeline import Grader, detect_head_rois
from cork_shared.testcard import draw_test_card
from cork_shared.vision.quality.zernike import compute_moments, encode_signature
from tests.support.feature_tables import train_model_blob
from tests.support.frozen_models import FOLDER, FROZEN_MODELS


def repair_checksum(blob):
    """Return `blob` with a valid length and checksum, so that its sections are parsed."""
    body = blob[:8] + struct.pack("<I", len(blob)) + blob[12:-4]
    return body + struct.pack("<I", zlib.crc32(body))


@pytest.mark.parametrize("method", METHODS)
def test_model_round_trip_passes_self_test(method):
    model = load_model(train_model_blob(method))
    Grader(model).run_self_test()
    assert dump_model(model) == train_model_blob(method)


def test_model_round_trip_keeps_extensions():
    model = load_model((FOLDER / "format-2/ordinal.cork").read_bytes())
    owners = model, model.camera, model.references[-1].heads[1]
    for index, owner in enumerate(owners):
        assert owner.extensions == {}
        owner.extensions = {"later": bytes([index]) * 5000, "empty": b""}
    loaded = load_model(dump_model(model))
    loaded_owners = loaded, loaded.camera, loaded.references[-1].heads[1]
    assert [owner.extensions for owner in loaded_owners] == [owner.extensions for owner in owners]
    assert loaded.references[0].heads[0].extensions == {}


def test_load_model_rejects_truncation_and_bit_flips():
    blob = train_model_blob("neural")
    for offset in range(len(blob)):
        for damaged in (
            blob[:offset],
            blob[:offset] + bytes([blob[offset] ^ 1 << offset % 8]) + blob[offset + 1 :],
        ):
            with pytest.raises(ModelError):
                load_model(damaged)


@given(st.binary(max_size=200), st.sampled_from([b"", b"CORK", b"CORK\x01\0\0\0\0\0\0\0"]))
def test_load_model_rejects_random_bytes(noise, start):
    for blob in start + noise, repair_checksum(start + noise):
        with pytest.raises(ModelError):
            load_model(blob)


@settings(max_examples=600)
@given(
    st.sampled_from(METHODS), st.randoms(use_true_random=False), st.binary(min_size=1, max_size=8)
)
def test_load_model_with_corrupt_section_rejects_or_predicts(method, random, noise):
    blob = train_model_blob(method)
    offset = random.randrange(12, min(len(blob) - 12, 2500))
    try:
        model = load_model(repair_checksum(blob[:offset] + noise + blob[offset + len(noise) :]))
    except ModelError:
        return
    for heads, _ in model.self_test.pieces:
        assert 0 <= model.predictor.predict(heads).grade < len(model.grades)


def test_load_model_later_format_names_both_versions():
    blob = train_model_blob("scaled")
    with pytest.raises(ModelError, match="has format 4, and this version reads up to format 3"):
        load_model(repair_checksum(blob[:4] + b"\x04" + blob[5:]))


def test_load_model_rejects_oversized_file():
    with pytest.raises(ModelError, match="1 MiB"):
        load_model(b"CORK" + bytes(1 << 20))


def test_self_test_detects_off_by_one_network():
    model = load_model(train_model_blob("neural"))

    def run_with_error(inputs):
        first, *others = model.predictor.classifier.forward(inputs)
        return [first + 1, *others]

    with pytest.raises(ModelError, match="the classifier gave"):
        Grader(model, run_with_error).run_self_test()


def test_self_test_detects_off_by_one_kernel():
    model = load_model(train_model_blob("scaled"))
    model.self_test.test_card[1]["entropy"] += 1
    with pytest.raises(ModelError, match="entropy gave"):
        Grader(model).run_self_test()


def test_self_test_unknown_feature_set_lists_known_sets():
    model = load_model(train_model_blob("scaled"))
    model.feature_config.feature_set = "infrared"
    with pytest.raises(ModelError, match=r"'infrared', and this version knows only .*published"):
        Grader(model).run_self_test()


def test_frozen_models_cover_every_method():
    models = [load_model(path.read_bytes()) for path in FROZEN_MODELS]
    assert {model.method for model in models} == set(METHODS)
    assert {model.feature_config.feature_set for model in models} >= {"published", "robust", "scan"}


@pytest.mark.parametrize("path", FROZEN_MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_frozen_model_loads_and_grades_unchanged(path):
    expected = json.loads(path.with_name("expected.json").read_text(encoding="utf-8"))[path.stem]
    grader = Grader(load_model(path.read_bytes()))
    grader.run_self_test()
    model = grader.model
    assert [model.model_id, model.grades, model.confusion] == expected["model"]
    if model.source == "photo":
        result = grader.grade(
            [read_photo(path.with_name(f"piece_{head}.png")) for head in "ab"]
        ).piece
        assert [result.status, result.grade] == expected["piece"]


def test_draw_test_card_is_unchanged():
    assert hashlib.sha256(draw_test_card().tobytes()).hexdigest()[:16] == "2e118c286b6a6a3d"


def test_model_warning_only_for_format_1_photo_model():
    for path in FROZEN_MODELS:
        model = load_model(path.read_bytes())
        is_old = path.parent.name == "format-1" and model.source == "photo"
        assert model.warning == (NO_CAMERA_LIMITS_WARNING if is_old else None)


def test_reference_cork_matches_stored_description():
    directory = FOLDER / "format-2"
    model = load_model((directory / "ordinal.cork").read_bytes())
    views = detect_head_rois([read_photo(directory / f"piece_{head}.png") for head in "ab"])
    (stored,) = (reference for reference in model.references if reference.name == "piece")
    (actual,) = learn_references({"piece": views}, model.feature_config)
    matches = identify_references(model.references, views)
    assert matches == [(stored, 0, 1000), (stored, 1, 1000)]
    for actual_head, stored_head in zip(actual.heads, stored.heads, strict=True):
        assert actual_head.statistics == stored_head.statistics
        assert actual_head.image_quality.items() >= stored_head.image_quality.items()
        assert actual_head.values.items() >= stored_head.values.items()


def test_format_3_model_keeps_spares_and_batch_baseline():
    directory = FOLDER / "format-3"
    grader = Grader(load_model((directory / "ordinal.cork").read_bytes()))
    assert [item.name for item in grader.model.references if is_spare(item)] == ["5", "6"]
    frames = [read_photo(directory / f"piece_{head}.png") for head in "ab"]
    flattened = [(255 * (frame / 255) ** 0.7).astype("uint8") for frame in frames]
    reasons = [
        grader.batch_checker.check_tray([grader.observe_scene(grader.grade(photos))])
        for photos in (frames, flattened)
    ]
    assert reasons == [None, BATCH_SHIFT]


def test_signature_matches_format_1_signature():
    first, second = (read_photo(FOLDER / "format-1" / f"piece_{head}.png") for head in "ab")
    actual = b"".join(
        encode_signature(compute_moments(*view[:2])) for view in detect_head_rois([first, second])
    )
    # As the first release computed them.
    released = bytes.fromhex(
        "0a7e6a5c2d3d37271734353a1e2b1449131e863c15471b154149391f191f1f3f35414b3d"
    )
    assert math.dist(actual, released) < MAX_DUPLICATE_DISTANCE / 2
