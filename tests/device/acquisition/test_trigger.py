"""Acquisition of single pieces and of trays, on the simulated bench."""

from unittest.mock import Mock

import numpy as np
import pytest

from cork_device.config import PinSettings, Settings, TriggerSettings
from cork_device.hardware.interfaces import NS_PER_MS
from cork_device.simulation.hardware import SimulatedBench
from cork_device.simulation.optics import make_blank_scene
from cork_shared.core.errors import InputRejectedError
from tests.support.bench_scenes import EMPTY_SCENE, rotate_half_turn, scale_scene

HAND_SCENE = make_blank_scene(140)
MOTION_TRIGGER_SETTINGS = Settings(trigger=TriggerSettings(mode="rest"))
ERROR_BEEP = ("buzzer", 400)


def matches_scenes(capture, *scenes):
    faces = (scene[200:280, 280:360].astype(int) for scene in scenes)
    captured_faces = (frame[200:280, 280:360] for frame in capture.frames)
    return all(np.abs(a - b).mean() < 2 for a, b in zip(faces, captured_faces, strict=True))


def test_acquisition_prompts_and_lamps_follow_sequence(bench, pieces):
    first, second = pieces[1]
    bench.run_for(100)
    assert (bench.source.get_state().prompt, bench.get_lit_lamps()) == ("place", {"ready"})
    assert bench.press(first) is None
    assert (bench.source.get_state().prompt, bench.get_lit_lamps()) == ("turn", {"turn"})
    assert matches_scenes(bench.press(second), first, second)
    assert bench.run_for(300) == []
    assert bench.source.get_state().prompt == "remove"
    bench.set_scenes(EMPTY_SCENE)
    bench.run_for(200)
    assert (bench.source.get_state().prompt, bench.format_warnings()) == ("place", "")


def test_acquisition_exposes_after_settling_time(bench, pieces):
    bench.run_for(500)
    pressed_ns, (camera,) = bench.now_ns, bench.cameras
    camera.capture = Mock(wraps=camera.capture)
    bench.press(pieces[1][0])
    assert camera.capture.call_args.args[1] == pressed_ns + 30 * NS_PER_MS


def test_sequencer_rejects_repeated_head(bench, pieces):
    first, second = pieces[1]
    assert bench.feed_piece(first, rotate_half_turn(first)) is None
    assert "same head" in bench.format_warnings()
    assert bench.pins.pulses[-1] == ERROR_BEEP
    assert matches_scenes(bench.press(second), first, second)
    assert bench.format_warnings() == ""


def test_sequencer_rejects_head_of_previous_piece(bench, pieces):
    bench.feed_piece(*pieces[1])
    bench.set_scenes(HAND_SCENE)
    bench.run_for(200)
    for head in pieces[1]:
        assert bench.press(head) is None
        assert "take it out" in bench.format_warnings()
    assert matches_scenes(bench.feed_piece(*pieces[2]), *pieces[2])


def test_sequencer_accepts_same_piece_after_removal(bench, pieces):
    bench.feed_piece(*pieces[1])
    bench.set_scenes(EMPTY_SCENE)
    bench.run_for(200)
    assert matches_scenes(bench.feed_piece(*pieces[1]), *pieces[1])


def test_acquisition_rejects_empty_cradle(bench):
    assert bench.press(EMPTY_SCENE) is None
    assert "no piece is in view" in bench.format_warnings()
    assert bench.source.get_state().prompt == "place"


def test_sequencer_discards_first_head_on_timeout_or_reset(bench, pieces):
    bench.press(pieces[1][0])
    bench.run_for(14_500)
    assert bench.source.get_state().prompt == "turn"
    bench.run_for(1_000)
    assert "did not come in time" in bench.format_warnings()
    assert bench.press(pieces[2][0]) is None
    bench.press(button="start_again")
    assert matches_scenes(bench.feed_piece(*pieces[3]), *pieces[3])


def test_acquisition_rejects_double_press(bench, pieces):
    bench.pins.press()
    assert bench.press(pieces[1][1]) is None
    assert "start the piece again" in bench.format_warnings()
    assert matches_scenes(bench.feed_piece(*pieces[2]), *pieces[2])


def test_motion_trigger_captures_each_head_once_at_rest(calibration, pieces):
    bench, captures = SimulatedBench(calibration, MOTION_TRIGGER_SETTINGS), []
    for first, second in pieces[1:3]:
        moving = [np.roll(first, shift, axis=1) for shift in range(40, 0, -4)]
        script = [(EMPTY_SCENE, 500), *((scene, 100) for scene in moving)]
        script += [(first, 900), (HAND_SCENE, 600), (first, 600), (second, 900)]
        # A hand comes and goes, but leaves the piece.
        for scene, duration_ms in [*script, (EMPTY_SCENE, 200), (second, 600)]:
            bench.set_scenes(scene)
            captures += bench.run_for(duration_ms)
    assert len(captures) == 2
    assert matches_scenes(captures[0], *pieces[1])
    assert matches_scenes(captures[1], *pieces[2])
    assert ERROR_BEEP not in bench.pins.pulses


@pytest.fixture
def two_camera_bench(pieces):
    bench = SimulatedBench(camera_count=2)
    bench.calibrate(pieces[0][0], scale_scene(pieces[0][1], 0.9))
    return bench


def test_acquisition_two_cameras_use_one_press_and_own_scales(two_camera_bench, pieces):
    scenes = pieces[1][0], scale_scene(pieces[1][1], 0.9)
    capture = two_camera_bench.press(*scenes)
    assert matches_scenes(capture, *scenes)
    assert capture.diameter_um == pytest.approx(24_000, abs=100)
    assert two_camera_bench.press() is None
    assert two_camera_bench.press(pieces[2][0], EMPTY_SCENE) is None


def test_acquisition_waits_while_outputs_are_busy(two_camera_bench, pieces):
    two_camera_bench.source.signal_result("graded", 3)
    assert two_camera_bench.press(*pieces[2]) is None
    assert two_camera_bench.run_for(500) == []
    assert len(two_camera_bench.run_for(300)) == 1


@pytest.mark.parametrize(
    ("outcome", "bin_number", "expected_pulses"),
    [
        ("graded", 4, [("bin 4", 600)]),
        ("unsure", None, [("unsure", 600)]),
        ("refused", None, [("fault", 600)]),
        ("taught", None, []),
    ],
)
def test_signal_result_pulses_bin_only_when_graded(bench, outcome, bin_number, expected_pulses):
    bench.source.signal_result(outcome, bin_number)
    assert [pulse for pulse in bench.pins.pulses if pulse[0] != "buzzer"] == expected_pulses


def test_get_state_counts_wired_bins_before_calibration():
    assert SimulatedBench().source.get_state().wired_bins == 7
    assert (
        SimulatedBench(settings=Settings(pins=PinSettings(bins=()))).source.get_state().wired_bins
        is None
    )


def test_set_ready_false_stops_captures_but_not_live_view(bench, pieces):
    bench.source.set_ready(False)
    assert bench.feed_piece(*pieces[1]) is None
    assert bench.get_lit_lamps() == {"fault"}
    assert bench.source.get_live_view().shape == (480, 640, 3)
    bench.source.set_ready(True)
    assert bench.run_for(300) == []
    assert bench.source.get_state().prompt == "place"


@pytest.mark.parametrize("has_worked", [True, False])
def test_stalled_camera_signals_fault_and_restarts_if_it_had_worked(bench, has_worked):
    bench.run_for(100 * has_worked)
    bench.source.signal_result("graded", 1)
    bench.cameras[0].stalled = True
    bench.run_for(200)
    state = bench.source.get_state()
    assert ("no pictures" in str(state.fault), state.needs_restart) == (True, has_worked)
    assert (bench.get_lit_lamps(), list(bench.pins.pulses)) == ({"fault"}, [])
    assert bench.cameras[0].closed
    assert bench.source.calibrate("focus").advice == state.fault


@pytest.mark.parametrize(
    ("scale_x", "scale_y", "expected_message"),
    [
        (1.015, 1.015, None),
        (0.975, 0.975, "mm across, and the product is 24.00 mm"),
        (1.25, 1.25, "mm across"),
        (1.008, 0.992, None),
        (1.02, 0.98, "oval by"),
    ],
)
def test_check_piece_size_measures_and_rejects_out_of_tolerance(
    bench, pieces, scale_x, scale_y, expected_message
):
    capture = bench.feed_piece(*(scale_scene(head, scale_x, scale_y) for head in pieces[3]))
    assert capture.diameter_um == pytest.approx(12_000 * (scale_x + scale_y), abs=100)
    assert capture.ovality_um == pytest.approx(24_000 * (scale_x - scale_y), abs=100)
    assert (
        expected_message in str(capture.rejection)
        if expected_message
        else capture.rejection is None
    )


def make_tray_frame(heads):
    """Return a frame with three rows of four `heads`, at half size."""
    tiles = [head[50:430:2, 130:510:2] for head in heads[:12]]
    return np.vstack([np.hstack(tiles[row : row + 4]) for row in (0, 4, 8)])


@pytest.fixture(scope="module")
def sides(pieces):
    return [make_tray_frame([piece[side] for piece in pieces]) for side in (0, 1)]


@pytest.fixture(scope="module")
def tray_calibration(sides):
    return SimulatedBench(in_trays=True).calibrate(sides[0])


def test_tray_acquisition_two_presses_without_timeout(tray_calibration, sides):
    bench = SimulatedBench(tray_calibration, in_trays=True)
    assert bench.press(sides[0]) is None
    assert bench.run_for(60_000) == []
    assert (bench.source.get_state().prompt, bench.get_lit_lamps()) == ("turn", {"turn"})
    capture = bench.press(sides[1])
    for frame, side in zip(capture.frames, sides, strict=True):
        assert np.corrcoef(frame.ravel(), side.ravel())[0, 1] > 0.99
    assert (capture.abstain_reason, bench.source.get_state().prompt) == (None, "place")


@pytest.mark.parametrize("outcome", ["graded", "unsure", "refused", "taught"])
def test_tray_acquisition_signals_buzzer_only(tray_calibration, outcome):
    bench = SimulatedBench(tray_calibration, in_trays=True)
    bench.source.signal_result(outcome, 1)
    assert {output for output, _ in bench.pins.pulses} == {"buzzer"}


def test_tray_acquisition_corrects_flare_from_board(tray_calibration, sides):
    clean, dusty = (
        SimulatedBench(tray_calibration, in_trays=True),
        SimulatedBench(tray_calibration, in_trays=True),
    )
    dusty.set_optics(flare=0.01)
    expected, actual = (bench.feed_piece(*sides).frames[0].astype(int) for bench in (clean, dusty))
    assert np.abs(actual - expected)[expected > 40].mean() < 0.5


def test_select_product_rejects_calibration_of_other_mode(calibration, tray_calibration, pieces):
    for bench in SimulatedBench(calibration, in_trays=True), SimulatedBench(tray_calibration):
        assert "calibrate again" in str(bench.source.get_state().fault)
    with pytest.raises(InputRejectedError, match="no tray is in view"):
        SimulatedBench(in_trays=True).calibrate(pieces[0][0])
