"""The calibration steps, their results, and the file format."""

import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cork_device.calibration import file_format
from cork_device.calibration.file_format import Calibration, decode_calibration, encode_calibration
from cork_device.calibration.flat_field import FlatField
from cork_device.hardware.camera import GAMMA_CURVE
from cork_device.hardware.interfaces import CameraControls
from cork_device.simulation.hardware import SimulatedBench
from cork_shared.core.errors import CorkError
from tests.support.bench_scenes import EMPTY_SCENE, PAPER_SCENE, scale_scene
from tests.support.paths import FROZEN_DIRECTORY

VERSION_1 = (FROZEN_DIRECTORY / "version-1.calibration").read_bytes()


def test_calibration_equalizes_different_lamps_and_lenses(pieces):
    for optics in {"lamp": 5, "vignetting": 0.1}, {"lamp": 0.2, "vignetting": 0.6, "focus": 11}:
        bench = SimulatedBench(has_lens_motor=True)
        bench.set_optics(**optics)
        (camera,) = decode_calibration(bench.calibrate(pieces[0][0])).cameras
        assert camera.controls.lens / 1000 == pytest.approx(optics.get("focus", 7.3), abs=0.15)
        scene, frame = pieces[1][0], bench.feed_piece(*pieces[1]).frames[0]
        assert np.abs(frame.astype(int) - scene)[scene > 50].max() <= 2


def test_flat_field_multiplies_linear_intensity():
    ramp = np.tile(np.arange(256, dtype=np.uint8).repeat(3).reshape(-1, 3), (1200, 1))
    frame = ramp.reshape(480, 640, 3)
    assert (FlatField([4096] * 900).apply(frame) == frame).all()
    light, tone = GAMMA_CURVE[::2], GAMMA_CURVE[1::2]
    expected = np.interp(1.5 * np.interp(frame * 257.0, tone, light), light, tone) / 257
    assert np.abs(FlatField([6144] * 900).apply(frame) - expected).max() <= 0.6


def test_calibrate_scale_uses_measured_diameter(pieces):
    bench = SimulatedBench()
    bench.calibrate(pieces[0][0], diameter_um=24_300)
    assert bench.feed_piece(*pieces[0]).diameter_um == pytest.approx(24_300, abs=50)


@pytest.mark.parametrize("size", [(960, 720), (1280, 960)])
def test_calibration_larger_frames_measure_same_diameter(pieces, size):
    first, second = (np.array(Image.fromarray(head).resize(size)) for head in pieces[0])
    bench = SimulatedBench()
    bench.calibrate(first)
    assert bench.feed_piece(second, first).diameter_um == pytest.approx(24_000, abs=50)


def _blacken_background(head):
    return head * (head[..., :1] > 40)


@pytest.mark.parametrize(
    ("step", "make_scene", "optics", "advice"),
    [
        ("focus", lambda head: EMPTY_SCENE, {}, "no piece is in view"),
        ("focus", lambda head: head, {"blur_px": 3}, "out of focus"),
        ("exposure", lambda head: head, {}, "not white paper"),
        ("exposure", lambda head: EMPTY_SCENE, {}, "too little light|not white paper"),
        ("exposure", lambda head: PAPER_SCENE, {"lamp": 0}, "too little light|not white paper"),
        ("exposure", lambda head: PAPER_SCENE, {"lamp": 60}, "too much light"),
        ("exposure", lambda head: PAPER_SCENE, {"room": 0.1}, "against room light"),
        ("exposure", lambda head: PAPER_SCENE, {"mark": (250, 240, 60, 0.6)}, "centre the lamp"),
        ("flat_field", lambda head: EMPTY_SCENE, {}, "not white paper"),
        (
            "flat_field",
            lambda head: PAPER_SCENE,
            {"mark": (300, 200, 5, 0.5)},
            "a speck is in view",
        ),
        ("scale", lambda head: PAPER_SCENE, {}, "no piece is in view"),
        ("scale", lambda head: scale_scene(head, 1.02, 0.99), {}, "oval"),
        ("scale", _blacken_background, {}, "grey card"),
    ],
)
def test_run_step_rejects_wrong_scene_and_allows_retry(pieces, step, make_scene, optics, advice):
    bench, head = SimulatedBench(), pieces[0][0]
    original_optics = bench.cameras[0].optics
    for name, scene in (
        ("focus", head),
        ("exposure", PAPER_SCENE),
        ("flat_field", PAPER_SCENE),
        ("scale", head),
    ):
        if name == step:
            bench.set_scenes(make_scene(head))
            bench.set_optics(**optics)
            reply = bench.source.calibrate(name)
            assert not reply.done
            assert any(part in str(reply.advice) for part in advice.split("|"))
            bench.cameras[0].optics = original_optics
        bench.set_scenes(scene)
        reply = bench.source.calibrate(name)
        assert reply.done, reply.advice
    assert decode_calibration(reply.calibration).cameras[0].scale.diameter_um == 24_000


def test_calibrate_later_step_alone_does_not_stop_acquisition(bench, pieces):
    assert "no calibration is under way" in str(bench.source.calibrate("scale").advice)
    assert bench.feed_piece(*pieces[1]).rejection is None


def test_run_step_allows_repeat_and_rejects_skip_or_wrong_diameter(bench, pieces):
    station = bench.source
    for step, scene, next_step in [
        ("focus", pieces[0][0], "exposure"),
        ("exposure", PAPER_SCENE, "flat_field"),
        ("focus", pieces[0][0], "exposure"),
    ]:
        bench.set_scenes(scene)
        assert station.calibrate(step).done
        assert station.get_state().calibration_step == next_step
    assert "due is 'exposure'" in str(station.calibrate("scale").advice)
    assert "24 mm across" in str(station.calibrate("focus", 2_400).advice)


@pytest.mark.parametrize("ending", ["cancel", "button", "abandon"])
def test_unfinished_calibration_blocks_acquisition_and_keeps_previous(bench, pieces, ending):
    bench.set_scenes(pieces[0][0])
    assert bench.source.calibrate("focus").done
    assert bench.feed_piece(*pieces[1]) is None
    assert "under way" in str(bench.source.get_state().fault)
    if ending == "cancel":
        bench.source.calibrate("cancel")
    elif ending == "button":
        bench.press(button="start_again")
    else:
        bench.now_ns += 601 * 10**9
        bench.run_for(10)
    assert bench.feed_piece(*pieces[1]).rejection is None


def test_acquisition_requires_matching_calibration(calibration, pieces):
    for bench, expected_message in (
        (SimulatedBench(), "not calibrated"),
        (SimulatedBench(calibration, camera_count=2), "has changed"),
    ):
        assert bench.feed_piece(*pieces[1]) is None
        assert expected_message in str(bench.source.get_state().fault)


def test_decode_calibration_reads_frozen_version_1():
    (camera,) = decode_calibration(VERSION_1).cameras
    assert camera.controls == CameraControls(11871, 1000, 1701, 1459, 7263)
    frame = (np.arange(480 * 640 * 3) % 251).astype(np.uint8).reshape(480, 640, 3)
    assert zlib.crc32(FlatField(camera.gains).apply(frame)) == 0xCCD693DB


@given(st.integers(0, len(VERSION_1) - 1), st.integers(0, 7))
def test_decode_calibration_detects_truncation_and_bit_flips(offset, bit):
    flipped = bytearray(VERSION_1)
    flipped[offset] ^= 1 << bit
    for blob in VERSION_1[:offset], bytes(flipped):
        with pytest.raises(CorkError, match="damaged"):
            decode_calibration(blob)


def test_decode_calibration_rejects_later_version_and_invalid_values():
    later_version = VERSION_1[:8] + b"\0\2" + VERSION_1[10:-4]
    with pytest.raises(CorkError, match="format 2"):
        decode_calibration(later_version + struct.pack(">I", zlib.crc32(later_version)))
    (camera,) = decode_calibration(VERSION_1).cameras
    for change in {"gains": camera.gains[1:]}, {"controls": CameraControls(exposure_us=0)}:
        with pytest.raises(CorkError, match="damaged"):
            decode_calibration(encode_calibration(Calibration((replace(camera, **change),))))


def test_decode_calibration_applies_migrations(monkeypatch):
    def rename_sensor(content):
        return {"cameras": [camera | {"sensor": "upgraded"} for camera in content["cameras"]]}

    monkeypatch.setattr(file_format, "MIGRATIONS", (rename_sensor,))
    monkeypatch.setattr(file_format, "VERSION", 2)
    assert decode_calibration(VERSION_1).cameras[0].sensor == "upgraded"
