"""Drift after calibration is corrected from the first piece, or makes pieces unsure."""

import numpy as np
import pytest

from cork_device.simulation.hardware import SimulatedBench


def compute_dark_error(capture, reference):
    """Return the mean gray-level error on the face's darkest tenth, where flare matters most."""
    actual, expected = (
        source.frames[0][190:290, 270:370, 1].astype(int) for source in (capture, reference)
    )
    return np.abs(actual - expected)[expected <= np.percentile(expected, 10)].mean()


def add_gray_card(scene):
    scene = scene.copy()
    scene[:, :70] = 120
    return scene


def scale_brightness(gain, scene):
    return (scene * gain).clip(0, 255).astype(np.uint8)


def test_drift_monitor_is_silent_without_drift(bench, pieces):
    for piece in pieces:
        capture = bench.feed_piece(*piece)
        assert (capture.rejection, capture.abstain_reason, capture.defocus_warning) == (
            None,
            None,
            None,
        )
        assert bench.format_warnings() == ""


@pytest.mark.parametrize("drift", [{"flare": 0.002}, {"flare": 0.01}, {"lamp": 0.7}])
def test_illumination_is_corrected_from_first_piece(calibration, pieces, drift):
    baseline, changed = SimulatedBench(calibration), SimulatedBench(calibration)
    changed.feed_piece(*pieces[2])
    changed.set_optics(**drift)
    capture = changed.feed_piece(*pieces[1])
    assert capture.abstain_reason is None
    assert compute_dark_error(capture, baseline.feed_piece(*pieces[1])) < 0.8


@pytest.mark.parametrize("drift", [{"lamp": 0.75, "flare": 0.008}, {"lamp": 1.15}])
def test_illumination_gray_card_separates_gain_from_flare(pieces, drift):
    bench, piece = SimulatedBench(), list(map(add_gray_card, pieces[1]))
    calibration = bench.calibrate(add_gray_card(pieces[0][0]))
    bench.set_optics(**drift)
    assert (
        compute_dark_error(bench.feed_piece(*piece), SimulatedBench(calibration).feed_piece(*piece))
        < 0.8
    )


@pytest.mark.parametrize(
    ("drift", "expected_message"), [({"flare": 0.04}, "stray light"), ({"lamp": 0.4}, "dimmer")]
)
def test_illumination_beyond_limits_abstains_on_first_piece(bench, pieces, drift, expected_message):
    bench.set_optics(**drift)
    assert expected_message in str(bench.feed_piece(*pieces[1]).abstain_reason)


def test_defocus_is_reported_on_first_piece(bench, pieces):
    bench.set_optics(blur_px=0.6)
    assert "less sharp" in str(bench.feed_piece(*pieces[1]).defocus_warning)


def test_illumination_jitter_neither_mimics_nor_hides_flare(bench, pieces):
    levels = [(1.12, 0.9), (1.05, 0.86), (0.95, 1.14)]
    for piece, (first, second) in zip(pieces, levels * 2, strict=False):
        scenes = scale_brightness(first, piece[0]), scale_brightness(second, piece[1])
        capture = bench.feed_piece(*scenes)
        assert capture.abstain_reason is None
        assert np.array_equal(capture.frames[1], bench.source.get_live_view())
    bench.set_optics(flare=0.01)
    assert "unsteady" in str(bench.feed_piece(*pieces[9]).abstain_reason)


@pytest.mark.parametrize(
    ("drift", "expected_message", "max_pieces"),
    [
        ({"lamp": 0.85}, "dimmer", 3),
        ({"flare": 0.005}, "stray light", 3),
        ({"blur_px": 0.7}, "less sharp", 3),
        ({"mark": (350, 200, 5, 0.9)}, "clean the lens", 9),
    ],
)
def test_drift_monitor_warns_until_drift_ends(bench, pieces, drift, expected_message, max_pieces):
    baseline = bench.cameras[0].optics
    bench.set_optics(**drift)
    for piece in pieces[:max_pieces]:
        bench.feed_piece(*piece)
    assert expected_message in bench.format_warnings()
    assert bench.pins.lamps["fault"] == "blink"
    bench.cameras[0].optics = baseline
    for piece in pieces[max_pieces : max_pieces + 6]:
        capture = bench.feed_piece(*piece)
    assert (bench.format_warnings(), capture.abstain_reason) == ("", None)


def test_lens_mark_detector_abstains(bench, pieces):
    bench.set_optics(mark=(350, 200, 8, 0.9))
    abstain_reasons = [bench.feed_piece(*piece).abstain_reason for piece in pieces[:11]]
    assert "a mark stays put" in str(abstain_reasons[-1])
