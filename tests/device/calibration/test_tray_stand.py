"""Calibration on the simulated tray stand: an open view, room light and mains flicker."""

import numpy as np
import pytest

from cork_device.calibration.file_format import decode_calibration
from cork_device.hardware.camera import GRAY_TO_LINEAR
from cork_device.simulation.hardware import DIAMETER_UM, SimulatedBench
from cork_device.simulation.optics import make_stand_scene, overlay_paper


@pytest.fixture(scope="module")
def tray(pieces):
    tiles = [piece[0][50:430:3, 130:510:3] for piece in pieces[:12]]
    return make_stand_scene(np.vstack([np.hstack(tiles[row : row + 4]) for row in (0, 4, 8)]))


def create_stand(**optics):
    bench = SimulatedBench(in_trays=True)
    bench.set_optics(**optics)
    return bench


def run_exposure_step(bench, tray, scene):
    bench.set_scenes(tray)
    assert bench.source.calibrate("focus").done
    bench.set_scenes(scene)
    return bench.source.calibrate("exposure")


def measure_table_profile(frame):
    """Return the light on the table at the left edge, by row, relative to its mean."""
    profile = GRAY_TO_LINEAR[frame[:, :8, 1]].mean(axis=1)
    return profile / profile.mean()


@pytest.mark.parametrize("offset_mm", [(0, 0), (15, 15), (-70, 50)])
def test_exposure_step_finds_paper_off_center(tray, offset_mm):
    reply = run_exposure_step(create_stand(), tray, overlay_paper(tray, offset_mm))
    assert reply.done, reply.advice
    assert reply.readings["exposure_ms"] * reply.readings["gain"] == pytest.approx(13.3, rel=0.1)


def test_exposure_step_without_paper_names_paper(tray):
    reply = run_exposure_step(create_stand(), tray, tray)
    assert (reply.done, "no paper is on the tray" in str(reply.advice)) == (False, True)


@pytest.mark.parametrize("room", [0.9, 0.45])
@pytest.mark.parametrize("flicker_hz", [100, 120])
def test_calibrate_removes_flicker_bands(tray, flicker_hz, room):
    bench = create_stand(flicker_hz=flicker_hz, room=room)
    (camera,) = decode_calibration(bench.calibrate(tray)).cameras
    periods = camera.controls.exposure_us * flicker_hz / 1e6
    assert periods == pytest.approx(round(periods), abs=0.001)
    profile = measure_table_profile(bench.feed_piece(tray, tray).frames[0])
    assert np.ptp(profile) < 0.04


@pytest.mark.parametrize("optics", [{"room": 4.0}, {"flicker_hz": 170}])
def test_exposure_step_rejects_unavoidable_bands(tray, optics):
    reply = run_exposure_step(create_stand(**optics), tray, overlay_paper(tray))
    assert (reply.done, "the lamps flicker" in str(reply.advice)) == (False, True)


def test_exposure_step_accepts_bright_steady_lamps(tray):
    reply = run_exposure_step(create_stand(room=4.0, flicker=0), tray, overlay_paper(tray))
    assert (reply.done, reply.readings["flicker_hz"]) == (True, 0)


def test_tray_acquisition_corrects_lens_shading(tray):
    bench = create_stand()
    bench.calibrate(tray)
    blank = np.full_like(tray, 124)
    blank[100:-100, 100:-100] = tray[100:-100, 100:-100]
    light = GRAY_TO_LINEAR[bench.feed_piece(blank, blank).frames[0][..., 1]]
    # Uncorrected, this corner has 85% of the light of the middle of the top edge.
    assert light[:20, -20:].mean() / light[:20, 320:340].mean() == pytest.approx(1.02, abs=0.04)


def test_tray_acquisition_takes_brighter_room_for_gain(tray):
    bench = create_stand()
    bench.source.select_product(DIAMETER_UM, bench.calibrate(tray), True)
    expected = bench.feed_piece(tray, tray).frames[0].astype(int)
    bench.set_optics(room=0.9 * 1.15)
    capture = bench.feed_piece(tray, tray)
    assert capture.abstain_reason is None
    assert np.abs(capture.frames[0] - expected).mean() < 0.7
