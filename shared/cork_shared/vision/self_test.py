"""Verifies that this machine extracts a model's features exactly as training did."""

from cork_shared.core.errors import ModelError
from cork_shared.core.model import Model
from cork_shared.core.self_test import make_mismatch_error
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.testcard import draw_test_card
from cork_shared.types import PIXEL, Circle
from cork_shared.vision.detection.detector import find_heads
from cork_shared.vision.features.extract import measure_head


def verify_feature_extraction(model: Model) -> None:
    """Raise `ModelError` unless this machine reproduces the features that `model` stores."""
    _check_feature_names(model)
    if model.source == "photo":
        _check_test_card(model)


def _check_feature_names(model: Model) -> None:
    set_name = model.feature_config.feature_set
    feature_sets = {
        name: feature_set
        for name, feature_set in FEATURE_SETS.items()
        if feature_set.source == model.source
    }
    if set_name not in feature_sets:
        raise ModelError(
            f"the model uses the feature set '{set_name}', and this version knows only "
            f"{', '.join(feature_sets)}; upgrade Corkgrade here"
        )
    feature_names = {feature.name for feature in feature_sets[set_name].features}
    for name in model.predictor.list_features():
        if name not in feature_names:
            raise ModelError(
                f"the model uses the feature '{name}', which this version does not measure; "
                "upgrade Corkgrade here"
            )


def _check_test_card(model: Model) -> None:
    if model.self_test.test_card is None:
        raise make_mismatch_error("the test card", "no features", "some")
    expected_circle, expected_values = model.self_test.test_card
    card = draw_test_card()
    circles = find_heads(card)
    # A later detector may move the circle slightly, but a feature's definition must not change.
    if len(circles) != 1 or any(
        abs(a - b) > PIXEL for a, b in zip(circles[0], expected_circle, strict=True)
    ):
        raise make_mismatch_error(
            "the head finder", expected_circle, [list(circle) for circle in circles]
        )
    values = measure_head(
        card,
        Circle(*expected_circle),
        model.feature_config,
        requested_features=frozenset(expected_values),
    ).values
    for name, expected_value in expected_values.items():
        if values[name] != expected_value:
            raise make_mismatch_error(name, expected_value, values[name])
