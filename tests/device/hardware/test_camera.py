"""The camera driver, through the real picamera2."""

import gc
import sys
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from cork_device.acquisition import camera_source
from cork_device.calibration.controls import autofocus
from cork_device.calibration.file_format import Calibration, decode_calibration, encode_calibration
from cork_device.config import CameraSettings, Settings
from cork_device.hardware.camera import GRAY_TO_LINEAR, open_cameras
from cork_device.hardware.interfaces import CameraControls, HardwareError
from tests.support.paths import FROZEN_DIRECTORY
from tests.support.stand_ins.fake_pi import LIGHT_PIN, wait_until

NEUTRAL = CameraControls(exposure_us=6_000, gain=2_000, red_gain=1_700, blue_gain=1_450, lens=7_300)
LONG_TIMEOUT = CameraSettings(timeout_s=10)

# Picamera2.__init__ leaks its notification pipe when it raises.
pytestmark = pytest.mark.filterwarnings(r"ignore:unclosed file <_io\.\w+ name=\d+:ResourceWarning")


@pytest.fixture(autouse=True)
def collect_garbage():
    """Finalizes a leaked pipe while this module's warning filter applies."""
    yield
    gc.collect()


@pytest.fixture
def open_lit_cameras(fake_pi):
    opened = []

    def open_and_track(settings=LONG_TIMEOUT):
        fake_pi.drive_pin(LIGHT_PIN, 1)
        opened.extend(open_cameras(settings))
        return opened

    yield open_and_track
    for camera in opened:
        camera.close()


def capture_center_pixel(camera, controls=NEUTRAL):
    return camera.capture(controls, time.monotonic_ns())[230, 352].tolist()


def test_capture_patch_is_independent_of_background(open_lit_cameras, fake_pi):
    (camera,) = open_lit_cameras()
    for background in (10, 10, 10), (240, 240, 240), (40, 90, 200):
        scene = np.full((480, 640, 3), background, np.uint8)
        scene[200:260, 320:380] = 170, 120, 92
        fake_pi.set_scene(scene)
        assert capture_center_pixel(camera) == pytest.approx([170, 120, 92], abs=1)


def test_capture_applies_no_denoising_or_sharpening(open_lit_cameras, fake_pi):
    (camera,) = open_lit_cameras()
    scene = np.full((480, 640, 3), 160, np.uint8)
    scene[230, 352] = 90
    fake_pi.set_scene(scene)
    neighborhood = np.s_[228:233, 350:355]
    frame = camera.capture(NEUTRAL, time.monotonic_ns())
    assert np.abs(frame[neighborhood].astype(int) - scene[neighborhood]).max() <= 1


def test_autofocus_finds_sharpest_lens_position(open_lit_cameras, fake_pi, pieces):
    (camera,) = open_lit_cameras()
    fake_pi.set_scene(pieces[0][0])
    fake_pi.update_state(optics={"focus": 9.1})
    controls = autofocus(
        lambda controls_to_try: camera.capture(controls_to_try, 0),
        NEUTRAL,
        camera.sensor.lens_range,
    )
    assert controls.lens == pytest.approx(9_100, abs=150)


def test_set_full_resolution_round_trip(open_lit_cameras):
    (camera,) = open_lit_cameras()
    default_sensor = camera.sensor
    camera.set_full_resolution(True)
    assert camera.capture(NEUTRAL, 0).shape == (2592, 4608, 3)
    assert camera.sensor.identity != default_sensor.identity
    camera.set_full_resolution(False)
    assert (camera.capture(NEUTRAL, 0).shape, camera.sensor) == ((480, 640, 3), default_sensor)
    # Stored calibrations name the sensor in these words.
    assert default_sensor.identity == "imx708 2304x1296, 10 bits, to 640x480"


def test_set_full_resolution_allocates_each_mode_once(open_lit_cameras):
    (camera,) = open_lit_cameras()
    allocator = sys.modules["libcamera"].HeapAllocator
    initial_count = allocator.allocation_count
    camera._camera.start = lambda: None
    for enabled in True, False, True, False:
        camera.set_full_resolution(enabled)
    assert allocator.allocation_count == initial_count + 1


def test_sensor_shading_is_residual_of_tuning(open_lit_cameras):
    (camera,) = open_lit_cameras()
    shading = np.array(camera.sensor.shading)
    # libcamera applies a gain of 1 + (3 - 1) * 0.5 where the lens needs 3.
    assert (shading.shape, shading[0, 0], shading[6, 8]) == ((12, 16), 1500, 1000)


def test_open_camera_source_retries_late_camera(fake_pi, monkeypatch):
    monkeypatch.setattr(camera_source, "RETRY_INTERVAL_S", 0.1)
    fake_pi.update_state(cameras=[])
    with closing(camera_source.open_camera_source(Settings(camera=LONG_TIMEOUT))) as station:
        (calibration,) = decode_calibration(
            (FROZEN_DIRECTORY / "version-1.calibration").read_bytes()
        ).cameras
        calibration = replace(calibration, sensor="imx708 2304x1296, 10 bits, to 640x480")
        station.select_product(24_000, encode_calibration(Calibration((calibration,))))
        assert "found: 0 of 1" in str(station.get_state().fault)
        fake_pi.update_state(cameras=["imx708"])
        wait_until(lambda: station.poll() or station.get_live_view() is not None, 300)
        assert station.get_state().fault is None
        assert LIGHT_PIN in fake_pi.get_high_pins()


def test_capture_reflects_current_light_and_controls(open_lit_cameras, fake_pi):
    (camera,) = open_lit_cameras()
    fake_pi.set_scene(np.full((480, 640, 3), (170, 120, 92), np.uint8))
    for _ in range(5):
        fake_pi.drive_pin(LIGHT_PIN, 0)
        assert capture_center_pixel(camera) == [0, 0, 0]
        fake_pi.drive_pin(LIGHT_PIN, 1)
        assert capture_center_pixel(camera) == pytest.approx([170, 120, 92], abs=1)
    halved = capture_center_pixel(camera, replace(NEUTRAL, exposure_us=3_000))
    assert GRAY_TO_LINEAR[capture_center_pixel(camera)] / GRAY_TO_LINEAR[halved] == pytest.approx(
        [2, 2, 2], rel=0.03
    )


def test_open_cameras_two_without_lens_motors(open_lit_cameras, fake_pi):
    fake_pi.update_state(cameras=["imx477", "imx477"])
    for number, gray_level in enumerate([90, 200]):
        fake_pi.set_scene(np.full((480, 640, 3), gray_level, np.uint8), number)
    cameras = open_lit_cameras(replace(LONG_TIMEOUT, count=2))
    assert [capture_center_pixel(camera)[1] for camera in cameras] == pytest.approx(
        [90, 200], abs=1
    )
    assert cameras[0].sensor.lens_range is None
    assert cameras[0].sensor.identity.startswith("imx477 2028x1520")


def test_capture_timeout_raises_and_camera_closes(open_lit_cameras, fake_pi):
    fake_pi.update_state(stalled=True)
    (camera,) = open_lit_cameras(CameraSettings(timeout_s=0.1))
    with pytest.raises(HardwareError, match="ribbon cable"):
        capture_center_pixel(camera)
    camera.close()


@pytest.mark.parametrize(
    ("hardware_state", "count", "expected_message"),
    [
        ({"cameras": []}, 1, "found: 0 of 1"),
        ({"cameras": ["imx708", "imx477"]}, 2, "two of the same model"),
        ({"busy": ["camera"]}, 1, "resource busy.*stop any other program"),
    ],
)
def test_open_cameras_error_names_cause_and_fix(fake_pi, hardware_state, count, expected_message):
    fake_pi.update_state(**hardware_state)
    with pytest.raises(HardwareError, match=expected_message):
        open_cameras(CameraSettings(count=count))
